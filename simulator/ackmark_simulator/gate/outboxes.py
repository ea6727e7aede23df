"""A consumer's outbox, beside what the receiver has been offered from it."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from ackmark.consumer import BUILT_IN
from ackmark.telemetry import Metric
from ackmark_simulator.gate.arena import Broken, wait_for
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.history import PLANTED
from ackmark_simulator.stores import Request
from ackmark_simulator.stores.receiver import Answer, Offer, take
from ackmark_stacks.config import parse_config

PATIENCE_SECONDS = 20
WAITING = "delivered_at IS NULL AND failed_at IS NULL"
EMIT = """
INSERT INTO ackmark.outbox (consumer, source, event_id, type, data)
SELECT %s, %s, n::text, 'gate.message', json_build_object('n', n) FROM generate_series(1, %s) n
RETURNING webhook_id
"""


@dataclass(frozen=True)
class Outbox:
    arena: LocalArena
    consumer: str

    @classmethod
    def relayed(cls, arena: LocalArena) -> list[Self]:
        """That of each consumer with a webhook URL."""
        consumers = arena.stack.outputs.consumers
        return [cls(arena, name) for name, consumer in consumers.items() if consumer.webhook_url]

    def fill(self, count: int) -> list[str]:
        """Have it gain this many messages. Returns their IDs."""
        arena, before = self.arena, self._ids("true")
        consumers = parse_config(arena.local.config).consumers
        if consumers[self.consumer].handler == BUILT_IN["notifications"]:
            arena.courier.send([arena.event_for(self.consumer) for _ in range(count)])
            self.wait(lambda: len(self._ids("true") - before) >= count)
        else:
            # A handler of the user's need not emit anything. Any commit wakes the relay.
            self.insert(count)
            event = arena.event_for(self.consumer)
            with arena.faults.handler(self.consumer, "ignore", event.id):
                arena.courier.send([event])
                self.wait(lambda: not arena.lacking(self.consumer, [event]))
        new = sorted(self._ids("true") - before)
        if len(new) != count:
            raise Broken(f"Outbox messages for {count} events", count, len(new))
        return new

    def insert(self, count: int) -> list[str]:
        """All at once, and with no event. Returns their IDs."""
        return [id for (id,) in self._run(EMIT, PLANTED, count)]

    @contextmanager
    def answering(
        self, scripts: Sequence[Sequence[Answer]], first: Callable[[], object] = lambda: None
    ) -> Iterator[list[str]]:
        """A new message for each script, whose last answer repeats. Yields the IDs, in order.

        `first` is called while a message's first request waits for its answer.
        """
        receiver = self.arena.local.stores.receiver
        old, turns = self._ids("true"), dict[str, int]()

        def answer(consumer: str, request: Request) -> Answer:
            id = request.headers.get("webhook-id", "")
            full = len(turns) == len(scripts) and id not in turns
            if consumer != self.consumer or id in old or full:
                return take(consumer, request)
            turn = turns[id] = turns.get(id, -1) + 1
            if not turn:
                first()
            script = scripts[list(turns).index(id)]
            return script[min(turn, len(script) - 1)]

        receiver.answer = answer
        try:
            self.fill(len(scripts))
            if not self.wait(lambda: len(turns) == len(scripts)):
                raise Broken("Outbox messages offered to the receiver", len(scripts), len(turns))
            yield list(turns)
        finally:
            receiver.answer = take

    @contextmanager
    def receiving(self, answer: Callable[[int], Answer]) -> Iterator[None]:
        """The receiver answers each request by its number."""
        receiver, numbers = self.arena.local.stores.receiver, itertools.count()
        receiver.answer = lambda name, _: answer(next(numbers)) if name == self.consumer else 204
        try:
            yield
        finally:
            receiver.answer = take

    @contextmanager
    def answering_all(self, answer: Callable[[int], Answer]) -> Iterator[Callable[[], list[Offer]]]:
        """The same, until every message is delivered. Yields a function for the requests so far."""
        offers = self.arena.local.stores.receiver.offers[self.consumer]
        earlier = len(offers)
        with self.receiving(answer):
            yield lambda: offers[earlier:]
            self.wait(lambda: not self._ids(WAITING))

    def wait(self, condition: Callable[[], object]) -> bool:
        return wait_for(condition, PATIENCE_SECONDS, poll=0.15)

    def hurry(self) -> None:
        """Let five minutes pass for the messages that wait, which outlasts a dead relay's lease."""
        self._run(
            "UPDATE ackmark.outbox SET next_attempt_at = now() WHERE consumer = %s"
            f" AND {WAITING} AND next_attempt_at < now() + interval '5 minutes' RETURNING id"
        )

    def drain(self) -> None:
        def none_waits() -> bool:
            self.hurry()
            return not self._ids(WAITING)

        self.wait(none_waits)

    def change(self, assignments: str, id: str) -> None:
        self._run(
            f"UPDATE ackmark.outbox SET {assignments}"
            " WHERE consumer = %s AND webhook_id = %s RETURNING id",
            id,
        )

    def messages(self) -> dict[str, tuple[str, Any]]:
        """The type and data of each, by ID."""
        rows = self._run("SELECT webhook_id, type, data FROM ackmark.outbox WHERE consumer = %s")
        return {id: (type, data) for id, type, data in rows}

    def given_up(self) -> set[str]:
        return self._ids("failed_at IS NOT NULL")

    def said_overdue(self) -> float:
        """By the monitor's latest run."""
        points = self.arena.metric(Metric.OUTBOX_OVERDUE, time.time() - 5, Consumer=self.consumer)
        return points[-1][1] if points else 0

    def finished(self) -> set[str]:
        """Those that the relay will not send again."""
        return self._ids(f"NOT ({WAITING})")

    def unrecorded(self) -> set[str]:
        """Those that it does not call delivered."""
        return self._ids("delivered_at IS NULL")

    def retried(self) -> set[str]:
        return self._ids("attempts > 1")

    def has_failed(self, id: str) -> bool:
        return id in self._ids("last_error IS NOT NULL")

    def offers(self) -> dict[str, list[Offer]]:
        offers = defaultdict(list)
        for offer in list(self.arena.local.stores.receiver.offers[self.consumer]):
            offers[offer.webhook_id].append(offer)
        return dict(offers)

    def taken(self) -> set[str]:
        return {id for id, offers in self.offers().items() if any(o.taken for o in offers)}

    def _ids(self, condition: str) -> set[str]:
        query = f"SELECT webhook_id FROM ackmark.outbox WHERE consumer = %s AND {condition}"
        return {id for (id,) in self._run(query)}

    def _run(self, statement: str, *more: object) -> list[tuple[Any, ...]]:
        with self.arena.connect(self.consumer) as connection:
            return connection.execute(statement, [self.consumer, *more]).fetchall()
