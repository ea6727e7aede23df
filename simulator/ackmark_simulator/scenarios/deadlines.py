"""AC-065. Lambda tells each function that little of its time is left."""

import time

from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.stores.google.sender import GoogleSender
from ackmark_simulator.stores.payments.sender import PaymentsSender
from ackmark_simulator.stores.receiver import Late

CONSUMER, RELAYED = "accounting", "notifications"
# A transaction and its clearing up may take 25 s, and a request and its record 15 s. The router
# gives a third of its time to the stores' APIs.
CONSUMER_SECONDS, RELAY_SECONDS, ROUTER_SECONDS = 24, 15.3, 3
BACKLOG, ANSWER_SECONDS = 96, 0.25


def run(trial: LocalTrial) -> None:
    arena, faults = trial.arena, trial.arena.faults
    outbox = Outbox(arena, RELAYED)
    event, stalled = arena.event_for(CONSUMER), arena.sender(GoogleSender).charge()
    first, beside = (arena.sender(PaymentsSender).charge() for _ in range(2))
    runs: set[int] = set()

    def answer(number: int) -> Late:
        if number in (0, BACKLOG - 1):
            runs.add(relay.landed)
        return Late(ANSWER_SECONDS)

    with faults.little_time("relay", RELAY_SECONDS) as relay, outbox.answering_all(answer):
        trial.say("a backlog for the relay, and an event for a consumer")
        time.sleep(0.1)  # For a run of the relay that had begun with all its time.
        outbox.insert(BACKLOG)
        with faults.little_time(CONSUMER, CONSUMER_SECONDS) as consumer:
            began = time.monotonic()
            trial.courier.send([event])
            came_back = wait_for(lambda: consumer.landed >= 2, 10)
            tries, seconds = consumer.landed, time.monotonic() - began
            untouched = arena.lacking(CONSUMER, [event])
            # A batch that fails is tried one by one, and there is no time for the last of them.
            batch = [arena.event_for(CONSUMER) for _ in range(5)]
            with faults.handler(CONSUMER, "defer", batch[-1].id) as deferring:
                arena.send_as_one_batch(CONSUMER, batch)
                wait_for(lambda: deferring.landed, 10)

        trial.say("the Play API is silent for longer than the router can wait")
        with (
            faults.little_time("router", ROUTER_SECONDS) as router,
            faults.store("subscription", None, delay=2 * ROUTER_SECONDS) as silent,
        ):
            arena.send_as_one_batch("router", [first, stalled, beside])
            published = wait_for(lambda: not arena.lacking(RELAYED, [beside]), 1.5 * ROUTER_SECONDS)
            wait_for(lambda: silent.landed, 5)

    trial.judge()
    trial.demand_that("A consumer begins no transaction that it might not finish", untouched)
    trial.demand(
        "Its event comes back after a back-off",
        "at most once a second",
        f"{tries} times in {seconds:.1f} s",
        came_back and tries <= 1 + seconds,
    )
    trial.demand_that("The relay leaves the rest of a backlog to its next run", len(runs) > 1)
    trial.demand_timely(
        "The router publishes the rest of a batch in time",
        "yes",
        "yes" if published else "no",
        published,
    )
    lines = arena.logged("router", trial.started, "no time left")
    named = {line.get("event_id") for line in lines}
    alone = stalled.id in named and beside.id not in named
    trial.demand_timely(
        "Its log names just what it had no time for", "yes", "yes" if alone else "no", alone
    )
    copies = [it for it in arena.archived(trial.started) if it.id == stalled.id]
    trial.demand_that("It publishes no purchase that it has not read", all(c.facts for c in copies))
    trial.need_landed(relay, consumer, deferring, router, silent)


SCENARIO = Scenario(
    id="AC-065",
    name="deadlines",
    title="A function that is short of time leaves the rest to its next invocation.",
    local=run,
    place="second stack",
)
