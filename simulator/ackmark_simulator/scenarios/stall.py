"""AC-049."""

import time

from ackmark.telemetry import Metric
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.watcher import TICK_SECONDS

STALLED = "accounting"
ITS_ALARMS = {f"{STALLED}-age", f"{STALLED}-gap"}
BURST = 120
ALARM_SECONDS = 20


def run(trial: LocalTrial) -> None:
    arena, faults = trial.arena, trial.arena.faults
    objective = arena.stack.outputs.consumers[STALLED].objective
    their_alarms = {f"{name}-{what}" for name in arena.consumers for what in ("age", "gap")}
    calm = wait_for(lambda: _is_clear(arena) and not arena.firing() & their_alarms, ALARM_SECONDS)
    trial.need_that("The consumers' alarms were quiet at the start", calm)

    trial.say("a healthy burst")
    began = time.time()
    trial.courier.send(arena.events(BURST))
    arena.drain()
    trial.say("one slow delivery")
    event = arena.event_for(STALLED)
    with faults.handler(STALLED, "hang", event.id) as slow:
        trial.courier.send([event])
        time.sleep(objective + 0.2)
    arena.drain()

    trial.say("a stall that outlasts the traffic")
    start = time.time()
    with faults.handler(STALLED, "hang") as stall:
        trial.courier.send([arena.event_for(STALLED) for _ in range(5)])
        wait_for(
            lambda: arena.notices("ALARM", start).keys() >= ITS_ALARMS, objective + ALARM_SECONDS
        )
        answers = trial.courier.send(arena.events(8))
    healed = time.time()
    paged = arena.notices("ALARM", start)
    wait_for(lambda: arena.notices("OK", healed).keys() >= ITS_ALARMS & paged.keys(), ALARM_SECONDS)

    # Until its objective has passed the stall is no cause for one, and that is over two periods.
    early = {name for name, at in arena.notices("ALARM", began).items() if at < start + objective}
    fired = early & (their_alarms | {"intake-age"})
    what = f"False alarms on a burst of {BURST} events and on one slow delivery"
    trial.demand_timely(what, "none", len(fired), not fired, sorted(fired))
    trial.demand(
        "Runs of a slow handler that is alone in its batch", 1, slow.landed, slow.landed < 2
    )
    for alarm in sorted(ITS_ALARMS):
        for verb, told, since in [
            ("fires", paged, start),
            ("clears", arena.notices("OK", healed), healed),
        ]:
            when = f"after {told[alarm] - since:.1f} s" if alarm in told else "never"
            trial.demand(f"{alarm} {verb}", "a notice on the alert topic", when, alarm in told)
    descriptions = [
        n.description for n in arena.local.watcher.notices if n.alarm.endswith(tuple(ITS_ALARMS))
    ]
    trial.demand_none(
        f"Notices that do not name {STALLED}", (d for d in descriptions if STALLED not in d)
    )
    bystanders = arena.notices("ALARM", start).keys() & (their_alarms - ITS_ALARMS)
    trial.demand_timely(
        "Other consumers' alarms", "none", len(bystanders), not bystanders, sorted(bystanders)
    )
    trial.demand(
        "Accepted during the stall", len(answers), answers.count(200), set(answers) == {200}
    )
    trial.judge()
    trial.need_landed(slow, stall)


def _is_clear(arena: LocalArena) -> bool:
    """For a whole period. Until then, an earlier scenario's backlog may yet raise its alarms."""
    since = time.time() - arena.local.scale.period(60) - 2 * TICK_SECONDS
    ages = (arena.metric(Metric.ACKNOWLEDGEMENT_AGE, since, Consumer=n) for n in arena.consumers)
    return all(points and not any(age for _, age in points) for points in ages)


SCENARIO = Scenario(
    id="AC-049",
    name="stall",
    title="Stalled progress pages and names the consumer; an ordinary burst does not.",
    local=run,
    place="alone",
)
