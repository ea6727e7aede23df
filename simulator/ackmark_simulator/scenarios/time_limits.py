"""AC-060. The waits are the deployed ones, so they all run side by side."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ackmark import Event
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.faults import Fault
from ackmark_simulator.local.handler_faults import SLOW_SECONDS
from ackmark_simulator.scenarios.monitor_backlog import blind_monitor, demand_caught_up
from ackmark_simulator.scenarios.outbound import REQUEST_SECONDS
from ackmark_simulator.stores import Notification
from ackmark_simulator.stores.google.sender import GoogleSender

HUNG, DEFERRING, SLOW, RELAYED = "accounting", "fraud", "subscriptions", "notifications"
MORE_THAN_A_HANDLER_MAY_FAIL = 6
MOST_CRASHES = 6
LONGEST_SECONDS = 40
MATES_SECONDS = 14
"""Less than one transaction's time, which the event that hangs must not take from the others."""
BURST, LONGEST_TRANSACTION_SECONDS = 36, 5

# Time passes: it has hung twice before.
ADD_STRIKES = """
UPDATE ackmark.suspects SET strikes = strikes + 2 WHERE consumer = %s AND event_id = %s
"""
SUSPECTS = "SELECT event_id FROM ackmark.suspects WHERE consumer = %s AND event_id = ANY(%s)"
APPLIED_AT = """
SELECT extract(epoch FROM applied_at)::float8 FROM ackmark.receipts
WHERE consumer = %s AND event_id = ANY(%s)
"""


def run(trial: LocalTrial) -> None:
    arena, faults = trial.arena, trial.arena.faults
    outbox = Outbox(arena, RELAYED)
    hung, deferred, unwritten = map(arena.event_for, (HUNG, DEFERRING, DEFERRING))
    late, stalled = arena.event_for(RELAYED), arena.sender(GoogleSender).charge()
    too_slow = arena.stack.outputs.timings.archive_lag / 2 + 0.2
    dlqs = {name: arena.stack.outputs.consumers[name].dlq_url for name in (RELAYED, HUNG)}
    mates = [arena.event_for(RELAYED) for _ in range(5)]
    mates.append(arena.event_for(HUNG))  # A try counts against an event only if others succeed.
    killer, burst = mates[3], [arena.event_for(SLOW) for _ in range(BURST)]

    trial.say("handlers hang, crash and crawl, and so do a receiver, S3 and the Play API")
    with (
        ThreadPoolExecutor(1) as threads,
        blind_monitor(trial) as blind,
        outbox.answering([["trickle", 204]]) as [message],
        arena.hidden_as_declared(RELAYED, DEFERRING),
        faults.handler(RELAYED, "crash", killer.id) as crash,
        faults.handler(DEFERRING, "defer", deferred.id) as deferring,
        faults.handler(DEFERRING, "fill the disk", unwritten.id) as full,
        faults.handler(HUNG, "hang", hung.id) as hang,
        faults.handler(SLOW, "crawl", *(event.id for event in burst)) as crawl,
    ):
        with faults.frozen(HUNG):
            arena.send_as_one_batch(RELAYED, [*mates, hung, unwritten])
        began = time.time()
        wait_for(lambda: not arena.lacking(SLOW, [*mates, hung, unwritten]), 15)
        trial.courier.send(burst[:1])  # Alone, it shows what they cost.
        wait_for(lambda: not arena.lacking(SLOW, burst[:1]), 15)
        arena.send_as_one_batch(SLOW, burst[1:])
        renewed = threads.submit(_is_leased_again, trial, burst, crawl)
        with arena.connect(HUNG) as database:
            wait_for(lambda: database.execute(ADD_STRIKES, [HUNG, hung.id]).rowcount, 20)
        trial.courier.send([deferred])  # Alone, it has no lease, and needs its back-off.
        wait_for(lambda: deferring.landed, 15)
        with arena.failing("router", "s3:PutObject", "slow", seconds=too_slow) as slow:
            trial.courier.send([late])
            wait_for(lambda: slow.landed, 15)
        with faults.store("subscription", None, delay=LONGEST_SECONDS) as silent:
            trial.courier.send([stalled])
            wait_for(lambda: silent.landed >= 2, LONGEST_SECONDS)
        trial.say("waiting for each to be cut off")
        outbox.wait(lambda: message in outbox.taken() | outbox.finished())
        retried = wait_for(
            lambda: min(deferring.landed, full.landed) >= MORE_THAN_A_HANDLER_MAY_FAIL, 10
        )
        wait_for(
            lambda: (
                all(arena.queue(url).depth for url in dlqs.values()) or crash.landed > MOST_CRASHES
            ),
            LONGEST_SECONDS / 2,
        )
        wait_for(lambda: not arena.lacking(SLOW, burst), 15)
        wait_for(lambda: "monitor-dead" in arena.firing(), 15)

    dead = {n: {json.loads(body)["id"] for body, _ in arena.letters(u)} for n, u in dlqs.items()}
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda n: dead[n] and arena.command("dlq", "redrive", n), dead))
    trial.judge()
    for name, culprit, what in [(RELAYED, killer, "kills its process"), (HUNG, hung, "hangs")]:
        trial.demand(
            f"Dead letters from a batch in which one event {what}",
            "that event alone",
            "that event" if dead[name] == {culprit.id} else f"{len(dead[name])} events",
            dead[name] == {culprit.id},
        )
    trial.demand_none("Dead letters, though no handler was at fault", arena.dead_letters())
    waited = max(_applied_at(trial, HUNG, mates), default=began) - began
    trial.demand_timely(
        "The longest wait behind the event that hangs",
        f"{MATES_SECONDS} s",
        f"{waited:.1f} s",
        waited <= MATES_SECONDS,
    )
    trial.demand_timely(
        "Tries of events whose dependency is down",
        f"at least {MORE_THAN_A_HANDLER_MAY_FAIL}",
        min(deferring.landed, full.landed),
        retried,
    )
    trial.demand_none("Events that are still suspects, though applied", _suspects(trial))
    _judge_the_crawl(trial, burst, crawl.landed)
    trial.demand_that("A batch that takes several transactions is kept hidden", renewed.result())
    trial.demand_that(
        "A message whose answer never ends is cut off, and sent again",
        message in outbox.taken() & arena.local.stores.receiver.cut_off.keys(),
    )
    first, *repeats = outbox.offers()[message]
    trial.demand_none(
        "Requests for a message while its first was still open",
        (message for offer in repeats if offer.at < first.at + REQUEST_SECONDS - 1),
    )
    copies = sum(envelope.id == late.id for envelope in arena.archived(trial.started))
    trial.demand(
        "Archived copies of an event whose first came too late for the monitor",
        "at least 2",
        copies,
        copies >= 2,
    )
    trial.demand_alarm("router-deferred")
    trial.demand_alarm("monitor-dead")
    demand_caught_up(trial)
    trial.need_landed(blind, crash, hang, crawl, deferring, full, slow, silent)


def _is_leased_again(trial: LocalTrial, burst: Sequence[Notification], crawl: Fault) -> bool:
    """After its handler has begun on the batch, and before it is through."""
    arena, before = trial.arena, crawl.landed
    wait_for(lambda: crawl.landed > before + 2, 15, poll=0.2)
    with arena.failing(SLOW, "sqs:ChangeMessageVisibility*", "slow") as leased:
        wait_for(lambda: leased.landed or not arena.lacking(SLOW, burst), 30, poll=0.3)
        return bool(leased.landed and arena.lacking(SLOW, burst))


def _suspects(trial: LocalTrial) -> Iterator[str]:
    ids = [attempt.event_id for attempt in trial.attempts]
    for name in (HUNG, RELAYED, DEFERRING):
        with trial.arena.connect(name) as database:
            yield from (f"{name}: {id}" for (id,) in database.execute(SUSPECTS, [name, ids]))


def _applied_at(trial: LocalTrial, consumer: str, events: Sequence[Notification]) -> list[float]:
    """When the transaction of each one's receipt began."""
    with trial.arena.connect(consumer) as database:
        rows = database.execute(APPLIED_AT, [consumer, [event.id for event in events]])
        return [float(str(at)) for (at,) in rows]


def _judge_the_crawl(trial: LocalTrial, burst: Sequence[Notification], runs: int) -> None:
    arena, ids = trial.arena, {event.id for event in burst}
    envelopes = {e.id: e for e in arena.archived(trial.started) if e.id in ids}
    handlers = [len(arena.loaded[SLOW].handlers_for(Event.of(e))) for e in envelopes.values()]
    trial.demand_timely(
        "Runs of a slow handler that were rolled back",
        "none",
        runs - sum(handlers),
        runs <= sum(handlers),
    )
    sizes = Counter(_applied_at(trial, SLOW, burst)).values()
    seconds = max(sizes, default=0) * SLOW_SECONDS
    trial.demand(
        "The most work of a slow handler in one transaction",
        f"{LONGEST_TRANSACTION_SECONDS} s",
        f"{seconds:g} s",
        seconds <= LONGEST_TRANSACTION_SECONDS,
    )
    trial.demand_timely(
        f"Transactions for its {BURST} events",
        f"at most {BURST // 3}",
        len(sizes),
        len(sizes) <= BURST // 3,
    )


SCENARIO = Scenario(
    id="AC-060",
    name="time-limits",
    title="What hangs, crashes or stays down is tried again, and never counts as done.",
    local=run,
    place="second stack",
)
