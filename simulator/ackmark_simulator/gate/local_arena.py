"""The local stack as an arena, where faults can be injected and every database read."""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import psycopg

from ackmark.aws.clients import batches
from ackmark.aws.inbox import ERROR_ATTRIBUTE
from ackmark.consumer import BUILT_IN, Handler, load_consumer
from ackmark.envelope import Envelope
from ackmark.errors import AckmarkError, ConfigError, describe
from ackmark.event import Event
from ackmark.oncall.operation import Operation
from ackmark.telemetry import NAMESPACE, Metric
from ackmark_simulator.courier import Courier, Patience
from ackmark_simulator.gate import config as gate_config
from ackmark_simulator.gate.arena import POLL_SECONDS, Arena, wait_for
from ackmark_simulator.gate.inspector import Inspector
from ackmark_simulator.gate.payloads import Payload, payloads_of
from ackmark_simulator.gate.results import Points
from ackmark_simulator.history import PLANTED, Found, Identity
from ackmark_simulator.lifecycles import Plan, audit
from ackmark_simulator.local.declaration import local_variables
from ackmark_simulator.local.emulator.control import AwsFault, Effect, QueueSample
from ackmark_simulator.local.faults import Fault, Faults
from ackmark_simulator.local.functions import MOST_INSTANCES
from ackmark_simulator.local.metrics import Series
from ackmark_simulator.local.processes import scratch_folder
from ackmark_simulator.local.provision import QUEUE
from ackmark_simulator.local.stack import Alteration, LocalStack
from ackmark_simulator.stores import Notification, senders_for
from ackmark_simulator.stores.payments.sender import PaymentsSender
from ackmark_simulator.stores.trust import KEY_VERSION
from ackmark_stacks.config import parse_config
from ackmark_stacks.project import Project

STUCK_SECONDS = 20
"""How long a backlog may fail to shrink before it counts as stuck."""
WHILE_STARTING = Patience(timeout=15, attempts=3)

RECEIPTS = "SELECT source, event_id, outcome FROM ackmark.receipts WHERE consumer = %s"
FAILURES = """
SELECT source, event_id, error FROM ackmark.failures
LEFT JOIN ackmark.receipts USING (consumer, source, event_id)
WHERE consumer = %s AND outcome IS NULL
"""
END_SESSIONS = """
SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
WHERE application_name = %s AND datname = current_database()
"""


def queue_name(url: str) -> str:
    return url.rpartition("/")[2]


class LocalArena(Arena):
    def __init__(
        self, local: LocalStack, courier: Courier, payloads: Sequence[Payload] = ()
    ) -> None:
        apart = gate_config.UNPROCESSED, gate_config.WITHOUT_FACTS
        senders = {name: it for name, it in courier.senders.items() if name not in apart}
        super().__init__(local.stack, courier, senders, local.outputs_file)
        self.local = local
        self.faults = Faults(local)
        self.fault_log = self.faults.log
        self.open_senders = partial(senders_for, local.outputs, 0)
        self.key_versions = dict.fromkeys(self.senders, KEY_VERSION)
        self.consumers = list(local.outputs.consumers)
        self.loaded = {
            name: load_consumer(name, consumer.handler, consumer.forwards)
            for name, consumer in parse_config(local.config).consumers.items()
        }
        self._samples: dict[str, dict[Handler, Notification]] = {name: {} for name in self.loaded}
        self.aliases: dict[Identity, Identity] = {}
        """Receipts and effects under a key count for its value, since both name one event."""
        self._payloads = payloads
        self._own: dict[str, dict[Handler, list[Payload]]] = {name: {} for name in self.loaded}

    @classmethod
    @contextmanager
    def start(
        cls,
        project: Project,
        logs: Path,
        seed: int,
        alteration: Alteration | None = None,
        patience: Patience | None = None,
        unhurried: bool = False,
    ) -> Iterator[Self]:
        if str(project.folder) not in sys.path:
            sys.path.append(str(project.folder))
        os.environ.update(local_variables(project.config))  # The handlers are imported here too.
        config = gate_config.under_test(project)
        scale = replace(gate_config.timescale(config), unhurried=unhurried)
        with (
            # Apart from the logs, which CI uploads: the state holds keys and the database's URL.
            scratch_folder() as state,
            LocalStack(
                config,
                state,
                logs=logs,
                code=project.folder,
                scale=scale,
                alteration=alteration,
            ) as local,
            Courier(senders_for(local.outputs, seed), patience) as courier,
        ):
            yield cls(local, courier, payloads_of(project))

    @cached_property
    def inspector(self) -> Inspector:
        """It starts on first use, so that a long run of chaos keeps no copies for it."""
        return Inspector(self.local, self.courier)

    def warm_up(self) -> list[str]:
        """Send one event of each type and each payload, and learn which handlers they reach.

        Returns what went wrong, with no fault in force.
        """
        events = [sender.event(type) for sender in self.senders.values() for type in sender.types]
        own = {payload.event(self.senders): payload for payload in self._payloads}
        statuses = self.courier.send(events, patience=WHILE_STARTING)
        answers = self.courier.send(own)
        stuck = self.drain()
        routed = {envelope.identity: envelope for envelope in self.archived(since=0)}
        for sent in events:
            for name, handler in self._reached_by(routed.get((sent.source, sent.id))):
                self._samples[name].setdefault(handler, sent)
        for (sent, payload), answer in zip(own.items(), answers, strict=True):
            envelope = routed.get((sent.source, sent.id))
            if answer in range(400, 429):
                raise payload.unusable(f"is refused with {answer} by the source {sent.source}")
            if envelope and envelope.parked_reason:
                raise payload.unusable(f"is parked, not delivered: {envelope.parked_reason}")
            for name, handler in self._reached_by(envelope):
                self._own[name].setdefault(handler, []).append(payload)
        unaccepted = (
            f"{event.source} answers {status or 'nothing'} to a genuine event"
            for event, status in zip(events, statuses, strict=True)
            if status != 200
        )
        return [*dict.fromkeys(unaccepted), *[f"{stuck} messages stay in the queues"] * bool(stuck)]

    def _reached_by(self, envelope: Envelope | None) -> Iterator[tuple[str, Handler]]:
        if envelope and envelope.parked_reason is None:
            for name, consumer in self.loaded.items():
                for handler in consumer.handlers_for(Event.of(envelope)):
                    yield name, handler

    def untested_handlers(self, consumer: str) -> list[str]:
        handlers = dict.fromkeys(route.handler for route in self.loaded[consumer].routes)
        reached = self._samples[consumer].keys() | self._own[consumer].keys()
        return [getattr(h, "__name__", "?") for h in handlers if h not in reached]

    def samples(self) -> list[Notification]:
        """New events that reach every handler that can be reached, with each of the payloads."""
        return self._new(
            (s for each in self._samples.values() for s in each.values()), self._payloads
        )

    def events_for(self, consumer: str) -> list[Notification]:
        """The same, for the handlers of one consumer."""
        own = chain.from_iterable(self._own[consumer].values())
        return self._new(self._samples[consumer].values(), own) or self.events(1)

    def _new(self, likes: Iterable[Notification], own: Iterable[Payload]) -> list[Notification]:
        simulated = [self.senders[like.source].event(like.type) for like in dict.fromkeys(likes)]
        return simulated + [payload.event(self.senders) for payload in dict.fromkeys(own)]

    def event_for(self, consumer: str) -> Notification:
        return self.events_for(consumer)[0]

    def failing(
        self,
        function: str,
        operation: str,
        effect: Effect = "refuse",
        *,
        resource: str = "*",
        seconds: float = 0,
    ) -> AbstractContextManager[Fault]:
        """AWS fails these calls of one function."""
        caller = self.local.function(function).name
        return self.faults.aws(
            AwsFault(
                effect=effect,
                operation=operation,
                caller=caller,
                resource=resource,
                seconds=seconds,
            )
        )

    def everyday_load(self, rate: float) -> AbstractContextManager[object]:
        """It waits while many requests are open, whose retries could swamp the few instances."""
        return self.courier.stream(
            rate, self.traffic(), lambda: self.courier.open_requests > 3 * MOST_INSTANCES
        )

    def send_as_one_batch(self, reader: str, events: Sequence[Notification]) -> None:
        """To the router or a consumer, but for the first, which goes to the poll that is open."""
        outputs = self.local.outputs
        url = (
            outputs.intake_queue_url if reader == "router" else outputs.consumers[reader].queue_url
        )
        before = self.queue(url).sent
        with self.faults.frozen(reader):
            self.courier.send(events[:1])
            wait_for(lambda: self.queue(url).sent > before, 10)
            self.courier.send(events[1:])
            wait_for(lambda: self.queue(url).sent >= before + len(events), 10)

    def operator_answers(self, question: Operation[Any]) -> bool:
        try:
            self.stack.ask(question)
        except AckmarkError:
            return False
        return True

    def enqueue(self, consumer: str, bodies: Sequence[bytes]) -> None:
        """Straight into its queue, in as few calls as they fit."""
        for batch in batches(bodies, len):
            self.stack.client("sqs").send_message_batch(
                QueueUrl=self.local.outputs.consumers[consumer].queue_url,
                Entries=[{"Id": str(n), "MessageBody": it.decode()} for n, it in enumerate(batch)],
            )

    @contextmanager
    def hidden_as_declared(self, *consumers: str) -> Iterator[None]:
        """Their queues hide a message for minutes, so only a lease or a back-off brings it back."""
        queues = {queue.inputs["name"]: queue.inputs for queue in self.local.graph.of_type(QUEUE)}

        def hide(scale: Callable[[float], int]) -> None:
            for url in (self.local.outputs.consumers[name].queue_url for name in consumers):
                seconds = scale(queues[queue_name(url)]["visibilityTimeoutSeconds"])
                self.stack.client("sqs").set_queue_attributes(
                    QueueUrl=url, Attributes={"VisibilityTimeout": str(seconds)}
                )

        hide(int)
        try:
            yield
        finally:
            hide(self.local.scale.visibility)

    def connect(self, consumer: str) -> psycopg.Connection[tuple[object, ...]]:
        return psycopg.connect(self.local.database_urls[consumer], autocommit=True)

    def end_sessions(self, function: str, consumer: str) -> None:
        """Those of a function in this consumer's database, as while Lambda has it frozen."""
        with self.connect(consumer) as database:
            database.execute(END_SESSIONS, [f"ackmark {function}"])

    def found(self) -> dict[str, Found]:
        return {name: self.found_in(name) for name in self.consumers}

    def found_in(self, consumer: str) -> Found:
        def named(rows: Iterable[tuple[Any, ...]]) -> list[tuple[str, str, Any]]:
            return [(*self.aliases.get((s, e), (s, e)), n) for s, e, n in rows if s != PLANTED]

        with psycopg.connect(self.local.database_urls[consumer]) as connection:
            # One snapshot, or a commit between the two queries would look like a fault.
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.read_only = True
            receipts = named(connection.execute(RECEIPTS, [consumer]))
            if not (query := self.loaded[consumer].effects):
                return Found(receipts=receipts, effects=None)
            try:
                effects = named((str(s), str(e), int(n)) for s, e, n in connection.execute(query))
            except (psycopg.ProgrammingError, TypeError, ValueError) as error:
                raise ConfigError(
                    f"the effects query of {consumer} must return rows of source, event ID and"
                    f" count: {describe(error)}"
                ) from None
        return Found(receipts=receipts, effects=effects)

    def payments_sender(self) -> PaymentsSender:
        """One whose events move money."""
        senders = self.senders.values()
        return next(it for it in senders if isinstance(it, PaymentsSender) and it.repertoire)

    def differences(self, lives: Plan) -> list[str]:
        """From the simulator's books, for whichever of the two is still the built-in consumer."""
        consumers = parse_config(self.local.config).consumers
        found: list[str] = []
        for name, compare in [("subscriptions", audit.access), ("accounting", audit.money)]:
            if consumers[name].handler == BUILT_IN[name]:
                with self.connect(name) as connection:
                    found += compare(lives.customers, lives.books, connection)
        return found

    def handler_errors(self) -> Iterator[str]:
        """Those of events that still have no receipt."""
        for name in self.consumers:
            with self.connect(name) as connection:
                for source, event_id, error in connection.execute(FAILURES, [name]):
                    yield f"{name} failed on {source}/{event_id}: {error}"

    def lacking(self, consumer: str, events: Collection[Notification]) -> set[str]:
        """The IDs of those that have no receipt."""
        outcomes = self.found_in(consumer).outcomes()
        return {event.id for event in events if (event.source, event.id) not in outcomes}

    def queue(self, url: str) -> QueueSample:
        return self.local.emulator.queues()[queue_name(url)]

    def working_queues(self) -> dict[str, str]:
        outputs = self.local.outputs
        urls = {"intake": outputs.intake_queue_url}
        urls |= {name: consumer.queue_url for name, consumer in outputs.consumers.items()}
        return {label: queue_name(url) for label, url in urls.items()}

    def dead_letters(self) -> dict[str, int]:
        queues = self.local.emulator.queues()
        return {name: q.depth for name, q in queues.items() if name.endswith("-dlq") and q.depth}

    def letters(self, dlq_url: str) -> list[tuple[str, str]]:
        """The body and the error of its first ten."""
        reply = self.stack.client("sqs").receive_message(
            QueueUrl=dlq_url,
            MaxNumberOfMessages=10,
            VisibilityTimeout=0,
            MessageAttributeNames=["All"],
        )
        found = []
        for letter in reply.get("Messages", []):
            attributes = letter.get("MessageAttributes", {})
            self.inspector.show("a dead letter's error", repr(attributes).encode())
            found.append(
                (letter["Body"], attributes.get(ERROR_ATTRIBUTE, {}).get("StringValue", ""))
            )
        return found

    def drain(self) -> int:
        self.courier.wait_for_stragglers()
        names = self.working_queues().values()
        shallowest, since, empty = None, time.monotonic(), 0
        # Twice, since the queues are not all counted at one instant.
        while empty < 2:
            self.local.raise_if_blind()
            queues = self.local.emulator.queues()
            intake, *others = (queues[name].depth for name in names)
            depth = intake * (len(others) + 1) + sum(others)
            empty = 0 if depth else empty + 1
            if shallowest is None or depth < shallowest:
                shallowest, since = depth, time.monotonic()
            elif time.monotonic() - since > STUCK_SECONDS:
                return intake + sum(others)
            time.sleep(POLL_SECONDS)
        return 0

    def logged(self, function: str, since: float, *messages: str) -> list[dict[str, Any]]:
        return self.local.function(function).logged(since, *messages)

    def metric(self, metric: Metric, since: float, **dimensions: str) -> Points:
        series = Series.of(
            NAMESPACE, metric.value.name, {"Stack": self.local.outputs.stack} | dimensions
        )
        return self.local.watcher.metrics.between(series, since, time.time())

    def total(self, metric: Metric, since: float, **dimensions: str) -> int:
        self.local.watcher.tick()
        return round(sum(value for _, value in self.metric(metric, since, **dimensions)))

    def backlog(self, queue: str, since: float) -> Points:
        visible, hidden = (
            self.local.watcher.metrics.between(
                Series.of("AWS/SQS", f"ApproximateNumberOfMessages{which}", {"QueueName": queue}),
                since,
                time.time(),
            )
            for which in ("Visible", "NotVisible")
        )
        return [(at, a + b) for (at, a), (_, b) in zip(visible, hidden, strict=False)]

    def notices(self, state: str, since: float) -> dict[str, float]:
        """When the alert topic first told of each alarm, named without the stack's prefix."""
        prefix = f"{self.local.outputs.stack}-"
        told = [n for n in self.local.watcher.notices if n.state == state and n.at >= since]
        return {notice.alarm.removeprefix(prefix): notice.at for notice in reversed(told)}

    def has_paged(self, alarm: str, since: float) -> bool:
        """Since then, or earlier and with no word yet that it has cleared."""
        name = f"{self.local.outputs.stack}-{alarm}"
        states = [notice.state for notice in self.local.watcher.notices if notice.alarm == name]
        return alarm in self.notices("ALARM", since) or states[-1:] == ["ALARM"]

    def firing(self) -> set[str]:
        prefix = f"{self.local.outputs.stack}-"
        states = self.local.emulator.alarm_states().items()
        return {name.removeprefix(prefix) for name, state in states if state == "ALARM"}
