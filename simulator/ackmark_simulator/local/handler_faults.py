"""Faults that the host wraps around handlers and processors, steered through a file."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ackmark import Consumer, Event, Transaction
from ackmark.consumer import Handler
from ackmark.envelope import Envelope
from ackmark.errors import DependencyError, PermanentError
from ackmark.facts import Grant
from ackmark.senders.base import Context, Processor, Reading
from ackmark.senders.source import Source
from ackmark.telemetry import Log
from ackmark.transaction import Callback, Loan

LANDED = "fault landed"
ROUTER = "router"
"""In place of a consumer: `crash` kills it, and `fail` makes its processors fail."""
SLOW_SECONDS = 0.25
SIGHTINGS = "sightings.jsonl"
"""If this file exists beside the one that steers the faults, consumers add a `Sighting` to it."""

Effect = Literal[
    "hang",
    "fail",
    "crash",
    "reject",
    "defer",
    "misquery",
    "swallow an error",
    "commit early",
    "fill the disk",
    "crawl",
    # Those above come after the real handler has written. These replace or alter it.
    "ignore",
    "take it by type",
    "tell of a hasty commit",
    "tell of a scan",
    "expect a reapplication",
    "take any type",
    "call back",
    "grant access",
    "cut a character",
]
TOLD: dict[Effect, str] = {
    "hang": "the handler hangs",
    "fail": "the handler raises an error",
    "crash": "the handler kills its process",
    "reject": "the handler raises PermanentError",
    "defer": "the handler's dependency is down",
    "misquery": "the handler sends a bad query",
    "swallow an error": "the handler swallows a database error",
    "commit early": "the handler commits halfway",
    "fill the disk": "the database's disk is full",
    "crawl": "the handler is slow",
    "ignore": "no handler takes the event",
    "take it by type": "no handler takes the erased event",
    "tell of a hasty commit": "watched for commits that skip the disk",
    "tell of a scan": "watched for plans that read whole tables",
    "expect a reapplication": "watched for reapplied events",
    "take any type": "a handler takes events of any type",
    "call back": "the handler leaves work for after the commit",
    "grant access": "the processor grants access",
    "cut a character": "the processor returns half a character",
}
"""As a report names them."""
UNWRITTEN = "SELECT pg_current_xact_id_if_assigned() IS NULL"
WATCHES: dict[Effect, str] = {
    "tell of a hasty commit": """
        SELECT 1 FROM pg_settings WHERE (name, setting) = ('synchronous_commit', 'off')
            AND source NOT IN ('configuration file', 'command line')
    """,
    "tell of a scan": "SELECT 1 WHERE current_setting('enable_seqscan')::boolean",
}
"""Each lands if its query finds a row in the handler's transaction."""
HARMLESS = ("take it by type", "call back", *WATCHES)
"""To a handler that runs."""


class HandlerFault(Struct, frozen=True, kw_only=True):
    consumer: str
    effect: Effect
    ids: frozenset[str] = frozenset()
    """Empty for every event."""


class Sighting(Struct, frozen=True, array_like=True):
    """An event as it reached a consumer."""

    consumer: str
    source: str
    event_id: str
    content: str


def content_of(event: Event | Envelope) -> str:
    """A digest of all that a handler may rely on."""
    read = msgspec.json.encode([event.kind, event.type, event.facts, event.headers])
    return hashlib.sha256(read + event.body).hexdigest()


def write(path: Path, faults: object) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(faults))
    draft.replace(path)


def install(file: str) -> None:
    stock, stock_processor = Consumer.handlers_for, Source.new_processor
    stock_built_in = vars(Consumer)["built_in"]
    sightings = Path(file).with_name(SIGHTINGS)

    def faults_of(consumer: str) -> list[HandlerFault]:
        faults = msgspec.json.decode(Path(file).read_bytes(), type=list[HandlerFault])
        return [fault for fault in faults if fault.consumer == consumer]

    def effect_on(consumer: str, event: Event | Envelope) -> Effect | None:
        return next((f.effect for f in faults_of(consumer) if not f.ids or event.id in f.ids), None)

    def built_in(consumer: Consumer) -> bool:
        """One whose handlers this fault replaces stands for a consumer of the user's."""
        posing = any(f.effect == "expect a reapplication" for f in faults_of(consumer.name))
        return not posing and stock_built_in.__get__(consumer, Consumer)

    def faulty(consumer: Consumer, handler: Handler, event: Event, tx: Transaction) -> None:
        instead = effect_on(consumer.name, event)
        if instead == "expect a reapplication":
            return land(f"{instead} {consumer.name}") if event.reapplied else None
        if instead in WATCHES and tx.execute(WATCHES[instead]).fetchone():
            land(f"{instead} {consumer.name}")
        if instead == "call back":
            _leave_callbacks(f"{instead} {consumer.name}")
        handler(event, tx)
        if (effect := effect_on(consumer.name, event)) and effect not in HARMLESS:
            land(f"{effect} {consumer.name}", event_id=event.id)
            _misbehave(effect, event, tx)
            while effect == effect_on(consumer.name, event) == "hang":
                time.sleep(0.05)
        return None

    def handlers_for(consumer: Consumer, event: Event) -> list[Handler]:
        if sightings.exists():
            sighting = Sighting(consumer.name, event.source, event.id, content_of(event))
            with sightings.open("ab") as lines:
                lines.write(msgspec.json.encode(sighting) + b"\n")
        effect = effect_on(consumer.name, event)
        if effect == "ignore" or (effect == "take it by type" and event.erased):
            land(f"{effect} {consumer.name}", event_id=event.id)
            return []
        if effect == "take any type":
            return [partial(faulty, consumer, _note)]
        return [partial(faulty, consumer, handler) for handler in stock(consumer, event)]

    def new_processor(source: Source, context: Context) -> Processor:
        process = stock_processor(source, context)

        def faulty_process(envelope: Envelope) -> Reading:
            if effect := effect_on(ROUTER, envelope):
                if effect == "grant access":
                    return _granting(process(envelope))
                if effect == "cut a character":
                    return Reading("\ud83d")
                if effect == "crash":
                    land(f"{effect} {ROUTER}")
                    os._exit(1)
                raise ValueError(f"a message that quotes the payload: {envelope.body!r}")
            return process(envelope)

        return faulty_process

    Source.new_processor = new_processor  # type: ignore[method-assign, assignment]
    Consumer.built_in = property(built_in)  # type: ignore[method-assign, assignment]
    Consumer.handlers_for = handlers_for  # type: ignore[method-assign, assignment]


def land(fault: str, **about: object) -> None:
    Log("local", "host")(LANDED, None, fault=fault, **about)


def _note(event: Event, tx: Transaction) -> None:
    tx.emit("gate.taken", {})


def _granting(reading: Reading) -> Reading:
    now = datetime.now(UTC)
    grant = Grant(environment="production", occurred_at=now, account="a", feature="f", until=now)
    return msgspec.structs.replace(reading, facts=(*reading.facts, grant))


def _leave_callbacks(fault: str) -> None:
    """As Django's `on_commit` does. The first fails, and the second leaves a third."""

    def leave(run: Callable[[], None]) -> None:
        if loan := Loan.current.get():
            loan.batch.after_commit.append(Callback(loan.event, run))

    def fail() -> None:
        raise ValueError("the callback fails")

    def report(further: bool) -> None:
        if (loan := Loan.current.get()) and loan.tx.execute(UNWRITTEN).fetchone() == (True,):
            land(fault)
        if further:
            leave(partial(report, False))

    leave(fail)
    leave(partial(report, True))


def _misbehave(effect: Effect, event: Event, tx: Transaction) -> None:
    match effect:
        case "fail":
            raise ValueError(f"a message that quotes the payload: {event.body!r}")
        case "crawl":
            time.sleep(SLOW_SECONDS)
        case "crash":
            os._exit(1)
        case "reject":
            raise PermanentError("the handler will never take this event")
        case "defer":
            raise DependencyError("a service that the handler needs is down")
        case "misquery":
            # Postgres's message quotes the value.
            tx.execute("SELECT %s::text::integer", [repr(event.body)])
        case "swallow an error":
            with suppress(Exception):
                tx.execute("SELECT 1 / 0").fetchone()
        case "commit early":
            tx.execute("/* all done */ COMMIT")
            raise ValueError("the rest of the handler failed")
        case "fill the disk":
            tx.execute("DO 'BEGIN RAISE disk_full; END'")
