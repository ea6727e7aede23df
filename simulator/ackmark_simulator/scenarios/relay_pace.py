"""AC-063."""

import time

from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.stores.receiver import Late, Offer

RELAYED = "notifications"
AT_ONCE = 16
STALLED_SECONDS = 1.1
"""A little longer than the relay waits before it counts a request as stalled."""
WAKING_SECONDS = 5
RELAY, MOST_STATEMENTS = "ackmark relay", 80
CONNECTIONS = """
SELECT count(*) FROM pg_stat_activity
WHERE application_name = 'ackmark relay' AND datname = current_database()
"""


def run(trial: LocalTrial) -> None:
    outbox = Outbox(trial.arena, RELAYED)
    outbox.drain()
    earlier = outbox.messages().keys()

    _withhold_the_schedule(trial, outbox)
    _deploy_while_one_waits(trial, outbox)
    _answer_all_slowly(trial, outbox)
    offers = _stall_a_few(trial, outbox)
    _refuse_to_wake_it(trial, outbox)

    trial.judge()
    outbox.wait(lambda: not outbox.unrecorded())
    links = len({offer.link for offer in offers})
    most = len(offers) // 2
    trial.demand(f"Connections for {len(offers)} requests", f"at most {most}", links, links <= most)
    trial.demand_none(
        "Messages that took more than one attempt, though none was refused",
        sorted((outbox.retried() | (outbox.messages().keys() - outbox.taken())) - earlier),
    )


def _withhold_the_schedule(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("the schedule fails, and the receiver and Lambda close their idle connections")
    arena = trial.arena
    with arena.faults.unscheduled("relay") as withheld:
        wait_for(lambda: withheld.landed, WAKING_SECONDS)
        arena.local.stores.receiver.hang_up()
        arena.local.lambda_api.hangs_up_on = set(arena.local.functions)
        [id] = outbox.fill(1)
        sent = outbox.wait(lambda: id in outbox.taken())
        arena.local.lambda_api.hangs_up_on = set()
    trial.demand_that("A commit starts the relay, without its schedule", sent)
    trial.need_landed(withheld)


def _deploy_while_one_waits(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("a deployment's migration runs while a message is due")
    arena, earlier = trial.arena, outbox.messages().keys()
    with arena.faults.unscheduled("relay") as withheld:
        wait_for(lambda: withheld.landed, WAKING_SECONDS)
        outbox.insert(1)
        migrated, _ = arena.local.function("migrate").invoke(b"{}")
    sent = outbox.wait(lambda: outbox.messages().keys() - earlier <= outbox.taken())
    trial.demand_that("A message that waits during a migration is sent", migrated and sent)


def _answer_all_slowly(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("the receiver is slow for all")
    arena = trial.arena
    others = [each for each in Outbox.relayed(arena) if each != outbox]
    requests = arena.local.databases.proxy.requests
    with outbox.answering_all(lambda n: Late(STALLED_SECONDS + (n < AT_ONCE) * n / 40)) as made:
        with arena.faults.unscheduled("relay") as withheld:
            wait_for(lambda: withheld.landed, WAKING_SECONDS)  # So that one run finds them all.
            outbox.insert(AT_ONCE + 4)
        outbox.wait(made)
        for other in others:
            other.insert(1)
        before, asked, began = arena.local.lambda_api.wakes, requests[RELAY], time.monotonic()
        trial.courier.send([arena.event_for(RELAYED)])
        outbox.wait(lambda: len(made()) > AT_ONCE)
        wakes = arena.local.lambda_api.wakes - before
        rate = (requests[RELAY] - asked) / (time.monotonic() - began) / (1 + len(others))
    offers = made()
    most = max((offer.open for offer in offers), default=0)
    trial.demand("Requests at once to a slow receiver", AT_ONCE, most, most == AT_ONCE)
    trial.demand("Calls to wake it meanwhile", "none", wakes, not wakes)
    what = "Its statements a second meanwhile, for each outbox"
    trial.demand(what, f"at most {MOST_STATEMENTS}", f"{rate:.0f}", rate <= MOST_STATEMENTS)
    with arena.connect(RELAYED) as database:
        [(links,)] = database.execute(CONNECTIONS)
    trial.demand("Its connections to a database", "1 or 2", links, links in (1, 2))
    heard = arena.local.stores.receiver.offers
    trial.demand_none(
        "Other consumers whose messages waited for the slow receiver",
        (
            it.consumer
            for it in others
            if not any(abs(o.at - offers[0].at) < STALLED_SECONDS for o in heard[it.consumer])
        ),
    )


def _stall_a_few(trial: LocalTrial, outbox: Outbox) -> list[Offer]:
    trial.say("some requests stall, while others are answered")
    with outbox.answering_all(lambda n: Late(2 if n < AT_ONCE - 1 else 0.05)) as made:
        outbox.insert(5 * AT_ONCE)
    offers = made()
    most = max((offer.open for offer in offers), default=0)
    trial.demand_timely(
        "Requests at once when stalled ones have given up their places",
        f"{AT_ONCE + 1} to {2 * AT_ONCE - 1}",
        most,
        AT_ONCE < most < 2 * AT_ONCE,
    )
    return offers


def _refuse_to_wake_it(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("Lambda refuses to wake the relay")
    arena = trial.arena
    relayed = Outbox.relayed(arena)
    with arena.faults.unscheduled("relay"), arena.faults.refused_wakes() as refused:
        for _ in range(len(relayed) + 1):
            outbox.fill(1)
        wait_for(lambda: refused.landed, WAKING_SECONDS)
        arena.drain()
    trial.demand(
        "Refused calls before the consumers leave it to the schedule",
        "one each",
        refused.landed,
        refused.landed <= len(relayed),
    )
    trial.need_landed(refused)


SCENARIO = Scenario(
    id="AC-063",
    name="relay-pace",
    title="The relay starts at a commit, floods no receiver, and is not held up by slow requests.",
    local=run,
    place="second stack",
)
