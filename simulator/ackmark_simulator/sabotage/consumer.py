"""Mistakes in the consumers, patched in by their hosts."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from unittest.mock import patch

from msgspec.structs import replace

from ackmark import Consumer, Event, Transaction
from ackmark.applying import former_ids, receipts
from ackmark.applying.dispatch import Dispatcher
from ackmark.applying.pace import Pace
from ackmark.applying.receipts import Outcome
from ackmark.applying.suspects import Suspects
from ackmark.aws.clients import client, local_session
from ackmark.aws.inbox import Delays, Message
from ackmark.consumer import BUILT_IN, load_consumer
from ackmark.consumers import subscriptions
from ackmark.consumers.accounting.rules import amounts, sellers
from ackmark.consumers.links import Linked, access_changes
from ackmark.consumers.subscriptions import rules, settlement
from ackmark.envelope import Envelope
from ackmark.facts import AccessChange, Item, Link
from ackmark.postgres.database import Connection, Database
from ackmark.relay.waking import Waker
from ackmark.settings import Settings, login_secret
from ackmark.storage.archive import Archive
from ackmark.support.backoff import Backoff
from ackmark.transaction import Batch, Loan

_apply = receipts.apply
_dispatch = Dispatcher.dispatch
_envelope = Message.envelope

Apply = Callable[[Connection, Consumer, Sequence[Event]], list[Outcome]]


def _apply_by(apply: Apply) -> None:
    patch.object(receipts, "apply", lambda *arguments: apply(*arguments[:3])).start()


def _receipts_only(
    connection: Connection, consumer: Consumer, events: Sequence[Event]
) -> list[Outcome]:
    idle = Consumer(consumer.name)
    idle.routes = [dataclasses.replace(r, handler=lambda event, tx: None) for r in consumer.routes]
    return _apply(connection, idle, events)


def _writes_only(connection: Connection, consumer: Consumer, events: Sequence[Event]) -> None:
    with receipts.open_batch(connection, consumer) as batch:
        for event in events:
            for handler in consumer.handlers_for(event):
                with Loan(batch, tx := Transaction(batch, event), event):
                    handler(event, tx)


def _dedupe_on(key_of: Callable[[Message, Envelope], object]) -> None:
    """The receipts look right, but something else decides whether the handlers run."""
    keys: dict[tuple[str, datetime], object] = {}
    seen: set[object] = set()

    def envelope(message: Message) -> Envelope:
        opened = _envelope(message)
        keys[opened.id, opened.received_at] = key_of(message, opened)
        return opened

    def apply(connection: Connection, consumer: Consumer, events: Sequence[Event]) -> list[Outcome]:
        fresh = {key: e for e in events if (key := keys[e.id, e.received_at]) not in seen}
        with connection.transaction():
            outcomes = _receipts_only(connection, consumer, events)
            _writes_only(connection, consumer, list(fresh.values()))
        seen.update(fresh)
        return outcomes

    patch.object(Message, "envelope", envelope).start()
    _apply_by(apply)


def dedupe_on_message_id() -> None:
    _dedupe_on(lambda message, envelope: message.id)


def dedupe_per_key() -> None:
    _dedupe_on(lambda message, envelope: (envelope.identity, envelope.key_version))


def commit_receipt_first() -> None:
    def apply(connection: Connection, consumer: Consumer, events: Sequence[Event]) -> list[Outcome]:
        outcomes = _receipts_only(connection, consumer, events)
        claimed = [e for e, outcome in zip(events, outcomes, strict=True) if outcome == "applied"]
        _writes_only(connection, consumer, claimed)
        return outcomes

    _apply_by(apply)


def commit_write_first() -> None:
    def apply(connection: Connection, consumer: Consumer, events: Sequence[Event]) -> list[Outcome]:
        query = "SELECT event_id FROM ackmark.receipts WHERE consumer = %s"
        done = {event_id for (event_id,) in connection.execute(query, [consumer.name])}
        _writes_only(
            connection, consumer, list({e.id: e for e in events if e.id not in done}.values())
        )
        return _receipts_only(connection, consumer, events)

    _apply_by(apply)


def settle_without_locks() -> None:
    patch.object(Batch, "_lock", lambda self, sql, keys: self.execute("SELECT true")).start()


def settle_after_commit() -> None:
    open_batch = receipts.open_batch

    @contextmanager
    def in_two_steps(connection: Connection, consumer: Consumer) -> Iterator[Batch]:
        with open_batch(connection, consumer) as first:
            yield first
            touched, first.touched = first.touched, {}
        with open_batch(connection, consumer) as second:
            second.touched = touched

    patch.object(receipts, "open_batch", in_two_steps).start()


def delete_first() -> None:
    def dispatch(self: Dispatcher, messages: Sequence[Message], deadline: float) -> Delays:
        for message in messages:
            self.inbox.sqs.delete_message(
                QueueUrl=self.inbox.queue_url, ReceiptHandle=message.handle
            )
        return _dispatch(self, messages, deadline)

    patch.object(Dispatcher, "dispatch", dispatch).start()


def serve_all_in_turn() -> None:
    """Whoever reads the one queue does every built-in consumer's work."""
    settings = Settings.from_environment()
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    secrets = client("secretsmanager", local_endpoint=endpoint, of=local_session())

    @cache
    def database_of(name: str) -> Database:
        assert settings.database
        place = replace(settings.database, secret=login_secret(settings.stack, name))
        return Database.of(place, secrets, f"ackmark {name}")

    def apply(connection: Connection, consumer: Consumer, events: Sequence[Event]) -> list[Outcome]:
        for name, handler in BUILT_IN.items():
            if consumer.name in BUILT_IN and name != consumer.name:
                _apply(database_of(name).connection(), load_consumer(name, handler), events)
        return _apply(connection, consumer, events)

    _apply_by(apply)


def last_arrival_wins() -> None:
    """The events stay as they are, so only the books can tell."""
    as_stored = settlement.READ.replace("json_agg(it)", "json_agg(it ORDER BY ctid)")
    patch.object(settlement, "READ", as_stored).start()
    patch.object(rules, "deciding_report", lambda states: states[-1]).start()


def date_charges_by_arrival() -> None:
    """Every total stays right."""
    captured = amounts.captured
    patch.object(
        amounts,
        "captured",
        lambda reports: (step._replace(at=datetime.now(UTC)) for step in captured(reports)),
    ).start()


def let_sellers_keep_fees() -> None:
    """Gross sales stay right, and postings still sum to zero."""
    due = sellers.entries_due
    patch.object(
        sellers, "entries_due", lambda *movement: (it for it in due(*movement) if it.kind != "fee")
    ).start()


def hold_only_the_plan() -> None:
    """One of it: no add-on, no further seat and no one-time purchase."""
    patch.object(rules, "items_held", lambda new, _: (Item(product_id=new.product_id),)).start()
    patch.object(settlement, "purchase_due", lambda reports: None).start()


def let_the_store_undo_links() -> None:
    """A link holds only until the store next names an account."""
    patch.object(settlement, "linked", _until_named).start()


def _until_named(held: rules.Held | None, links: Sequence[Linked]) -> rules.Held | None:
    return held if held and held.account else rules.linked(held, links)


def date_decisions_by_arrival() -> None:
    """Of a grant and a revocation, the one that is delivered last wins."""

    def redated(event: Event) -> list[AccessChange]:
        now, changes = datetime.now(UTC), access_changes(event)
        return [it if isinstance(it, Link) else replace(it, occurred_at=now) for it in changes]

    patch.object(subscriptions, "access_changes", redated).start()


def forgive_crashes() -> None:
    patch.object(Suspects, "try_alone", lambda self, event: 0).start()


def take_whole_batches() -> None:
    patch.object(Pace, "size", lambda self, longest: 1000).start()


def ignore_the_deadline() -> None:
    patch.object(
        Dispatcher, "dispatch", lambda self, messages, _: _dispatch(self, messages, math.inf)
    ).start()


def let_the_relay_sleep() -> None:
    patch.object(Waker, "wake", lambda self: None).start()


def name_messages_at_random() -> None:
    emit = Batch.emit
    patch.object(Batch, "emit", lambda *given, key: emit(*given, key=os.urandom(8).hex())).start()


def call_skipped_events_applied() -> None:
    patch.object(receipts, "IGNORE", f"{receipts.IGNORE} AND false").start()


def forget_what_has_no_delay() -> None:
    def dispatch(self: Dispatcher, messages: Sequence[Message], deadline: float) -> Delays:
        return {m: delay for m, delay in _dispatch(self, messages, deadline).items() if delay}

    patch.object(Dispatcher, "dispatch", dispatch).start()


def resolve_pointers_by_id() -> None:
    resolve = Archive.resolve

    def first_with_the_id(self: Archive, envelope: Envelope) -> Envelope:
        lines = self.read(envelope.archive_key) if envelope.archive_key else []
        return next((it for it in lines if it.id == envelope.id), None) or resolve(self, envelope)

    patch.object(Archive, "resolve", first_with_the_id).start()


def forget_former_ids() -> None:
    patch.object(former_ids, "repeats_among", lambda *_: set()).start()


def drop_callbacks() -> None:
    patch.object(Dispatcher, "_call_back", lambda self, callback: None).start()


def never_wait_longer() -> None:
    patch.object(Backoff, "ceiling", lambda self, attempt: self.first).start()
