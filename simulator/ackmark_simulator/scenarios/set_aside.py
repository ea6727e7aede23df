"""AC-058."""

import codecs
import copy
import gzip
import hashlib
import json
import time
from dataclasses import replace
from datetime import UTC, datetime

from msgspec.structs import replace as with_fields

from ackmark.storage.archive import PREFIX, position
from ackmark.storage.parking import Parking, parked_key
from ackmark.telemetry import Metric
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.handler_faults import ROUTER
from ackmark_simulator.scenarios.large_events import KIB, padded
from ackmark_simulator.scenarios.router_faults import owe_parts
from ackmark_simulator.stores import Notification, Request
from ackmark_simulator.stores.apple.sender import AppleSender, Signer
from ackmark_simulator.stores.apple_authority import Authority
from ackmark_simulator.stores.backend.sender import BackendSender
from ackmark_simulator.stores.google.sender import GoogleSender
from ackmark_simulator.stores.stripe.sender import StripeSender

READER = "fraud"
PROCESSOR_FAILS = "a bug in the processor"
STORE_GRANTS = "a grant from a source that is not the backend"
HALF_A_CHARACTER = "a processor's text that cannot be stored"
REFUSED_BY_SQS = "\uffff".encode()
STRAY_OBJECT = f"{PREFIX}gate.jsonl.gz"
Unreadable = dict[str, tuple[Notification, Request]]


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    parking = Parking(arena.stack.client("s3"), arena.stack.outputs.bucket)
    unreadable = _unreadable(arena)

    with (
        arena.faults.handler(ROUTER, "fail", unreadable[PROCESSOR_FAILS][0].id),
        arena.faults.handler(ROUTER, "grant access", unreadable[STORE_GRANTS][0].id),
        arena.faults.handler(ROUTER, "cut a character", unreadable[HALF_A_CHARACTER][0].id),
    ):
        trial.say("authentic events that cannot be read, while S3 refuses to park them")
        with arena.failing(ROUTER, "s3:PutObject", resource="*/parked/*") as no_parking:
            # Like forgeries, they must reach no consumer.
            answers = [trial.courier.send_as(*sent, forged=True) for sent in unreadable.values()]
            trial.courier.send(arena.events(4))
            wait_for(lambda: no_parking.landed >= 2, 15)
        trial.say("messages that are no envelopes, while SQS refuses their dead letters")
        with (
            arena.failing(ROUTER, "sqs:SendMessage") as no_intake_dlq,
            arena.failing(READER, "sqs:SendMessage") as no_reader_dlq,
        ):
            strays, planted = _plant_strays(arena), time.time()
            trial.courier.send(arena.events(4))
            wait_for(lambda: min(no_intake_dlq.landed, no_reader_dlq.landed) >= 2, 15)
        arena.drain()
    trial.say("replaying what still cannot be trusted")
    arena.command("parked", "replay", arena.sender(AppleSender).source, exits=(0, 1))
    arena.drain()

    parked = {name: parking.read(parked_key(e.source, e.id)) for name, (e, _) in unreadable.items()}
    trial.demand_none(
        f"Of {len(unreadable)} unreadable events, those not accepted and parked whole",
        (
            f"{name}: answered {status}"
            for (name, (_, request)), status in zip(unreadable.items(), answers, strict=True)
            if status != 200 or getattr(parked[name], "body", None) != request.body
        ),
    )
    trial.demand_none(
        "Unreadable messages that are not in their dead-letter queue, with an error",
        (
            f"{url.rpartition('/')[2]} lacks {len(missing)}"
            for url, bodies in strays.items()
            if (missing := bodies - {body for body, error in arena.letters(url) if error})
        ),
    )
    trial.demand_none(
        "Dead letters that this release could have read",
        (
            json.loads(body)["id"]
            for url, bodies in strays.items()
            for body, _ in arena.letters(url)
            if body not in bodies
        ),
    )
    beats = wait_for(lambda: arena.total(Metric.MONITOR_HEARTBEAT, planted + 1), 10)
    trial.demand_that("The monitor goes on past a stray object in the archive", beats)
    told = STRAY_OBJECT.encode() in arena.local.function("monitor").log.read_bytes()
    trial.demand_that("Its log names the object", told)
    named = any("event_id" in line for line in arena.logged(READER, trial.started, "dead-lettered"))
    trial.demand_that("A dead letter whose envelope can be read is logged with its event", named)
    arena.stack.client("s3").delete_object(Bucket=arena.stack.outputs.bucket, Key=STRAY_OBJECT)
    parking_alarms = sorted({f"{event.source}-parked" for event, _ in unreadable.values()})
    for alarm in ["intake-dlq", f"{READER}-dlq", *parking_alarms]:
        trial.demand_alarm(alarm)
    for envelope in filter(None, parked.values()):
        parking.release(envelope)
    for url in strays:
        arena.stack.client("sqs").purge_queue(QueueUrl=url)

    stripe = arena.sender(StripeSender)
    thin = stripe.event("v1.billing.meter.no_meter_found")
    thin = replace(thin, payload=thin.payload | {"type": "v1.charge.succeeded"})
    trial.courier.send([thin, stripe.charge()])
    _send_oddly_encoded(trial, stripe)
    _run_out_of_receives(trial, parking)
    _read_in_part(trial, parking)
    trial.judge()
    forms = {value for _, value in arena.metric(Metric.THIN, trial.started, Source=stripe.source)}
    trial.demand_that(
        "Stripe's thin events count for their alarm, and others against", len(forms) > 1
    )
    trial.need_landed(no_parking, no_intake_dlq, no_reader_dlq)


def _unreadable(arena: LocalArena) -> Unreadable:
    stripe, apple = arena.sender(StripeSender), arena.sender(AppleSender)
    play, backend = arena.sender(GoogleSender), arena.sender(BackendSender)

    def raw(body: bytes) -> tuple[Notification, Request]:
        id = hashlib.sha256(body).hexdigest()
        event = Notification(stripe.source, id, "", {"text": body.decode(errors="replace")})
        return event, Request(stripe.headers(id, int(time.time()), body, [stripe.secret]), body)

    def nested(signer: Signer, **changes: str) -> tuple[Notification, Request]:
        event = copy.deepcopy(apple.charge())
        data = event.payload["data"]
        data["signedTransactionInfo"] = signer.jws(data["signedTransactionInfo"] | changes)
        return event, apple.sign(event)

    nameless, foreign, late = (sender.charge() for sender in (stripe, play, apple))
    unknown = play.charge()
    unknown.payload["subscriptionNotification"]["purchaseToken"] += "x"
    priceless = padded(stripe, 300 * KIB)
    priceless.payload["data"]["object"]["amount"] = priceless.payload["data"]["object"]["id"]
    foreign.payload["packageName"] += ".other"
    link = backend.event("ackmark.clear")
    link.payload["type"] = "ackmark.link"
    link.payload["data"] |= {"source": "gate-absent", "id": "sub_1"}
    authority, stranger = arena.local.identity.authority, Authority.create()
    revoked = Signer(authority, authority.new_leaf())
    # The router has heard that it is good, and must ask again.
    arena.courier.send_as(early := apple.charge(), revoked.request(early))
    arena.drain()
    arena.local.stores.apple.revoke(revoked.leaf.certificate)
    time.sleep(arena.stack.outputs.timings.backoff_max)
    return {
        "not JSON": raw(b"\xff" + stripe.sign(stripe.charge()).body),
        "no ID": raw(stripe.sign(replace(nameless, payload=nameless.payload | {"id": 7})).body),
        "a large one, whose amount is no number": (priceless, stripe.sign(priceless)),
        "another Android package": (foreign, play.sign(foreign)),
        "a purchase that Google does not know": (unknown, play.sign(unknown)),
        "a transaction that a stranger signed": nested(Signer(stranger, stranger.new_leaf())),
        "a transaction of another app": nested(apple.signer, bundleId="com.example.other"),
        PROCESSOR_FAILS: (sound := stripe.charge(), stripe.sign(sound)),
        STORE_GRANTS: (granting := stripe.charge(), stripe.sign(granting)),
        HALF_A_CHARACTER: (cut := stripe.charge(), stripe.sign(cut)),
        "a link to a source that the stack lacks": (link, backend.sign(link)),
        "a revoked certificate": (late, revoked.request(late)),
    }


def _plant_strays(arena: LocalArena) -> dict[str, set[str]]:
    """Returns their bodies, by the dead-letter queue that they belong in."""
    outputs, stripe = arena.stack.outputs, arena.sender(StripeSender)
    reader = outputs.consumers[READER]
    event = stripe.charge()
    newer = b'{"version": 999, "body": %s}' % stripe.sign(event).body
    archive = arena.stack.archive
    key = next(archive.keys(after=PREFIX))
    dangling = with_fields(archive.read(key)[0], id=event.id).pointer(key).encode()
    with_facts = next(
        envelope
        for envelope in arena.archived(since=0)
        if envelope.facts and len(envelope.body) < 2**16
    )
    unknown_value = json.loads(with_fields(with_facts, id=event.id).encode())
    unknown_value["facts"][0]["environment"] = "of a later release"
    # A new kind of fact is passed over, so this copy is only a duplicate.
    unknown_fact = json.loads(with_facts.encode())
    unknown_fact["facts"].append({"fact": "of a later release"})
    arena.enqueue(READER, [json.dumps(unknown_fact).encode()])
    archive.s3.put_object(Bucket=archive.bucket, Key=STRAY_OBJECT, Body=gzip.compress(newer))
    strays = {
        (outputs.intake_queue_url, outputs.intake_dlq_url): {newer.decode()},
        (reader.queue_url, reader.dlq_url): {
            newer.decode(),
            dangling.decode(),
            with_fields(with_facts, id=event.id).pointer(STRAY_OBJECT).encode().decode(),
            json.dumps(unknown_value),
        },
    }
    for (url, _), bodies in strays.items():
        for body in bodies:
            arena.stack.client("sqs").send_message(QueueUrl=url, MessageBody=body)
    return {dlq: bodies for (_, dlq), bodies in strays.items()}


def _send_oddly_encoded(trial: LocalTrial, stripe: StripeSender) -> None:
    """These can be read, so the checker demands their receipts."""
    since = position(datetime.now(UTC))
    for start, end in [(codecs.BOM_UTF8, b""), (b"", rb"\ud83d"), (b"", REFUSED_BY_SQS)]:
        event = stripe.charge()
        event.payload["data"]["object"]["customer"] = "cus_ODD"
        body = start + stripe.sign(event).body.replace(b"cus_ODD", b"cus_odd" + end)
        headers = stripe.headers(event.id, int(time.time()), body, [stripe.secret])
        trial.courier.send_as(event, Request(headers, body))
    trial.arena.drain()
    archive = trial.arena.stack.archive
    objects = (archive.s3.get_object(Bucket=archive.bucket, Key=key) for key in archive.keys(since))
    escaped = not any(REFUSED_BY_SQS in gzip.decompress(it["Body"].read()) for it in objects)
    trial.demand_that("A character that SQS refuses is escaped in an envelope's facts", escaped)


def _run_out_of_receives(trial: LocalTrial, parking: Parking) -> None:
    trial.say("SQS moves an acknowledged event to the intake's dead-letter queue")
    arena, event = trial.arena, trial.arena.payments_sender().charge()
    outputs, sqs = arena.stack.outputs, arena.stack.client("sqs")
    key = parked_key(event.source, event.id)
    arena.drain()
    [declared] = sqs.get_queue_attributes(
        QueueUrl=outputs.intake_queue_url, AttributeNames=["RedrivePolicy"]
    )["Attributes"].values()

    def redrive(policy: str) -> None:
        sqs.set_queue_attributes(
            QueueUrl=outputs.intake_queue_url, Attributes={"RedrivePolicy": policy}
        )

    # Twelve hours pass.
    redrive(json.dumps(json.loads(declared) | {"maxReceiveCount": 1}))
    with arena.failing(ROUTER, "s3:PutObject", "deny") as denied:
        trial.courier.send([event])
        saved = wait_for(lambda: parking.read(key), 15)
    redrive(declared)
    trial.demand_that("A dead letter of the intake is parked, with nobody's help", saved)
    trial.need_landed(denied)
    arena.command("parked", "replay", event.source, exits=(0, 1))


def _read_in_part(trial: LocalTrial, parking: Parking) -> None:
    trial.say("a subscription whose order Google cannot find")
    arena = trial.arena
    event = arena.sender(GoogleSender).charge()
    with arena.faults.store("order", 404) as no_order:
        trial.courier.send([event])
        parts = owe_parts(trial, [event])
    trial.demand_that("Access is published while its order is missing", f"{event.id}:part" in parts)
    key = parked_key(event.source, event.id)
    trial.demand_that("An event that was read in part is parked", parking.read(key))
    arena.command("parked", "replay", event.source, exits=(0, 1))
    trial.demand_that("Its replay releases it", not parking.read(key))
    trial.need_landed(no_order)


SCENARIO = Scenario(
    id="AC-058",
    name="set-aside",
    title="What cannot be read or trusted is kept whole and alarmed, and reaches no consumer.",
    local=run,
)
