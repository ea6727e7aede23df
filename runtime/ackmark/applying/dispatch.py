"""A consumer's batch: apply as much together as fits, and keep what fails away from the rest."""

import random
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from math import inf

import psycopg

from ackmark.applying import receipts
from ackmark.applying.pace import Pace
from ackmark.applying.suspects import STRIKES, Suspects
from ackmark.aws.clients import AWS_ERRORS
from ackmark.aws.inbox import Delays, Inbox, Message
from ackmark.consumer import Consumer
from ackmark.errors import DependencyError, PermanentError, describe
from ackmark.event import Event
from ackmark.postgres.database import Database, is_database_fault
from ackmark.settings import Timings
from ackmark.storage.archive import Archive
from ackmark.support import backoff
from ackmark.support.time_limit import TimeUp
from ackmark.telemetry import Log, Metric
from ackmark.transaction import Callback

HANDLER_ATTEMPTS = 4
TRANSACTION_SECONDS = 15
RESERVED_SECONDS = 10
"""Kept back from the invocation's time, to back off what is left."""
SLOW_SECONDS = 1
"""After a transaction this long, it is worth a round trip to learn whether the link is slow."""

COUNT_FAILURE = """
INSERT INTO ackmark.failures AS failure (consumer, source, event_id, error, reapplication)
VALUES (%s, %s, %s, %s, %s)
ON CONFLICT (consumer, source, event_id) DO UPDATE
    SET attempts = CASE WHEN failure.dead_lettered THEN 1 ELSE failure.attempts + 1 END,
        error = excluded.error, failed_at = now(), dead_lettered = false,
        reapplication = excluded.reapplication
RETURNING attempts
"""
MARK_DEAD = """
UPDATE ackmark.failures SET dead_lettered = true WHERE (consumer, source, event_id) = (%s, %s, %s)
"""
_METRICS = {"applied": Metric.APPLIED, "ignored": Metric.IGNORED, "duplicate": Metric.DUPLICATES}


@dataclass
class _Work:
    """One invocation's messages, by how each will be tried, in the order of their turns."""

    events: Mapping[Message, Event]
    delays: Delays
    alone: deque[Message] = field(default_factory=deque)
    together: deque[Message] = field(default_factory=deque)
    last: deque[Message] = field(default_factory=deque)
    """They have hung or died alone. They wait for the others, and then get the full time."""
    noted: set[Message] = field(default_factory=set)
    """Those with a row in `ackmark.suspects`."""
    suspected: set[Message] = field(default_factory=set)
    """Those whose row must outlast this invocation."""
    advanced: bool = False

    def waiting(self) -> list[Message]:
        return [*self.alone, *self.together, *self.last]

    def of(self, messages: Iterable[Message]) -> list[Event]:
        return [self.events[message] for message in messages]


@dataclass(frozen=True, kw_only=True)
class Dispatcher:
    consumer: Consumer
    database: Database
    inbox: Inbox
    archive: Archive
    timings: Timings
    log: Log
    pace: Pace = field(default_factory=Pace)

    @cached_property
    def _suspects(self) -> Suspects:
        return Suspects(self.consumer.name, self.database)

    def dispatch(self, messages: Sequence[Message], deadline: float) -> Delays:
        # Every message is kept, unless something below proves that it may go.
        delays = {m: backoff.delay(m.receives, self.timings) for m in messages}
        leased = time.monotonic()
        work = _Work(self._open(messages, delays), delays)
        try:
            self._sort(work)
            while work.waiting() and self._take_turn(work, deadline - RESERVED_SECONDS):
                if work.waiting() and time.monotonic() - leased > self.timings.lease / 3:
                    leased = time.monotonic()
                    self.inbox.lease(messages, self.timings.lease)
            for message in work.waiting():
                self._log("no time left", work.events[message])
                if work.advanced:
                    delays[message] = 0  # Nothing is wrong with it, so another instance may go on.
            self._suspects.clear(work.of(work.noted - (work.suspected & delays.keys())))
        except DependencyError as error:
            for message in delays.keys() & work.events.keys():
                self._log("deferred", work.events[message], error=describe(error))
        return delays

    def _sort(self, work: _Work) -> None:
        """A first delivery costs no note. Only a second may follow an invocation that died."""
        work.noted = {message for message in work.events if message.receives > 1}
        known = self._suspects.note(work.of(work.noted))
        for message in sorted(work.events, key=lambda message: -message.receives):
            event = work.events[message]
            record = known.get((event.source, event.id))
            if record:
                work.suspected.add(message)
            if record and record.strikes >= STRIKES:
                self._condemn(work, message, "ended its process or hung")
            elif record and record.tries:
                self._log("suspected of ending its process or hanging", event)
                work.last.append(message)
            else:
                (work.alone if record or message.receives == 2 else work.together).append(message)

    def _take_turn(self, work: _Work, deadline: float) -> bool:
        """Try the next transaction. False if there is no time for it."""
        queue = work.alone or work.together or work.last
        size = self.pace.size(TRANSACTION_SECONDS) if queue is work.together else 1
        turn = list(islice(queue, size))
        hurried = queue is not work.last and len(work.waiting()) > 1
        seconds = min(self.pace.patience(len(turn)) if hurried else inf, TRANSACTION_SECONDS)
        if time.monotonic() + seconds > deadline:
            return False
        for _ in turn:
            queue.popleft()
        watched = len(turn) == 1 and turn[0] in work.noted
        strikes = self._suspects.try_alone(work.events[turn[0]]) if watched else 0
        error = self._apply(work, turn, seconds)
        if isinstance(error, TimeUp):
            self.pace.timeouts += 1
            self._suspects.note(work.of(set(turn) - work.noted))
            work.noted.update(turn)
            work.suspected.update(turn)
        elif watched:
            # At once: were the process to die later on, this try would pass for the cause.
            self._suspects.clear(work.of(turn))
            work.noted.difference_update(turn)
        if error is None:
            return True
        message, event = turn[0], work.events[turn[0]]
        if len(turn) > 1:
            self.log("batch rolled back", Consumer=self.consumer.name, error=self._reason(error))
            work.alone.extend(random.sample(turn, len(turn)))
        elif not isinstance(error, TimeUp):
            self._failed(message, event, error, work.delays)
        elif seconds < TRANSACTION_SECONDS:
            work.last.append(message)
        elif strikes >= STRIKES:
            self._condemn(work, message, f"hung ({self._reason(error)})")
        else:
            self._log("hung", event, error=self._reason(error))
        return True

    def _condemn(self, work: _Work, message: Message, what: str) -> None:
        error = PermanentError(f"it {what} in {STRIKES} tries alone, while other events succeeded")
        self._failed(message, work.events[message], error, work.delays)

    def _open(self, messages: Sequence[Message], delays: Delays) -> dict[Message, Event]:
        events = {}
        for message in messages:
            known = {"Consumer": self.consumer.name, "message_id": message.id}
            try:
                try:
                    envelope = message.envelope()
                    known |= {"Source": envelope.source, "event_id": envelope.id}
                    events[message] = Event.of(self.archive.resolve(envelope))
                except PermanentError as error:
                    self.inbox.dead_letter(message, describe(error))
                    del delays[message]
                    self.log("dead-lettered", **known, error=describe(error))
            except AWS_ERRORS as error:
                self.log("deferred", **known, error=describe(error))
        return events

    def _apply(self, work: _Work, turn: list[Message], seconds: float) -> BaseException | None:
        """Returns what stopped the transaction. Raises if there is no database to try."""
        connection, started = self.database.connection(), time.monotonic()
        later: list[Callback] = []
        try:
            with self.database.within(seconds):
                outcomes = receipts.apply(
                    connection, self.consumer, work.of(turn), later.append, self.archive
                )
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error
        for message, outcome in zip(turn, outcomes, strict=True):
            del work.delays[message]
            self._log(outcome, work.events[message], _METRICS[outcome])
        work.advanced = True
        for callback in later:
            self._call_back(callback)
        took = time.monotonic() - started
        round_trip = self._round_trip() if took > SLOW_SECONDS else 0
        self.pace.committed(took, outcomes.count("applied"), round_trip)
        return None

    def _call_back(self, callback: Callback) -> None:
        """Its event has been applied, so a failure can only be reported."""
        try:
            with self.database.within(RESERVED_SECONDS):
                receipts.call_back(self.database.connection(), self.consumer, callback)
        except (Exception, SystemExit, TimeUp) as error:
            event, name = callback.event, self.consumer.name
            about = {"Source": event.source, "event_id": event.id} if event else {}
            self.log("on_commit failed", Consumer=name, **about, error=self._reason(error))

    def _round_trip(self) -> float:
        started = time.monotonic()
        with suppress(psycopg.Error, TimeUp), self.database.within(RESERVED_SECONDS / 2):
            self.database.connection().execute("SELECT")
        return time.monotonic() - started

    def _reason(self, error: BaseException) -> str:
        return describe(error, {route.handler.__module__ for route in self.consumer.routes})

    def _failed(self, message: Message, event: Event, error: BaseException, delays: Delays) -> None:
        reason = self._reason(error)
        if isinstance(error, DependencyError) or is_database_fault(error):
            self._log("deferred", event, error=reason)
            return
        self._log("handler failed", event, Metric.HANDLER_FAILURES, error=reason)
        identity = [self.consumer.name, event.source, event.id]
        try:
            with self.database.within(RESERVED_SECONDS):
                connection = self.database.connection()
                [(attempts,)] = connection.execute(
                    COUNT_FAILURE, [*identity, reason, event.reapplication]
                )
                if attempts < HANDLER_ATTEMPTS and not isinstance(error, PermanentError):
                    delays[message] = backoff.delay(attempts, self.timings)
                    return
                self.inbox.dead_letter(message, reason)
                del delays[message]
                self._log("dead-lettered", event, error=reason)
                connection.execute(MARK_DEAD, identity)
        except (psycopg.Error, TimeUp, *AWS_ERRORS) as trouble:
            self._log("failure not recorded", event, error=describe(trouble))

    def _log(self, what: str, event: Event, count: Metric | None = None, **more: str) -> None:
        metrics = {count: 1} if count else None
        name = self.consumer.name
        self.log(what, metrics, Consumer=name, Source=event.source, event_id=event.id, **more)
