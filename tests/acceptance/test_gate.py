"""The gate's command line, and that it fails what is broken. `make gate` shows that it passes."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from ackmark.consumer import BUILT_IN
from ackmark_simulator.gate import on_call
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.trial import Trial
from ackmark_simulator.local.watcher import Notice
from ackmark_simulator.scenarios import silent_loss
from ackmark_stacks.project import Project
from ackmark_stacks.release import CRITERIA
from support.commands import ackmark


def report_in(folder):
    return json.loads((folder / "build/gate/report.json").read_text())


def failures(criterion):
    return [check for check in criterion["checks"] if check["verdict"] == "fail"]


@pytest.mark.parametrize(
    ("source", "key"),
    [
        ("{kind: stripe, livemod: true}", "livemod"),
        ("{kind: apple, appAppleId: 1}", "bundleId"),
        ("{kind: apple, bundleId: a, environments: [Xcode]}", "environments"),
    ],
)
@pytest.mark.parametrize("command", ["gate", "dev"])
def test_bad_config_gets_one_message_that_names_the_key(tmp_path, command, source, key):
    (tmp_path / "bad.yaml").write_text(f"config:\n  ackmark:sources:\n    shop: {source}\n")
    run = ackmark(command, "--config", "bad.yaml", cwd=tmp_path)
    [message] = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (2, "")
    assert "ackmark:sources.shop" in message and key in message


@pytest.mark.parametrize("options", [["--only", "AC-999"], ["--only", ""], ["--sabotage", "none"]])
def test_an_unknown_name_is_a_usage_error(tmp_path, options):
    assert ackmark("gate", *options, cwd=tmp_path).returncode == 2


def test_without_the_extra_the_command_says_what_to_install():
    script = "import sys; sys.modules['aiohttp'] = None; from ackmark.cli import main; main()"
    run = subprocess.run(
        [sys.executable, "-c", script, "gate", "--seed", "1"], capture_output=True, text=True
    )
    assert (run.returncode, "ackmark[gate]" in run.stderr) == (2, True)


def test_every_criterion_has_a_sabotage():
    lines = ackmark("gate", "--sabotage", "list").stdout.splitlines()
    assert all(re.fullmatch(r"[a-z-]+ AC-0\d\d", line) for line in lines)
    assert {line.split()[1] for line in lines} == set(CRITERIA)


@pytest.mark.parametrize(
    ("sabotage", "criterion", "evidence"),
    [
        ("ack-before-send", "AC-043", ": lost "),
        ("receipt-before-write", "AC-045", ": lost "),
        ("missing-permission", "AC-046", "accounting: sqs:ChangeMessageVisibility"),
    ],
)
def test_a_broken_system_fails_its_criterion(tmp_path, sabotage, criterion, evidence):
    run = ackmark("gate", "--sabotage", sabotage, "--seed", 1, cwd=tmp_path)

    assert run.returncode == 1, run.stdout + run.stderr
    [failed] = report_in(tmp_path)["criteria"]
    assert (failed["id"], failed["verdict"]) == (criterion, "fail")
    assert evidence in failures(failed)[0]["evidence"][0]
    assert ackmark("verify", "build/gate/report.json", cwd=tmp_path).returncode != 0


def test_parked_events_are_named_with_the_reason_whatever_the_source_is_called(tmp_path):
    (tmp_path / "broken.py").write_text("def facts(type, payload):\n    return payload['none']\n")
    (tmp_path / "Pulumi.dev.yaml").write_text(
        "config:\n"
        "  ackmark:sources: {fraud: {kind: paddle, facts: 'broken:facts'}}\n"
        "  ackmark:consumers: {accounting: {}}\n"
    )
    run = ackmark("gate", "--only", "AC-048", cwd=tmp_path)

    assert run.returncode == 1, run.stdout + run.stderr
    [parked] = failures(report_in(tmp_path)["criteria"][0])
    assert parked["what"] == "Events that were parked, and so reached no consumer"
    assert re.fullmatch(r"fraud/evt_\w+ was parked: .*KeyError.*", parked["evidence"][0])


def test_a_command_leaves_the_environment_as_it_was():
    before = dict(os.environ)
    assert on_call.run(["--version"], "").code == 0
    assert dict(os.environ) == before


def test_chaos_fails_a_broken_system_and_its_record_is_judged_the_same_offline(tmp_path):
    options = ["--seed", 1, "--duration", "5s", "--sabotage", "dedupe-on-message-id"]
    run = ackmark("chaos", *options, cwd=tmp_path)

    assert run.returncode == 1, run.stdout + run.stderr
    assert ": duplicated " in run.stdout
    assert "ackmark chaos --sabotage dedupe-on-message-id --seed 1 --duration 5s" in run.stdout
    again = ackmark("chaos", "--judge", "build/chaos/seed-1.json", cwd=tmp_path)
    assert (again.returncode, again.stdout) == (1, run.stdout)


def test_a_notice_left_by_an_earlier_scenario_is_not_taken_for_the_silent_loss(tmp_path):
    with LocalArena.start(Project.load(None), tmp_path, seed=1) as arena:
        outputs = arena.local.outputs
        too_early = time.time() + outputs.consumers[silent_loss.STARVED].objective / 2
        stale = Notice(too_early, f"{outputs.stack}-{silent_loss.ALARM}", "ALARM", "")
        arena.local.watcher.notices.append(stale)
        trial = Trial(arena, seed=1, budget=0.5, say=print)
        silent_loss.run(trial)

        assert [check for check in trial.checks if check.verdict != "pass"] == []
        assert silent_loss.ALARM in arena.notices("ALARM", too_early + 0.001)


def test_a_stack_that_replaces_every_built_in_consumer_can_pass(tmp_path):
    names = list(BUILT_IN)
    (tmp_path / "own.py").write_text(
        "from ackmark import Consumer\n"
        + "".join(
            f"{name} = Consumer('{name}')\n{name}.on('invoice.paid')(lambda event, tx: None)\n"
            for name in names
        )
    )
    consumers = {name: {"handler": f"own:{name}"} for name in names}
    config = {"ackmark:sources": {"stripe": {"kind": "stripe"}}, "ackmark:consumers": consumers}
    (tmp_path / "own.yaml").write_text(json.dumps({"config": config}))
    run = ackmark("gate", "--config", "own.yaml", "--only", "hung-consumer,restore", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
