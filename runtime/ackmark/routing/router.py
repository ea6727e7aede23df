"""The router: read each event, archive the batch, then publish or park."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ackmark.aws.clients import AWS_ERRORS, SNS_MAX_BYTES, batches
from ackmark.aws.inbox import Delays, Inbox, Message, send_all
from ackmark.envelope import CONTROL, OPERATOR, Envelope
from ackmark.errors import DependencyError, Park, PermanentError, describe
from ackmark.event import Event
from ackmark.facts import AccessChange, Link
from ackmark.senders.base import PartlyDeferred, PartlyRead, Processor, Reading
from ackmark.senders.reading import reason_for
from ackmark.senders.recovery import Held, Rereader, is_request
from ackmark.senders.source import Source
from ackmark.settings import Timings
from ackmark.storage.archive import Archive
from ackmark.storage.erasures import Erasures, Register
from ackmark.storage.parking import Parking
from ackmark.support import backoff
from ackmark.telemetry import Log, Metric

if TYPE_CHECKING:
    from mypy_boto3_sns import SNSClient

THREADS_PER_SOURCE = 8
READING_SHARE = 1 / 3
"""Of the invocation's time, how much processors may take before the batch goes on without them."""

Routed = list[tuple[Message, Envelope]]
"""A message that was partly read is here twice: to be published, and to be parked."""


@dataclass(frozen=True, kw_only=True)
class Router:
    processors: Mapping[str, Processor]
    rereaders: Mapping[str, Rereader] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    inbox: Inbox
    archive: Archive
    parking: Parking
    sns: "SNSClient"
    topic_arn: str
    timings: Timings
    log: Log

    @cached_property
    def _register(self) -> Register:
        return Register(self.archive.s3, self.archive.bucket)

    def route(self, messages: Sequence[Message], deadline: float) -> Delays:
        done: set[Message] = set()
        envelopes: dict[Message, Envelope] = {}
        try:
            for message in messages:
                try:
                    envelopes[message] = message.envelope()
                except PermanentError as error:
                    self.inbox.dead_letter(message, describe(error))
                    done.add(message)
            requests = {m: e for m, e in envelopes.items() if is_request(e.type, e.key_version)}
            events = {m: e for m, e in envelopes.items() if m not in requests}
            if read := self._in_threads(self._read, events, deadline):
                routed, archive_key = self._archive(read)
                left = Counter(message for message, _ in routed)
                whole = {m for m, envelope in routed if envelope.id == envelopes[m].id}
                for message in chain(self._publish(routed, archive_key), self._park(routed)):
                    left[message] -= 1
                    if not left[message] and message in whole:
                        done.add(message)
            done.update(m for m, _ in self._in_threads(self._reread, requests, deadline))
        except (DependencyError, *AWS_ERRORS) as error:
            for message in envelopes.keys() - done:
                self._log("deferred", envelopes[message], error=describe(error))
        if waiting := [
            e.replayed_at or e.received_at for m, e in envelopes.items() if m not in done
        ]:
            # Nobody owes these yet, and SQS's own age metric skips what it has redelivered.
            age = (datetime.now(UTC) - min(waiting)).total_seconds()
            self.log("events waiting", {Metric.DEFERRED_AGE: age}, count=len(waiting))
        return {m: backoff.delay(m.receives, self.timings) for m in messages if m not in done}

    def _in_threads(
        self,
        work: Callable[[Envelope], list[Envelope]],
        envelopes: Mapping[Message, Envelope],
        deadline: float,
    ) -> Routed:
        # A pool per source, so that one store's slow API does not hold up the other stores.
        pools = {e.source: ThreadPoolExecutor(THREADS_PER_SOURCE) for e in envelopes.values()}
        futures = {m: pools[e.source].submit(work, e) for m, e in envelopes.items()}
        finished, _ = wait(futures.values(), timeout=(deadline - time.monotonic()) * READING_SHARE)
        for pool in pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        for message in (m for m, future in futures.items() if future not in finished):
            self._log("no time left", envelopes[message])
        return [(m, read) for m, f in futures.items() if f in finished for read in f.result()]

    def _reread(self, request: Envelope) -> list[Envelope]:
        """Queue an event for whatever the store now says otherwise. Empty to try again later."""
        reread = self.rereaders.get(request.source)
        try:
            held = msgspec.json.decode(request.body, type=Held)
            found = reread(held, request.received_at) if reread else ()
            bodies = [each.envelope(request.source, request.kind).encode() for each in found]
            send_all(self.inbox.sqs, self.inbox.queue_url, bodies)
        except Exception as error:
            self._log("deferred", request, error=describe(error))
            return []
        self.log("reread", Source=request.source, changed=len(bodies))
        return [request]

    def _read(self, envelope: Envelope) -> list[Envelope]:
        """The envelope with its facts, or with the reason to park it. Empty to try again later."""
        if envelope.kind == OPERATOR:
            return [replace(envelope, parked_reason=None)]
        try:
            processor = self.processors.get(envelope.source)
            if processor is None:
                raise Park("the source has no processor")
            try:
                read = [self._with_facts(envelope, reading := processor(envelope))]
                if reading.thin is not None:
                    self.log("form", {Metric.THIN: int(reading.thin)}, Source=envelope.source)
            except PartlyRead as partly:
                # The event's own ID gets no receipt, so consumers will still take its replay.
                part = self._with_facts(replace(envelope, id=f"{envelope.id}:part"), partly.part)
                read = [part, replace(envelope, parked_reason=str(partly))]
            except PartlyDeferred as partly:
                self._log("deferred", envelope, error=describe(partly))
                return [self._with_facts(replace(envelope, id=f"{envelope.id}:early"), partly.part)]
            if envelope.parked_reason and not envelope.replayed_at:
                # By the ingress, for want of an ID. Whoever replays it accepts the digest for one.
                raise Park(envelope.parked_reason)
            return read
        except (DependencyError, *AWS_ERRORS) as error:
            self._log("deferred", envelope, error=describe(error))
            return []
        except Exception as error:
            return [replace(envelope, parked_reason=reason_for(error))]

    def _with_facts(self, envelope: Envelope, reading: Reading) -> Envelope:
        read = replace(envelope, type=reading.type, facts=reading.facts, parked_reason=None)
        read.encode()  # Text that cannot be encoded must fail here, not in the whole batch.
        self._check_changes(read)
        return read

    def _check_changes(self, envelope: Envelope) -> None:
        for fact in envelope.facts:
            if isinstance(fact, AccessChange) and envelope.kind != CONTROL:
                raise Park(f"only a source of the kind {CONTROL} can grant, revoke, clear or link")
            if isinstance(fact, Link) and fact.store not in self.processors:
                raise Park("the link's `source` is not one of the stack's")

    def _archive(self, read: Routed) -> tuple[Routed, str]:
        now = datetime.now(UTC)
        read = self._without_erased(read)
        routed = [(message, replace(envelope, routed_at=now)) for message, envelope in read]
        key = self.archive.write([envelope for _, envelope in routed], now)
        if (datetime.now(UTC) - now).total_seconds() > self.timings.archive_lag / 2:
            # The monitor may have looked past this name already, so archive under a new one.
            raise DependencyError("the archive write took too long")
        return routed, key

    def _without_erased(self, read: Routed) -> Routed:
        # An erasure waits out `archive_lag`, which covers this copy's age and the write.
        erasures = self._register.read(max_age=self.timings.archive_lag / 4)
        if not erasures.digests:
            return read
        return [(message, self._checked(it, erasures)) for message, it in read]

    def _checked(self, envelope: Envelope, erasures: Erasures) -> Envelope:
        event = Event.of(envelope)
        subjects = event.subjects(self.sources.get(envelope.source))
        if erasures.apply_to(subjects):
            return erasures.emptied(envelope)
        # A vendor's ID for the customer does not say which of your users that is.
        users = (subjects.ids("account") - subjects.ids("customer")) | subjects.ids("subject")
        # What `recover` fetches is a replay from the start, and no person has seen it.
        is_decided = envelope.replayed_at not in (None, envelope.received_at)
        if not (users or is_decided) and erasures.has_unscoped(event.content):
            # That release would have emptied it on a guess. Now a person decides.
            reason = "it holds an ID that was erased before 0.3.0; give its source a `subject`"
            reasons = filter(None, (envelope.parked_reason, reason))
            return replace(envelope, parked_reason="; ".join(reasons))
        return envelope

    def _publish(self, routed: Routed, archive_key: str) -> Iterator[Message]:
        bodies = []
        for message, envelope in routed:
            if envelope.parked_reason is None:
                body = envelope.encode()
                if len(body) > SNS_MAX_BYTES:
                    body = envelope.pointer(archive_key).encode()
                bodies.append((message, envelope, body))
        for batch in batches(bodies, lambda entry: len(entry[2]), SNS_MAX_BYTES):
            published, error = self._publish_batch([body for _, _, body in batch])
            for n, (message, envelope, _) in enumerate(batch):
                if n not in published:
                    self._log("publish failed", envelope, Metric.PUBLISH_FAILED, error=error)
                    continue
                about = {"type": envelope.type, "archive_key": archive_key}
                self._log("published", envelope, Metric.PUBLISHED, **about)
                if envelope.replayed_at:
                    self.parking.release(envelope)
                yield message

    def _publish_batch(self, bodies: Sequence[bytes]) -> tuple[set[int], str]:
        """The positions that SNS took, and the error of the others."""
        try:
            reply = self.sns.publish_batch(
                TopicArn=self.topic_arn,
                PublishBatchRequestEntries=[
                    {"Id": str(n), "Message": body.decode()} for n, body in enumerate(bodies)
                ],
            )
        except AWS_ERRORS as error:
            return set(), describe(error)
        codes = {entry["Code"] for entry in reply.get("Failed", ())}
        return {int(entry["Id"]) for entry in reply.get("Successful", ())}, " ".join(sorted(codes))

    def _park(self, routed: Routed) -> Iterator[Message]:
        for message, envelope in routed:
            if envelope.parked_reason is not None:
                self.parking.park(envelope)
                self._log("parked", envelope, reason=envelope.parked_reason)
                yield message

    def _log(self, what: str, envelope: Envelope, count: Metric | None = None, **more: str) -> None:
        metrics = {count: 1} if count else None
        self.log(what, metrics, Source=envelope.source, event_id=envelope.id, **more)
