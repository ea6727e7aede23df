"""One run of the relay: every consumer's outbox at once, on one connection to each database."""

import asyncio
import itertools
import math
import time
from asyncio import to_thread
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
import psycopg

from ackmark.errors import DependencyError, describe
from ackmark.postgres.database import Connection, Database
from ackmark.relay.outbox import LEASE, ROUND_SECONDS, Outbox, Outgoing
from ackmark.relay.receiver import Failure, new_session, post
from ackmark.settings import WEBHOOK_CONCURRENCY, Timings
from ackmark.support.webhook_signing import sign
from ackmark.telemetry import Log

T = TypeVar("T")

STALLED_SECONDS = 1
MOST_STALLED = 112
POLL_SECONDS = 0.1
MOST_THREADS = 256
"""They start as needed. With the default few, a statement could wait for others' name lookups."""
# Lambda can end an instance without closing its connection, which would then keep its locks.
END_IF_SILENT = f"SET idle_session_timeout = '{LEASE.seconds}s'"


@dataclass(frozen=True, kw_only=True)
class Webhook:
    consumer: str
    url: str
    keys: Callable[[], list[tuple[str, bytes]]]
    concurrency: int = WEBHOOK_CONCURRENCY


def deliver(
    webhooks: Mapping[Database, Sequence[Webhook]], timings: Timings, log: Log, deadline: float
) -> bool:
    """Returns as soon as nothing is due, or time is short. False if a database failed."""
    consumers = {webhook.consumer for each in webhooks.values() for webhook in each}

    async def run() -> bool:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MOST_THREADS))
        async with new_session() as session:
            this = Run(session, timings, log, deadline - ROUND_SECONDS, consumers)
            return all(await asyncio.gather(*itertools.starmap(this.serve, webhooks.items())))

    return asyncio.run(run())


@dataclass
class Statements:
    """Those of all the consumers on one connection, in turn, and off the event loop."""

    database: Database
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, statement: Callable[..., T], *args: object) -> T:
        async with self._turn:
            try:
                return await to_thread(statement, *args)
            except psycopg.Error:
                self.database.close()  # After a failover it may lead to the read-only side.
                raise


class Run:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        timings: Timings,
        log: Log,
        last_take: float,
        consumers: set[str],
    ) -> None:
        self._session, self._timings, self._log = session, timings, log
        self._last_take = last_take
        self._busy = set(consumers)
        """While any is, the run goes on looking at every outbox."""
        self._all_idle = asyncio.Event()

    async def serve(self, database: Database, webhooks: Sequence[Webhook]) -> bool:
        try:
            connection, ask = await to_thread(_connect, database), Statements(database)
            each = (self._attend(connection, ask, webhook) for webhook in webhooks)
            for error in filter(None, await asyncio.gather(*each, return_exceptions=True)):
                raise error
            await ask(connection.execute, "RESET idle_session_timeout")
        except BaseException as error:
            database.close()  # Or its locks would tell consumers that a relay still runs.
            if not isinstance(error, DependencyError | psycopg.Error):
                raise
            for webhook in webhooks:
                self._log("relay failed", Consumer=webhook.consumer, error=describe(error))
            return False
        finally:
            self._rest(*(webhook.consumer for webhook in webhooks))
        return True

    async def _attend(self, connection: Connection, ask: Statements, webhook: Webhook) -> None:
        outbox = Outbox(webhook.consumer, connection, self._timings, self._log)
        try:
            while time.monotonic() < self._last_take:
                if await ask(outbox.hold):
                    await self._drain(outbox, ask, webhook)
                    if await ask(outbox.release):
                        continue
                if await self._is_over(webhook.consumer):
                    return
        finally:
            self._rest(webhook.consumer)

    async def _drain(self, outbox: Outbox, ask: Statements, webhook: Webhook) -> None:
        """Each request's place is filled again as soon as it ends."""
        sending: dict[asyncio.Task[Failure | None], tuple[Outgoing, float]] = {}
        results: dict[Outgoing, Failure | None] = {}
        most = webhook.concurrency + min(7 * webhook.concurrency, MOST_STALLED)
        answered_quickly = -math.inf
        for turn in itertools.count():
            now = time.monotonic()
            # A few stalled requests give up their places. A receiver that is slow for all gets no
            # more of them.
            stalled_before = now - STALLED_SECONDS if now - answered_quickly < 1 else 0
            busy = sum(began > stalled_before for _, began in sending.values())
            free = min(webhook.concurrency - busy, most - len(sending))
            if free > 0 and now < self._last_take:
                taken = await ask(outbox.take, free, (free + turn % 2) // 2)
                sending |= {task: (it, now) for task, it in self._start(webhook, taken)}
            if results:  # Only now, so that the new requests need not wait for it.
                await ask(outbox.record, results)
                results = {}
            if not sending:
                if now >= self._last_take or await self._is_over(webhook.consumer):
                    return
                continue
            self._busy.add(webhook.consumer)
            self._all_idle.clear()
            ended, _ = await asyncio.wait(
                sending, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if any(time.monotonic() - sending[each][1] < STALLED_SECONDS for each in ended):
                answered_quickly = time.monotonic()
            results = {sending.pop(each)[0]: each.result() for each in ended}

    def _start(
        self, webhook: Webhook, messages: Sequence[Outgoing]
    ) -> list[tuple[asyncio.Task[Failure | None], Outgoing]]:
        if not messages:
            return []
        keys = asyncio.create_task(to_thread(webhook.keys))

        async def send(message: Outgoing) -> Failure | None:
            try:
                active, body = [key for _, key in await keys], message.body()
            except DependencyError as error:
                return Failure(describe(error))
            headers = sign(active, message.webhook_id, time.time(), body)
            return await post(self._session, webhook.url, body, headers)

        return [(asyncio.create_task(send(message)), message) for message in messages]

    def _rest(self, *consumers: str) -> None:
        self._busy.difference_update(consumers)
        if not self._busy:
            self._all_idle.set()

    async def _is_over(self, idle: str) -> bool:
        """If another consumer still has work, it first waits for the next look."""
        self._rest(idle)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_idle.wait(), POLL_SECONDS)
        return not self._busy


def _connect(database: Database) -> Connection:
    connection = database.connection()
    try:
        connection.execute(END_IF_SILENT)
    except psycopg.OperationalError:  # It died while Lambda had us frozen.
        database.close()
        (connection := database.connection()).execute(END_IF_SILENT)
    return connection
