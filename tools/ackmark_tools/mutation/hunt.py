"""One mutant against its scenarios, until one fails."""

import inspect
import pkgutil
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import CodeType
from typing import Self

import msgspec
from msgspec import Struct

from ackmark.errors import AckmarkError
from ackmark_simulator.gate.results import Criterion
from ackmark_simulator.local.stack import Alteration
from ackmark_simulator.scenarios import SCENARIOS
from ackmark_tools.mutation import components
from ackmark_tools.mutation.mutants import COMPONENTS, Mutant
from ackmark_tools.mutation.playing import play

CHECK = "check"
"""Among the IDs of scenarios, it stands for `ackmark check`."""


class Record(Struct):
    """Saved after each scenario, so that a run can be stopped and taken up again."""

    killed_by: str | None = None
    passed: set[str] = set()
    """An inconclusive scenario is neither a kill nor a pass."""

    @classmethod
    def load(cls, out: Path, mutant: Mutant) -> Self:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((out / f"{mutant.id}.json").read_bytes(), type=cls)
        return cls()

    def save(self, out: Path, mutant: Mutant) -> None:
        out.mkdir(parents=True, exist_ok=True)
        (draft := out / f"{mutant.id}.new").write_bytes(msgspec.json.encode(self))
        draft.replace(draft.with_suffix(".json"))

    def left(self, scenarios: Sequence[str]) -> list[str]:
        return [] if self.killed_by else [id for id in scenarios if id not in self.passed]


class _Killed(Exception):
    pass


def hunt(mutant: Mutant, scenarios: Sequence[str], out: Path, seed: int, here: bool) -> Record:
    """`here` makes the change in the gate's own process too, which must then end."""
    if here:
        _change_here(mutant)
    record = Record.load(out, mutant)

    def finished(criterion: Criterion) -> None:
        if criterion.verdict == "fail" and (check := criterion.headline):
            raise _Killed(f"{criterion.id}: {check.what}: {check.measured}")
        if criterion.verdict == "pass":
            record.passed.add(criterion.id)
            record.save(out, mutant)

    by_id = {scenario.id: scenario for scenario in SCENARIOS}
    logs = out / mutant.id
    shutil.rmtree(logs, ignore_errors=True)
    try:
        with ExitStack() as cleanup:
            mutated = Alteration(files={f"ackmark/{mutant.file}": mutant.content()})
            if mutant.file.startswith(COMPONENTS):
                mutated, scratch = Alteration(), cleanup.enter_context(components.installed(mutant))
                if error := CHECK not in record.passed and components.first_error(scratch):
                    raise _Killed(error)
                record.passed.add(CHECK)
                record.save(out, mutant)
            if left := [by_id[id] for id in record.left(scenarios)]:
                play(left, mutated, seed=seed, logs=logs, finished=finished)
    except (_Killed, AckmarkError) as verdict:
        # A stack that does not start fails the gate too.
        record.killed_by = str(verdict).splitlines()[0]
        record.save(out, mutant)
    return record


def _change_here(mutant: Mutant) -> None:
    module = f"ackmark.{mutant.file.removesuffix('.py').replace('/', '.')}"
    waiting = [compile(mutant.content(), mutant.file, "exec")]
    while waiting:
        for code in (it for it in waiting.pop().co_consts if isinstance(it, CodeType)):
            if not code.co_flags & inspect.CO_NEWLOCALS:  # The body of a class.
                waiting.append(code)
            elif code.co_name.isidentifier():
                function = pkgutil.resolve_name(f"{module}:{code.co_qualname}")
                inspect.unwrap(getattr(function, "__func__", function)).__code__ = code
