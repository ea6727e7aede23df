"""A consumer that is handed its batches, and whose calls to SQS are only written down."""

import itertools
import json
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from werkzeug import Request, Response

from ackmark.aws.inbox import ERROR_ATTRIBUTE
from ackmark.consumer import BUILT_IN
from ackmark.envelope import CONTROL, Envelope
from ackmark.facts import Grant
from ackmark.settings import Timings
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.invocations import Instance, Instances, instances_of, settings_in
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.history import PLANTED
from ackmark_simulator.local.faults import Fault
from ackmark_simulator.local.handler_faults import LANDED, Effect
from ackmark_simulator.local.wsgi import serving

CONSUMER = "notifications"
"""With its built-in handler, whose events share no row, so that its instances are independent."""
TRANSACTIONS = """
SELECT array_agg(event_id) FROM ackmark.receipts
WHERE (consumer, source) = (%s, %s) AND event_id = ANY (%s) GROUP BY applied_at ORDER BY applied_at
"""
SUSPECTS = """
SELECT event_id, tries FROM ackmark.suspects
WHERE (consumer, source) = (%s, %s) AND event_id = ANY (%s)
"""
SUSPECT = "INSERT INTO ackmark.suspects VALUES (%s, %s, %s, now() - interval '1 hour', %s, %s)"


class Delivery(NamedTuple):
    id: str
    receives: int = 1
    kind: str = CONTROL
    body: bytes = b"{}"

    @classmethod
    def new(cls, name: str, receives: int = 1) -> Self:
        return cls(f"{name}-{secrets.token_hex(4)}", receives)

    def record(self, handle: str) -> dict[str, Any]:
        now = datetime.now(UTC)
        fact = Grant(environment="sandbox", occurred_at=now, account="a", feature="f", until=now)
        envelope = Envelope(
            source=PLANTED,
            id=self.id,
            kind=self.kind,
            received_at=now,
            key_version="",
            body=self.body,
            facts=(fact,),
        )
        return {
            "messageId": self.id,
            "receiptHandle": handle,
            "attributes": {"ApproximateReceiveCount": str(self.receives)},
            "body": envelope.encode().decode(),
        }


class Fate(NamedTuple):
    hidden: list[int]
    """The seconds of each change to its visibility."""
    kept: bool

    @property
    def back_in(self) -> int | None:
        """None if Lambda deletes it, or leaves it to the queue's own timeout."""
        return self.hidden[-1] if self.kept and self.hidden else None


@dataclass
class _Sqs:
    hidden: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    dead: dict[str, str] = field(default_factory=dict)

    def answer(self, request: Request) -> Response:
        call = json.loads(request.get_data())
        for entry in call.get("Entries", ()):
            self.hidden[entry["ReceiptHandle"]].append(entry["VisibilityTimeout"])
        if body := call.get("MessageBody"):
            error = call["MessageAttributes"][ERROR_ATTRIBUTE]["StringValue"]
            self.dead[json.loads(body)["id"]] = error
        return Response("{}")


class HandFed:
    def __init__(self, arena: LocalArena, instances: Instances, sqs: _Sqs) -> None:
        self.dead_letters = sqs.dead
        """The error of each."""
        self._arena, self._instances, self._sqs = arena, instances, sqs
        self._invocations = itertools.count()

    @classmethod
    @contextmanager
    def start(cls, arena: LocalArena) -> Iterator[Self]:
        """It has the deployed timings, since nothing waits for them."""
        settings, sqs = settings_in(arena, CONSUMER), _Sqs()
        own = replace(settings.consumers[CONSUMER], handler=BUILT_IN[CONSUMER], forwards=None)
        settings = replace(settings, consumers={CONSUMER: own}, relay="", timings=Timings())
        with (
            serving(Request.application(sqs.answer)) as url,
            instances_of(arena, CONSUMER, settings, AWS_ENDPOINT_URL_SQS=url) as instances,
        ):
            fed = cls(arena, instances, sqs)
            try:
                yield fed
            finally:
                for table in ("suspects", "failures"):
                    fed._run(f"DELETE FROM ackmark.{table} WHERE (consumer, source) = (%s, %s)")

    def instance(self) -> Instance:
        """A new one, past its cold start."""
        self.feed(instance := self._instances.new(), [])
        return instance

    def feed(
        self, instance: Instance, batch: Sequence[Delivery], seconds: float | None = None
    ) -> dict[Delivery, Fate]:
        number = next(self._invocations)
        handles = {it: f"{number}/{it.id}" for it in batch}
        reply = instance.invoke({"Records": [it.record(handles[it]) for it in batch]}, seconds)
        kept = [it["itemIdentifier"] for it in reply["batchItemFailures"]] if reply else None
        return {
            it: Fate(self._sqs.hidden[handles[it]], kept is None or it.id in kept) for it in batch
        }

    def handler(self, effect: Effect, *batch: Delivery) -> AbstractContextManager[Fault]:
        return self._arena.faults.handler(CONSUMER, effect, *(it.id for it in batch))

    def has_struck(self, delivery: Delivery) -> bool:
        """Waits for a handler's fault to land on it."""
        return wait_for(lambda: self.logged(delivery, LANDED), 15)

    def logged(self, delivery: Delivery, message: str) -> list[dict[str, Any]]:
        lines = self._instances.function.logged(0, message)
        return [line for line in lines if line.get("event_id") == delivery.id]

    def transactions(self, batch: Sequence[Delivery]) -> list[set[Delivery]]:
        """Those that committed, in their order."""
        rows = self._run(TRANSACTIONS, [it.id for it in batch])
        return [{it for it in batch if it.id in ids} for (ids,) in rows]

    def suspects(self, batch: Sequence[Delivery]) -> dict[Delivery, int]:
        """Each with its tries alone."""
        tries = dict(self._run(SUSPECTS, [it.id for it in batch]))
        return {it: tries[it.id] for it in batch if it.id in tries}

    def suspect(self, delivery: Delivery, *, tries: int, strikes: int = 0) -> None:
        """As an earlier invocation would have left it."""
        self._run(SUSPECT, delivery.id, tries, strikes)

    def _run(self, statement: str, *more: object) -> list[Any]:
        with self._arena.connect(CONSUMER) as database:
            answer = database.execute(statement, [CONSUMER, PLANTED, *more])
            return answer.fetchall() if answer.description else []
