"""AC-055."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from ackmark.telemetry import Metric
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.faults import Fault
from ackmark_simulator.stores import Notification
from ackmark_simulator.stores.google.sender import GoogleSender

BOTH_TRIES = 2
"""A client makes a failed call once more before the router hears of it."""
WAIT_SECONDS = 1.5
OWED_BY = "SELECT 1 FROM ackmark.deliveries WHERE event_id = %s AND owed_since <= to_timestamp(%s)"


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    play = arena.sender(GoogleSender)
    purchases = [play.charge()]
    trial.courier.send(purchases)
    with arena.faults.store("ocsp", 503) as no_ocsp:
        struck = [no_ocsp, *_break_aws(trial)]
    arena.drain()
    struck += _break_play(trial, purchases)
    purchases.append(play.charge())
    reported, counted = _keep_waiting(trial, purchases[-1])
    owe_parts(trial, purchases[1:])

    trial.judge()
    read = {e.id: {type(fact) for fact in e.facts} for e in arena.archived(trial.started)}
    undisturbed, *others = purchases
    trial.demand_none(
        "Purchases published without the facts that the Play API holds",
        (each.id for each in others if read.get(each.id) != read.get(undisturbed.id)),
    )
    trial.demand_none("Dead letters", arena.dead_letters())
    trial.demand_alarm("router-publish")
    trial.demand_that("The growing age of an event that waits for Play is reported", reported)
    trial.demand_that("Its consumers owe it from when it was acknowledged", counted)
    trial.need_landed(*struck)


def owe_parts(trial: LocalTrial, events: Sequence[Notification]) -> set[str]:
    """Access does not wait for an order that cannot be read: it is published under a derived ID.

    Those of these events become owed to each consumer, and are returned.
    """
    trial.arena.drain()
    derived = {f"{event.id}:{part}" for event in events for part in ("early", "part")}
    parts = {e.id for e in trial.arena.archived(trial.started) if e.id in derived}
    accepted = {attempt.event_id: attempt for attempt in trial.attempts if attempt.status == 200}
    trial.courier.attempts.extend(
        replace(accepted[whole], event_id=id)
        for id in parts
        if (whole := id.rpartition(":")[0]) in accepted
    )
    return parts


def _break_aws(trial: LocalTrial) -> list[Fault]:
    arena = trial.arena

    def mix() -> list[Notification]:
        return [sender.event() for sender in arena.senders.values()]

    trial.say("SNS fails single entries")
    with arena.failing("router", "sns:Publish*", "fail-entries") as entries:
        arena.send_as_one_batch("router", arena.events(14))
        wait_for(lambda: entries.landed >= 3 and "router-publish" in arena.firing(), 15)
    with arena.failing("router", "sqs:ChangeMessageVisibility*") as no_backoff:
        refused = _meet(trial, arena.failing("router", "sns:Publish*"), mix(), BOTH_TRIES)
        wait_for(lambda: no_backoff.landed >= BOTH_TRIES, 15)
    unarchived = _meet(trial, arena.failing("router", "s3:PutObject"), mix(), BOTH_TRIES)
    # A 4xx looks final, but is mended as soon as the role or the key is.
    denied = [
        _meet(trial, arena.failing("router", operation, "deny"), mix()[:2], 1)
        for operation in ("s3:PutObject", "sns:Publish*")
    ]
    unheard = _meet(trial, arena.failing("router", "sns:Publish*", "lose-reply"), mix(), 1)
    unsent = _meet(trial, arena.failing("router", "sns:Publish*", "drop"), mix(), BOTH_TRIES)
    trial.say("killing the router between the archive and the topic")
    with arena.failing("router", "sns:Publish*", "hang") as holding:
        trial.courier.send(mix())
        wait_for(lambda: holding.landed, 15)
        killed = arena.faults.kill("router")
    return [entries, refused, no_backoff, unarchived, *denied, unheard, unsent, holding, killed]


def _break_play(trial: LocalTrial, purchases: list[Notification]) -> list[Fault]:
    arena, store = trial.arena, trial.arena.faults.store
    play = arena.sender(GoogleSender)

    def meet(fault: AbstractContextManager[Fault], strikes: int = 1) -> Fault:
        purchases.append(play.charge())
        return _meet(trial, fault, purchases[-1:], strikes)

    struck = [
        meet(store("subscription", None), BOTH_TRIES),
        meet(store("order", None), BOTH_TRIES),
        meet(store("order", 429)),
        meet(store("subscription", 403)),
    ]
    # Google forgets its access tokens, so the router has to sign in again.
    arena.local.stores.play.accounts.expiries.clear()
    struck.append(meet(arena.failing("router", "secretsmanager:*"), BOTH_TRIES))
    return [*struck, meet(store("token", 400))]


def _keep_waiting(trial: LocalTrial, purchase: Notification) -> tuple[bool, bool]:
    """Whether the router, and then the monitor, count the whole of its wait."""
    arena = trial.arena
    arena.drain()
    with arena.faults.store("subscription", 503):
        trial.courier.send([purchase])
        acknowledged = time.time()
        later = acknowledged + WAIT_SECONDS
        reported = wait_for(
            lambda: any(age > WAIT_SECONDS for _, age in arena.metric(Metric.DEFERRED_AGE, later)),
            15,
        )
    with arena.connect("accounting") as database:
        terms = [purchase.id, acknowledged]
        return reported, wait_for(lambda: database.execute(OWED_BY, terms).fetchone(), 15)


def _meet(
    trial: LocalTrial,
    fault: AbstractContextManager[Fault],
    events: Sequence[Notification],
    strikes: int,
) -> Fault:
    with fault as struck:
        trial.say(struck.name)
        trial.courier.send(events)
        wait_for(lambda: struck.landed >= strikes, 15)
    return struck


SCENARIO = Scenario(
    id="AC-055",
    name="router-faults",
    title="An event stays in the intake queue until it has been read, archived and published.",
    local=run,
    place="second stack",
)
