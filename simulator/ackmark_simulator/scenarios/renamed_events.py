"""Parts of AC-044 and AC-070: retries that straddle the upgrade in which Adyen's IDs changed."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

from ackmark.envelope import Envelope
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.hand_fed import Delivery, HandFed
from ackmark_simulator.gate.trial import LocalTrial
from ackmark_simulator.stores import Notification
from ackmark_simulator.stores.generic.adyen import AdyenSender
from ackmark_simulator.stores.trust import KEY_VERSION

TAKER = "notifications"


def straddle_the_upgrade(trial: LocalTrial, sender: AdyenSender) -> None:
    """The checker takes an event's two IDs for one, and so demands one effect of them."""
    trial.say("retries of events that an earlier release named otherwise")
    arena, outputs = trial.arena, trial.arena.local.outputs
    (before, its_neighbour), (beside, other_neighbour), (after, _) = (
        sender.about_one_payment()[:2] for _ in range(3)
    )

    def retry(event: Notification) -> None:
        arena.aliases[event.source, event.id] = event.source, _former_id(event)
        trial.courier.send_as(replace(event, id=_former_id(event)), sender.sign(event))

    def queue_as_before(event: Notification) -> None:
        envelope = Envelope(
            source=event.source,
            id=_former_id(event),
            kind=sender.kind,
            received_at=datetime.now(UTC),
            key_version=KEY_VERSION,
            body=sender.sign(event).body,
        )
        arena.stack.client("sqs").send_message(
            QueueUrl=outputs.intake_queue_url, MessageBody=envelope.encode().decode()
        )

    events = before, its_neighbour, beside, other_neighbour, after
    ids = [id for event in events for id in (event.id, _former_id(event))]
    with arena.faults.handler(TAKER, "take any type", *ids) as taken:
        queue_as_before(before)
        retry(after)
        arena.drain()
        url = outputs.consumers[TAKER].queue_url
        sent = arena.queue(url).sent
        with arena.faults.frozen(TAKER):
            queue_as_before(after)  # It goes to the poll that is open, and the rest are a batch.
            wait_for(lambda: arena.queue(url).sent > sent, 10)
            queue_as_before(beside)
            retry(beside)
            retry(before)
            # Another merchant account's events had the same former IDs, and are no repeats.
            trial.courier.send([other_neighbour])
            wait_for(lambda: arena.queue(url).sent >= sent + 5, 10)
        arena.drain()
        with arena.failing(TAKER, "s3:GetObject", "deny") as unreadable:
            trial.courier.send([its_neighbour])
            wait_for(lambda: unreadable.landed > 1 or not arena.lacking(TAKER, [its_neighbour]), 10)
        arena.drain()
    trial.need_landed(taken, unreadable)


def overlap(trial: LocalTrial, fed: HandFed) -> None:
    """Two instances have one ID each. The second must wait for the first, and for the index."""
    for sender in trial.arena.senders.values():
        if isinstance(sender, AdyenSender):
            event, instances = sender.charge(), (fed.instance(), fed.instance())
            former = Delivery(_former_id(event), kind=sender.kind, body=sender.sign(event).body)
            current = former._replace(id=event.id)
            with ThreadPoolExecutor(2) as threads, fed.handler("hang", former):
                first = threads.submit(fed.feed, instances[0], [former])
                fed.has_struck(former)
                second = threads.submit(fed.feed, instances[1], [current])
                time.sleep(0.5)
            waits = second.result()[current].kept and not first.result()[former].kept
            trial.demand_that("An event waits while it may be a repeat under a new ID", waits)
            return


def _former_id(event: Notification) -> str:
    """It had no merchant account."""
    return event.id.partition(":")[2]
