"""One scenario's record of what it demanded and what it measured."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import msgspec

from ackmark.telemetry import Metric
from ackmark_simulator import checker
from ackmark_simulator.gate import log_checks, machine
from ackmark_simulator.gate.arena import Arena, Target, wait_for
from ackmark_simulator.gate.results import Check, Plot, Verdict
from ackmark_simulator.history import Attempt, History, acknowledged
from ackmark_simulator.local.faults import Fault

if TYPE_CHECKING:  # The probe runs without the local stack's packages.
    from ackmark_simulator.gate.local_arena import LocalArena

A = TypeVar("A", bound=Target, covariant=True)

MOST_EVIDENCE = 12
ALARM_SECONDS = 15


class Trial(Generic[A]):
    def __init__(self, arena: A, *, seed: int, budget: float, say: Callable[[str], None]) -> None:
        self.arena = arena
        self.courier = arena.courier
        self.seed = seed
        self.budget = budget
        """For the 99th percentile of acknowledgements, in seconds."""
        self.say = say
        self.started = time.time()
        self.checks: list[Check] = []
        self.notes: list[str] = []
        self.plots: list[Plot] = []
        self._earlier = len(arena.courier.attempts)
        self._machine = machine.read()

    @property
    def attempts(self) -> list[Attempt]:
        return self.courier.attempts[self._earlier :]

    def demand(
        self,
        what: str,
        limit: object,
        measured: object,
        holds: object,
        evidence: Iterable[str] = (),
        advice: str = "",
    ) -> None:
        """The product fails if this does not hold."""
        lines, advice = _first(evidence), "" if holds else advice
        verdict: Verdict = "pass" if holds else "fail"
        self.checks.append(Check(what, str(limit), str(measured), verdict, lines, advice=advice))

    def headroom(self) -> machine.Headroom:
        """What other programs have left of the machine since the trial began."""
        return machine.read().headroom_since(self._machine)

    def demand_timely(
        self,
        what: str,
        limit: object,
        measured: object,
        holds: object,
        evidence: Iterable[str] = (),
        headroom: machine.Headroom | None = None,
        advice: str = "",
    ) -> None:
        """A limit that a good product could break on an overloaded machine."""
        if not holds and (headroom := headroom or self.headroom()).overloaded:
            self.need(what, limit, f"{measured}, on an overloaded machine: {headroom}", False)
        else:
            self.demand(what, limit, measured, holds, evidence, advice)

    def demand_that(self, what: str, holds: object) -> None:
        self.demand(what, "yes", "yes" if holds else "no", holds)

    def demand_none(self, what: str, offenders: Iterable[str], advice: str = "") -> None:
        found = list(offenders)
        self.demand(what, "none", len(found), not found, found, advice)

    def demand_alarm(self: "Trial[LocalArena]", alarm: str) -> None:
        if any(check.verdict == "fail" for check in self.checks):
            return  # Its cause may never have arisen, and the verdict is settled.
        paged = wait_for(lambda: self.arena.has_paged(alarm, self.started), ALARM_SECONDS)
        said = "a notice" if paged else "none"
        self.demand(f"The alarm {alarm} on the alert topic", "a notice", said, paged)

    def demand_no_heartbeat(self: "Trial[LocalArena]", fault: Fault) -> None:
        """Its silence is what tells of a monitor that cannot see. One run may have been ending."""
        self.arena.local.watcher.tick()
        beats = self.arena.metric(Metric.MONITOR_HEARTBEAT, fault.start)
        during = sum(at < (fault.end or time.time()) for at, _ in beats)
        self.demand(
            f"The monitor's heartbeats during: {fault.name}", "at most 1", during, during < 2
        )

    def need(
        self,
        what: str,
        limit: object,
        measured: object,
        holds: object,
        evidence: Iterable[str] = (),
    ) -> None:
        """The scenario proves nothing if this does not hold."""
        verdict: Verdict = "pass" if holds else "inconclusive"
        self.checks.append(
            Check(what, str(limit), str(measured), verdict, _first(evidence), precondition=True)
        )

    def need_that(self, what: str, holds: object) -> None:
        self.need(what, "yes", "yes" if holds else "no", holds)

    def need_landed(self, *faults: Fault) -> None:
        for fault in faults:
            self.need(f"Fault landed: {fault.name}", "at least 1", fault.landed, fault.landed)

    def judge(self, *, retried: bool = True) -> History:
        """Drain, then hold the senders' history against the receipts and the business rows.

        Where senders did not retry, the scenario itself judges the requests that timed out.
        """
        self.say("draining")
        stuck = self.arena.drain()
        history = self.arena.history()
        genuine = [attempt for attempt in self.attempts if not attempt.forged]
        accepted = acknowledged(genuine)
        sent = {attempt.identity for attempt in genuine}
        tallies = checker.check(history)
        lost = {event for tally in tallies.values() for event in tally.lost}
        if lost and (parked := {e: why for e, why in self.arena.parked().items() if e in lost}):
            self.demand_none(
                "Events that were parked, and so reached no consumer",
                (f"{'/'.join(event)} was parked: {why}" for event, why in sorted(parked.items())),
            )
            tallies = checker.check(history, parked)
        wrong = [
            f"{consumer}: {fault} {event[0]}/{story}"
            for consumer, tally in tallies.items()
            for fault in checker.FAULTS
            if (events := getattr(tally, fault))
            for event, story in zip(
                events,
                checker.stories(history.attempts, events, history.found[consumer].counts()),
                strict=True,
            )
        ]
        self.demand(
            f"Effects lost, duplicated or unexpected, over {len(accepted):,} events"
            f" and {len(tallies)} consumers",
            "none",
            checker.totals(tallies) if wrong else 0,
            not wrong,
            wrong,
        )
        refused = {attempt.identity for attempt in genuine if attempt.status in range(400, 429)}
        refused |= sent - accepted if retried else set()
        self.demand_none(
            "Genuine events refused, or never acknowledged", map("/".join, sorted(refused))
        )
        self.demand("Messages stuck in a queue", "none", stuck, not stuck)
        return history

    def review(self: "Trial[LocalArena]") -> None:
        """What must hold after any scenario, once it has drained."""
        watch = self.arena.inspector
        accepted = {attempt.identity for attempt in self.attempts if attempt.status == 200}
        self.demand_none(
            "Events altered on their way to the archive or a consumer", watch.altered()
        )
        self.demand_none(
            "Accepted events that the archive lacks",
            map("/".join, sorted(accepted - watch.archived.keys())),
        )
        self.demand_none(
            "Invocations that raised an error", log_checks.raised(self.arena, self.started)
        )
        self.demand_none(
            "Log lines that do not name their event", log_checks.nameless(self.arena, self.started)
        )
        # The evidence of a failure may name an account, and there is nothing to release by then.
        passed = [check for check in self.checks if check.verdict == "pass"]
        watch.show("the report", msgspec.json.encode([passed, self.notes]))
        self.demand_none("Secrets and payloads in logs, alarms and records", watch.leaks())


def _first(evidence: Iterable[str]) -> list[str]:
    lines = list(evidence)
    if len(lines) > MOST_EVIDENCE:
        lines[MOST_EVIDENCE:] = [f"and {len(lines) - MOST_EVIDENCE:,} more"]
    return lines


LocalTrial = Trial["LocalArena"]


@dataclass(frozen=True, kw_only=True)
class Claim:
    id: str
    name: str
    title: str


@dataclass(frozen=True, kw_only=True)
class Scenario(Claim):
    local: Callable[[LocalTrial], None]
    deployed: Callable[[Trial[Arena]], None] | None = None
    """The part of it that is safe on a deployed stack."""
    place: Literal["alone", "first stack", "second stack"] = "first stack"
    """Alone, if it measures speed or fills the cores. The second stack is for long waits."""
