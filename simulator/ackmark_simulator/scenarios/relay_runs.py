"""A part of AC-054: how one run of the relay ends, and what a restore or a new URL lets it send."""

import threading
import time

from msgspec.structs import replace

from ackmark_simulator.gate.arena import Broken, wait_for
from ackmark_simulator.gate.invocations import Instance, instances_of, settings_in
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.trial import LocalTrial
from ackmark_simulator.stores.receiver import Answer

QUERY = "to=a%2Fb"
ROUND_SECONDS, SPARE_SECONDS = 15, 6
HAS_NO_URL = "UPDATE ackmark.unrelayed SET until = 'infinity' WHERE consumer = %s"
DELETE = "DELETE FROM ackmark.outbox WHERE webhook_id = %s"
LOCKS = """
SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND application_name = 'ackmark relay' AND datname = current_database()
"""


def invoke_the_relay(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("single runs of the relay, some of which lose their connection")
    arena, name = trial.arena, outbox.consumer
    settings = settings_in(arena, "relay")
    own = settings.consumers[name]
    consumers = settings.consumers | {name: replace(own, webhook_url=f"{own.webhook_url}?{QUERY}")}
    arena.drain()

    def cut_off(_: int) -> Answer:
        arena.end_sessions("relay", name)
        return 204

    with (
        arena.faults.unscheduled("relay") as withheld,
        instances_of(arena, "relay", replace(settings, consumers=consumers)) as relay,
    ):
        wait_for(lambda: withheld.landed, 5)
        instance = relay.new()
        instance.invoke({}, ROUND_SECONDS)  # Its cold start.

        def run(when: str, *, complete: bool) -> str:
            [id], began = outbox.insert(1), time.monotonic()
            reply = instance.invoke({}, ROUND_SECONDS + SPARE_SECONDS)
            in_time = time.monotonic() - began < SPARE_SECONDS - 1
            said = f"{reply}, {'at once' if in_time else 'when its time was up'}"
            due = f"{ {'complete': complete} }, at once"
            trial.demand(f"The end of a run {when}", due, said, said == due)
            return id

        # Another message comes while the keys for the first are still being fetched.
        with arena.failing("relay", "secretsmanager:*", "slow", seconds=0.5) as slow:
            (another := threading.Timer(0.2, outbox.insert, [1])).start()
            sent = [run("whose keys come slowly", complete=True)]
            another.join()
        failed = relay.function.logged(0, "not delivered")
        trial.demand("Messages that did not wait for the keys", "none", len(failed), not failed)
        arena.end_sessions("relay", name)
        sent.append(run("whose kept connection has died", complete=True))
        with outbox.receiving(cut_off):
            run("that loses its connection", complete=False)
        trial.demand_that("Its log says so", relay.function.logged(0, "relay failed"))
        _crash(trial, outbox, instance)
    queries = [offer.query for id in sent for offer in outbox.offers().get(id, ())]
    trial.demand("The URL's query, in two requests", QUERY, queries, queries == [QUERY] * 2)
    trial.need_landed(withheld, slow)
    outbox.drain()


def _crash(trial: LocalTrial, outbox: Outbox, instance: Instance) -> None:
    """An ID that no header can hold stands for a bug."""
    [id], began, reported = outbox.insert(1), time.monotonic(), False
    outbox.change("webhook_id = '€'", id)
    try:
        instance.invoke({}, ROUND_SECONDS + SPARE_SECONDS)
    except Broken:
        reported = time.monotonic() - began < SPARE_SECONDS - 1
    with trial.arena.connect(outbox.consumer) as database:
        database.execute(DELETE, ["€"])
        freed = wait_for(lambda: not database.execute(LOCKS).fetchall(), 2)
    trial.demand_that(
        "A run that crashes is an error at once, and keeps no lock", reported and freed
    )


def gain_a_url(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("a deployment adds the URL, and then a restore forgets it")
    arena = trial.arena
    with arena.connect(outbox.consumer) as database:
        with arena.faults.unscheduled("monitor") as withheld:
            wait_for(lambda: withheld.landed, 10)
            database.execute(HAS_NO_URL, [outbox.consumer])
            [old] = outbox.insert(1)
            arena.local.function("migrate").invoke(b"{}")
            [new] = outbox.insert(1)
            only_new = outbox.wait(lambda: new in outbox.taken()) and old not in outbox.offers()
            database.execute(DELETE, [old])
        database.execute(HAS_NO_URL, [outbox.consumer])
    [restored] = outbox.insert(1)
    trial.demand_that("A new URL gets new messages, and none from before it", only_new)
    sent = outbox.wait(lambda: restored in outbox.taken())
    trial.demand_that("A backup from before the URL does not silence the relay", sent)
    trial.need_landed(withheld)
