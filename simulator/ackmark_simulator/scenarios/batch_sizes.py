"""A part of AC-070: a transaction holds what the handlers can do in 4 s, however slow the link."""

import time
from concurrent.futures import ThreadPoolExecutor

from ackmark_simulator.gate.hand_fed import Delivery, HandFed
from ackmark_simulator.gate.trial import LocalTrial

BATCH = 12
SLOW_EVENT_SECONDS = 2.6
LINK_SECONDS, MOST_ROUND_TRIPS = 0.3, 10


def after_a_slow_event(trial: LocalTrial, fed: HandFed) -> None:
    """One quick event does not prove that the next ones will be."""
    slow, instance = Delivery.new("slow"), fed.instance()
    with ThreadPoolExecutor(1) as thread, fed.handler("hang", slow):
        feeding = thread.submit(fed.feed, instance, [slow])
        fed.has_struck(slow)
        time.sleep(SLOW_EVENT_SECONDS)
    feeding.result()
    fed.feed(instance, batch := [Delivery.new("quick") for _ in range(BATCH)])
    sizes = [len(each) for each in fed.transactions(batch)]
    gradual = all(size < 2**n for n, size in enumerate(sizes, 1)) and 0 < len(sizes) <= BATCH // 2
    trial.demand_timely(
        "Events in each transaction after a slow one", "1, doubling", sizes, gradual
    )


def over_a_slow_link(trial: LocalTrial, fed: HandFed) -> None:
    trial.say("a slow link to Postgres")
    instance, batch = fed.instance(), [Delivery.new("far") for _ in range(BATCH)]
    fed.feed(instance, [Delivery.new("near")])
    with trial.arena.faults.slow_database(LINK_SECONDS) as slow:
        fed.feed(instance, [Delivery.new("far")])
        began = time.monotonic()
        fed.feed(instance, batch)
        trips = (time.monotonic() - began) / LINK_SECONDS
    count = len(fed.transactions(batch))
    # After an erasure each has another round trip, which passes for the handlers' work.
    what = f"Transactions for {BATCH} events over a slow link"
    trial.demand_timely(what, "1 or 2", count, count in (1, 2))
    each, most = trips / max(count, 1), MOST_ROUND_TRIPS
    trial.demand_timely("The round trips of each", f"at most {most}", f"{each:.0f}", each <= most)
    trial.need_landed(slow)


def plan_for_full_tables(trial: LocalTrial) -> None:
    """A plan that reads a whole table suits it while it is empty, and would be kept as it grows."""
    arena = trial.arena
    if arena.loaded["accounting"].settle:
        with arena.faults.handler("accounting", "tell of a scan") as scans:
            trial.courier.send([arena.event_for("accounting")])
            arena.drain()
        trial.demand("Settlements that may scan a table", "none", scans.landed, not scans.landed)
