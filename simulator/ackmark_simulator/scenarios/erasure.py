"""AC-064. Whose an event is follows docs/erasing.md."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

import msgspec

from ackmark.aws.inbox import send_all
from ackmark.envelope import Envelope
from ackmark.oncall.erase import register_of
from ackmark.oncall.erase.tables import sweep
from ackmark.senders.recovery import Recovered
from ackmark.storage.erasures import ERASED_BODY, KEY, Erasures
from ackmark.storage.parking import Parking, parked_key
from ackmark.storage.subjects import Name
from ackmark.telemetry import Metric
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.config import WITHOUT_FACTS
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.backup import Backup
from ackmark_simulator.scenarios import erasure_register
from ackmark_simulator.stores import Notification, Sender
from ackmark_simulator.stores.payments.sender import PaymentsSender
from ackmark_simulator.stores.stripe.sender import StripeSender
from ackmark_stacks.config import parse_config

BUYER, SELLER, PAYMENT = 4711, "seller-erased", "pay_of_the_erased"
QUEUED, SWEPT, OTHER = "user-erased-later", "user-erased-from-tables", "user-who-stays"
OF_OLD, AT_STRIPE = "user-erased-by-an-earlier-release", "cus_erased"
# From the source with no facts, whose `subject` is `data.buyer`.
THEIRS: dict[str, object] = {
    "the subject": {"buyer": str(BUYER), "user_id": OTHER},
    "the subject, as a number": {"buyer": BUYER},
    "the subject, in a list": [{"buyer": BUYER, "referrer": {"buyer": OTHER}}],
    "the subject of an earlier release's erasure": {"buyer": OF_OLD},
}
OTHERS: dict[str, object] = {
    "a mention": {"buyer": OTHER, "referrer": BUYER},
    "a key that only looks like a person's": {"customer": BUYER, "user_id": BUYER},
    "one of several people": [{"buyer": BUYER}, {"buyer": OTHER}],
    "a mention of an earlier release's erasure": {"buyer": OTHER, "referrer": OF_OLD},
    "a buyer with the ID of an erased seller": {"buyer": SELLER},
    "a buyer with the ID of an erased payment": {"buyer": PAYMENT},
}


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    s3, bucket = arena.stack.client("s3"), arena.stack.outputs.bucket
    intake = arena.stack.outputs.intake_queue_url
    sender, notes = arena.payments_sender(), trial.courier.senders[WITHOUT_FACTS]
    erasures = register_of(arena.stack).read()
    theirs, others = _events(sender, notes, Random(trial.seed))
    stripe = arena.sender(StripeSender)
    theirs["their record at Stripe"] = _about(stripe, "customer")
    others["an object of another kind with their ID"] = _about(stripe, "product")
    others["a named buyer's, about their payment"] = _about(
        stripe, "quote", PAYMENT, customer=OTHER
    )
    arena.inspector.erased |= {_identity(event) for event in theirs.values()}
    undecided = _note(notes, {"someone": OF_OLD}, Random(trial.seed + 1))
    recovered = [
        Recovered(f"msg_recovered_{n}", body.encode()).envelope(notes.source, notes.kind)
        for n, body in enumerate([f'{{"someone": "{OF_OLD}"}}', f"someone={OF_OLD}&x=1"])
    ]
    unreadable = theirs["a payment that cannot be read"]

    def register(*digests: str, damaged: bool = False) -> None:
        body = b"{" if damaged else msgspec.json.encode(erasures.adding(digests))
        s3.put_object(Bucket=bucket, Key=KEY, Body=body)
        time.sleep(arena.stack.outputs.timings.archive_lag / 4)  # A router's copy is no older.

    # The router holds an earlier register, which it must replace.
    register(erasures.of_user("user-erased-before"))
    trial.courier.send([_charge(sender, seller_id=SWEPT)])
    _erase_in_the_queue(trial, sender, erasures)
    trial.say("the register of erasures is damaged")
    register(damaged=True)
    with arena.failing("router", "s3:GetObject", "slow", resource=f"*/{KEY}") as read:
        trial.courier.send([e for e in (theirs | others).values() if e is not unreadable])
        for parked_event in (unreadable, undecided):
            signed = trial.courier.senders[parked_event.source].sign(parked_event)
            trial.courier.send_as(parked_event, signed, forged=True)
        send_all(arena.stack.client("sqs"), intake, (it.encode() for it in recovered))
        wait_for(lambda: read.landed, 10)
    register(
        erasures.of_name(Name(str(BUYER), "subject", notes.source)),
        *(erasures.of_name(Name(seller, "account", "")) for seller in (SELLER, SWEPT, AT_STRIPE)),
        erasures.of_person(OF_OLD),
        *(erasures.of_reference(it.source, PAYMENT) for it in (sender, stripe)),
        erasures.of_event(*_identity(theirs["a retry"])),
    )
    arena.drain()
    erasure_register.read_sparingly(trial)
    trial.say("sweeping the tables")
    sweep(arena.stack)
    trial.judge()

    archived = {envelope.identity: envelope for envelope in arena.archived(trial.started)}
    emptied = {identity for identity, it in archived.items() if it.body == ERASED_BODY}
    trial.demand_none(
        f"Of {len(theirs)} events of an erased customer, those archived with their payload",
        (name for name, event in theirs.items() if _identity(event) not in emptied),
    )
    trial.demand_none(
        f"Of {len(others)} events of other people, those that were emptied",
        (name for name, event in others.items() if _identity(event) in emptied),
    )
    sale = archived.get(_identity(theirs["their sale"]))
    sellers = {getattr(fact, "seller", None) for fact in (sale.facts if sale else ())}
    trial.demand_that("Facts have a pseudonym", sellers == {erasures.pseudonym(SELLER)})
    tables = [Backup(url) for url in set(arena.local.database_urls.values())]
    trial.demand_none(
        "Tables that name someone who was erased while their event was queued",
        (table for each in tables for table in each.holding(QUEUED)),
    )
    trial.demand_none(
        "Built-in tables that name someone after a sweep",
        # A user's own tables are their erasers' to clear.
        (it for each in tables for it in each.holding(f"\t{SWEPT}\t") if '"ackmark".' in it),
    )
    parking = Parking(s3, bucket)
    identities = [_identity(unreadable), _identity(undecided), *(it.identity for it in recovered)]
    parked = [parking.read(parked_key(*it)) for it in identities]
    empty, *whole = parked
    for envelope in filter(None, parked):
        parking.release(envelope)
    trial.demand_that("What is parked is emptied too", empty and empty.body == ERASED_BODY)
    trial.demand_that(
        "An event that may be of an earlier erasure is parked whole for that, even if recovered",
        all(it and it.body != ERASED_BODY and "erased" in str(it.parked_reason) for it in whole),
    )
    trial.need_landed(read)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(erasure_register.write_among_rivals, trial)
        if sale:
            _expire_rewritten(trial, sale)
    writing.result()
    # Or a later repair would carry these erasures out, and delete what the checker counts.
    s3.put_object(Bucket=bucket, Key=KEY, Body=msgspec.json.encode(erasures))


def _events(
    sender: PaymentsSender, notes: Sender, random: Random
) -> tuple[dict[str, Notification], dict[str, Notification]]:
    theirs = {name: _note(notes, data, random) for name, data in THEIRS.items()} | {
        "a retry": (retry := _note(notes, {}, random)),
        "their sale": _charge(sender, seller_id=SELLER),
        "their payment, with no name": _charge(sender, seller_id=None, payment_id=PAYMENT),
        "a payment that cannot be read": _charge(sender, seller_id=SELLER, amount="?"),
    }
    others = {name: _note(notes, data, random) for name, data in OTHERS.items()} | {
        "another source's event with the same ID": replace(sender.charge(), id=retry.id),
        "a seller with the ID of an erased buyer": _charge(sender, seller_id=str(BUYER)),
        "a payment that mentions them": _charge(sender, seller_id=None, note=SELLER),
        "another's use of their payment": _note(notes, {"payment_id": PAYMENT}, random),
    }
    return theirs, others


def _identity(event: Notification) -> tuple[str, str]:
    return event.source, event.id


def _note(sender: Sender, data: object, random: Random) -> Notification:
    payload = {"type": "gate.note", "data": data}
    return Notification(sender.source, f"msg_{random.getrandbits(64)}", "gate.note", payload)


def _charge(sender: PaymentsSender, **changes: object) -> Notification:
    event = sender.charge()
    return replace(event, payload=event.payload | {"data": event.payload["data"] | changes})


def _about(stripe: StripeSender, kind: str, id: str = AT_STRIPE, **more: str) -> Notification:
    event, type = stripe.charge(), f"{kind}.updated"
    said = {"type": type, "data": {"object": {"id": id, "object": kind, **more}}}
    return replace(event, type=type, payload=event.payload | said)


def _erase_in_the_queue(trial: LocalTrial, sender: PaymentsSender, erasures: Erasures) -> None:
    """Only the consumers' copy of the register knows of it, as when the router had already run."""
    trial.say("an erasure overtakes queued events")
    arena = trial.arena
    events = [_charge(sender, seller_id=QUEUED) for _ in range(2)]
    arena.inspector.erased_in_queue |= {(event.source, event.id) for event in events}
    for name in arena.consumers:
        with arena.connect(name) as database:
            database.execute(
                "INSERT INTO ackmark.erasures VALUES (%s, %s) ON CONFLICT DO NOTHING",
                [erasures.of_name(Name(QUEUED, "account", "")), erasures.salt],
            )
    # A handler for a type is skipped, so the receipt must not say that it was applied.
    with arena.faults.handler("accounting", "take it by type", events[1].id) as skipped:
        trial.courier.send(events)
        arena.drain()
    trial.need_landed(skipped)


def _expire_rewritten(trial: LocalTrial, emptied: Envelope) -> None:
    """Objects that were written just now, under names from around the end of the retention."""
    archive = trial.arena.stack.archive
    end = datetime.now(UTC) - timedelta(
        parse_config(trial.arena.local.config).retention.archive_days
    )
    whole, hour = msgspec.structs.replace(emptied, body=b"{}"), timedelta(hours=1)
    kept = {archive.write([emptied], end + hour), archive.write([whole], end - 2 * hour)}
    overdue = archive.write([emptied], end - hour)
    planted = time.time()

    def is_gone() -> bool:
        return overdue not in archive.keys("")

    ran = wait_for(
        lambda: is_gone() or trial.arena.total(Metric.MONITOR_HEARTBEAT, planted) > 4, 30
    )
    trial.need_that("The monitor has run", ran)
    trial.demand_that("A rewritten object expires by the time in its name", is_gone() or not ran)
    trial.demand_none("Other objects that the monitor deleted", kept.difference(archive.keys("")))
    for key in (*kept, overdue):
        archive.s3.delete_object(Bucket=archive.bucket, Key=key)


SCENARIO = Scenario(
    id="AC-064",
    name="erasure",
    title="An erased customer does not come back, and nobody else is erased with them.",
    local=run,
)
