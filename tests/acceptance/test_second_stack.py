"""The gate on two stacks: one report, and nothing left behind."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from ackmark_simulator.gate import machine
from support.commands import ACKMARK, ackmark
from support.oncall import eventually

pytestmark = pytest.mark.skipif(machine.read().cores < 2, reason="one core gets one stack")

SECOND, FIRST = "AC-050", "AC-057"


@contextmanager
def gate_with_both_stacks_up(folder):
    with TemporaryDirectory() as temporary:
        command = [*ACKMARK, "gate", "--only", f"{SECOND},{FIRST}", "--seed", "1"]
        env = os.environ | {"TMPDIR": temporary}
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as gate:
            try:
                eventually((folder / f"build/gate/logs-{SECOND}/migrate.log").exists, 180)
                children = psutil.Process(gate.pid).children(recursive=True)
                yield gate
                gate.communicate(timeout=300)
            finally:
                gate.kill()
        eventually(lambda: not any(map(is_alive, children)))
        assert list(Path(temporary).glob("ackmark-*")) == []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def report_in(folder):
    return json.loads((folder / "build/gate/report.json").read_text())


def test_one_report_holds_what_both_found_and_that_the_code_was_edited(tmp_path):
    ackmark("init", cwd=tmp_path)
    handlers = tmp_path / "shop/loyalty.py"
    handlers.write_text(handlers.read_text().replace("count(*)", "2 * count(*)"))

    with gate_with_both_stacks_up(tmp_path) as gate:
        handlers.write_text(handlers.read_text() + "\n# An afterthought.\n")

    report = report_in(tmp_path)
    verdicts = [(criterion["id"], criterion["verdict"]) for criterion in report["criteria"]]
    assert (gate.returncode, verdicts) == (1, [(SECOND, "fail"), (FIRST, "fail")])
    for criterion, logs in zip(report["criteria"], [f"logs-{SECOND}", "logs"], strict=True):
        assert f"logs are in {logs}/" in criterion["notes"][-1]
        assert criterion["reproduce"].endswith(f"--out build/gate/{criterion['id']}")
    unmet = {c["what"]: c["verdict"] for c in report["checks"] if c["verdict"] != "pass"}
    assert unmet == {"The code under test": "inconclusive"}


def test_the_gate_fails_if_its_second_stack_dies(tmp_path):
    with gate_with_both_stacks_up(tmp_path) as gate:
        children = filter(is_alive, psutil.Process(gate.pid).children())
        next(it for it in children if "gate.second_stack" in " ".join(it.cmdline())).kill()

    report = report_in(tmp_path)
    assert (gate.returncode, [criterion["id"] for criterion in report["criteria"]]) == (1, [FIRST])
    assert "second stack" in report["checks"][0]["measured"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_gate_that_is_ended_takes_both_stacks_with_it(tmp_path, number):
    with gate_with_both_stacks_up(tmp_path) as gate:
        gate.send_signal(number)

    assert gate.returncode != 0
    assert not (tmp_path / "build/gate/report.json").exists()
