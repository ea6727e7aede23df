"""Running scenarios, one after another, on a stack that is built anew after any that failed."""

import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from ackmark.errors import ConfigError, describe
from ackmark.oncall.stack import Stack
from ackmark_simulator.gate import permissions, timeline
from ackmark_simulator.gate.arena import Arena, Broken
from ackmark_simulator.gate.deployed_arena import DeployedArena
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.results import Check, Criterion, Plot, Span, worst
from ackmark_simulator.gate.trial import Scenario, Trial
from ackmark_simulator.history import acknowledged
from ackmark_simulator.local.processes import StartFailed
from ackmark_simulator.local.stack import Alteration
from ackmark_stacks.project import Project

A = TypeVar("A", bound=Arena)

UNREACHED_ADVICE = "Give the gate a payload for each of them in ackmark:gate.events."


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def finished(self, criterion: Criterion) -> None: ...


@dataclass(kw_only=True)
class Findings:
    criteria: list[Criterion] = field(default_factory=list)
    plots: dict[str, list[Plot]] = field(default_factory=dict)
    unused_permissions: set[str] | None = None

    def add(self, other: "Findings") -> None:
        """Those of another stack."""
        self.criteria = sorted(self.criteria + other.criteria, key=lambda criterion: criterion.id)
        self.plots |= other.plots
        known = [it.unused_permissions for it in (self, other) if it.unused_permissions is not None]
        self.unused_permissions = set.intersection(*known) if known else None


@dataclass(kw_only=True)
class Run:
    seed: int
    budget: float
    out: Path
    progress: Progress
    reproduce: Callable[[Scenario], str]
    sabotaged: bool = False
    """A sabotage must be caught by its own criterion, however little works."""
    logs: str = "logs"
    """The folder in `out` for the stack that is running, or is next."""
    findings: Findings = field(default_factory=Findings)
    handlers_reached: Check | None = None
    notes: list[str] = field(default_factory=list)
    timescale: float = 1
    versions: dict[str, str] = field(default_factory=dict)

    def locally(
        self,
        scenarios: Sequence[Scenario],
        project: Project,
        alteration: Alteration | None,
        before_each: Callable[[Scenario], object],
    ) -> None:
        waiting = list(scenarios)
        while waiting:
            self.progress.say("starting the local stack")
            logs = self.out / self.logs
            with LocalArena.start(project, logs, self.seed, alteration) as arena:
                self.progress.say("sending one event of each type")
                # Each scenario would only wait out its limits, for an hour in all.
                if (problems := arena.warm_up()) and not self.sabotaged:
                    raise StartFailed("\n".join([*problems, f"The functions' logs are in {logs}."]))
                self._describe(arena)
                denied: Counter[str] = Counter()
                while waiting:
                    before_each(waiting[0])
                    denied = self._local_trial(waiting.pop(0), arena, denied)
                    if waiting and self.findings.criteria[-1].verdict != "pass":
                        self.logs = f"logs-{waiting[0].id}"
                        break  # What it left behind must not be blamed on the next one.
                self.findings.add(Findings(unused_permissions=permissions.unused(arena.local)))

    def deployed(self, scenarios: Sequence[Scenario], stack: Stack) -> None:
        self.progress.say("adding the gate's own keys")
        self.notes.append("On a deployed stack only receipts are checked, not business rows.")
        with DeployedArena.start(stack, self.seed) as arena:
            self.notes.append(f"Traffic came from these sources: {', '.join(arena.senders)}.")
            for scenario in scenarios:
                arena.courier.attempts.clear()
                trial = self._trial(scenario, arena)
                if scenario.deployed:
                    self._play(scenario.deployed, trial)
                    self.findings.plots[scenario.id] = [timeline.latency(trial)]
                else:
                    trial.notes.append("It needs faults that are not safe on a deployed stack.")
                self._record(scenario, trial, [])

    def _local_trial(
        self, scenario: Scenario, arena: LocalArena, denied: Counter[str]
    ) -> Counter[str]:
        """Takes and returns the denied calls so far."""
        trial = self._trial(scenario, arena)
        arena.surveillance.learn()
        self._play(scenario.local, trial)
        self._play(Trial.review, trial)
        if errors := list(arena.handler_errors()):
            trial.demand_none("Events that a handler failed on", errors)
        now_denied = permissions.denied(arena.local)
        trial.demand_none("AWS calls that the declared roles denied", sorted(now_denied - denied))
        if any(check.verdict != "pass" for check in trial.checks):
            trial.notes.append(f"The functions' logs are in {self.logs}/, beside this report.")
        self.findings.plots[scenario.id] = trial.plots + timeline.plots(trial)
        self._record(scenario, trial, timeline.faults(trial))
        return now_denied

    def _trial(self, scenario: Scenario, arena: A) -> Trial[A]:
        def say(text: str) -> None:
            self.progress.say(f"{scenario.id} {scenario.name}: {text}")

        say("starting")
        return Trial(arena, seed=self.seed, budget=self.budget, say=say)

    def _play(self, story: Callable[[Trial[A]], None], trial: Trial[A]) -> None:
        try:
            story(trial)
        except ConfigError:
            raise
        except Broken as error:
            what, limit, measured = error.args
            trial.demand(what, limit, measured, False)
        except Exception as error:
            traceback.print_tb(error.__traceback__, file=sys.stderr)
            trial.need("The scenario", "runs to its end", describe(error), False)

    def _record(self, scenario: Scenario, trial: Trial[A], faults: list[Span]) -> None:
        criterion = Criterion(
            id=scenario.id,
            verdict=worst(check.verdict for check in trial.checks) if trial.checks else "not-run",
            scenario=scenario.name,
            title=scenario.title,
            reproduce=self.reproduce(scenario),
            started=trial.started,
            seconds=round(time.time() - trial.started, 1),
            events=len(acknowledged(trial.attempts)),
            checks=trial.checks,
            faults=faults,
            notes=trial.notes,
        )
        self.findings.criteria.append(criterion)
        self.progress.finished(criterion)

    def _describe(self, arena: LocalArena) -> None:
        self.timescale = arena.local.scale.factor
        with arena.connect(arena.consumers[0]) as connection:
            self.versions["postgres"] = str(connection.info.parameter_status("server_version"))
        notes = [
            f"The stack under test had the sources {', '.join(arena.courier.senders)}, each"
            f" trusting the simulator, and the consumers {', '.join(arena.consumers)}."
        ]
        unreached = []
        for name in arena.consumers:
            if not arena.loaded[name].effects:
                notes.append(f"{name} has no effects query, so only its receipts were checked.")
            if untested := ", ".join(arena.untested_handlers(name)):
                unreached.append(
                    f"No simulated event reaches these handlers of {name}: {untested}."
                )
        self.handlers_reached = Check(
            what="Handlers that no event reached",
            limit="none",
            measured=str(sum(len(arena.untested_handlers(name)) for name in arena.consumers)),
            verdict="inconclusive" if unreached else "pass",
            evidence=[*unreached, UNREACHED_ADVICE] if unreached else [],
            precondition=True,
        )
        self.notes += [note for note in notes if note not in self.notes]
