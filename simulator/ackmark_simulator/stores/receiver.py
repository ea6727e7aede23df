"""The service that outboxes are delivered to, which can be told to answer badly."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from aiohttp import web

from ackmark_simulator.stores.sender import Request

RETRY_AFTER_SECONDS = 2
TRICKLE_SECONDS = 13
REDIRECTED = "redirected"
UNDECODABLE = 299
"""The status of an answer whose body is not in the encoding that it names."""


@dataclass(frozen=True)
class Late:
    """A 200 after this long, whose short body follows a moment later."""

    seconds: float


Answer = int | Late | Literal["drop", "trickle", "ramble"]
"""`drop` breaks the connection. `trickle` sends a status line too slowly for it ever to end, and
`ramble` a 200 whose body never ends."""


@dataclass(frozen=True, repr=False)
class Offer(Request):
    """Header names are in lower case."""

    at: float
    answer: Answer
    link: object
    """The connection's address."""
    open: int
    """How many of the consumer's requests were waiting for an answer, with this one."""
    query: str = ""
    """As it was sent."""

    @property
    def webhook_id(self) -> str:
        return self.headers.get("webhook-id", "")

    @property
    def taken(self) -> bool:
        return isinstance(self.answer, Late) or self.answer in (*range(200, 300), "ramble")


def take(consumer: str, request: Request) -> Answer:
    return 204


async def _after_a_moment(body: bytes) -> AsyncIterator[bytes]:
    yield body[:1]
    await asyncio.sleep(0.01)
    yield body[1:]


class Receiver:
    def __init__(self) -> None:
        self.answer: Callable[[str, Request], Answer] = take
        self.offers: defaultdict[str, list[Offer]] = defaultdict(list)
        """By consumer."""
        self.cut_off: dict[str, float] = {}
        """By message: after how long its sender hung up on an answer that did not end."""
        self._open: Counter[str] = Counter()
        self._links: dict[asyncio.Transport, asyncio.AbstractEventLoop] = {}

    def hang_up(self) -> None:
        """Close every connection, as a server does with idle ones."""
        while self._links:
            link, loop = self._links.popitem()
            loop.call_soon_threadsafe(link.close)

    async def outbox(self, request: web.Request) -> web.Response:
        headers = {name.lower(): value for name, value in request.headers.items()}
        consumer, body = request.match_info["consumer"], None
        with suppress(ConnectionError):
            body = await request.read()
        if body is None or (link := request.transport) is None:
            return web.Response(status=500)  # The relay was killed as it sent this.
        self._links[link] = asyncio.get_running_loop()
        answer = self.answer(consumer, Request(headers, body))
        self._open[consumer] += 1
        peer = link.get_extra_info("peername")
        query = request.raw_path.partition("?")[2]
        offer = Offer(headers, body, time.time(), answer, peer, self._open[consumer], query)
        self.offers[consumer].append(offer)
        try:
            return await self._reply(offer, link)
        finally:
            self._open[consumer] -= 1

    async def _reply(self, offer: Offer, link: asyncio.Transport) -> web.Response:
        match offer.answer:
            case int(status):
                asked = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 429 else {}
                asked |= {"Location": f"?{REDIRECTED}"} if 300 <= status < 400 else {}
                asked |= {"Content-Encoding": "br"} if status == UNDECODABLE else {}
                # An error page that quotes the request, as many do.
                quoted = offer.body if status >= 400 or status == UNDECODABLE else None
                return web.Response(status=status, headers=asked, body=quoted)
            case Late(seconds):
                await asyncio.sleep(seconds)
                return web.Response(body=_after_a_moment(b"ok"))
            case "trickle":
                await self._drip(offer, link, b"HTTP/1.1 204 No Content")
            case "ramble":
                link.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
                await self._drip(offer, link, b"." * TRICKLE_SECONDS)
        link.abort()
        return web.Response(status=500)

    async def _drip(self, offer: Offer, link: asyncio.Transport, text: bytes) -> None:
        for tenth in range(10 * TRICKLE_SECONDS):
            if link.is_closing():
                self.cut_off[offer.webhook_id] = time.time() - offer.at
                return
            if not tenth % 10:
                link.write(text[tenth // 10 :][:1])
            await asyncio.sleep(0.1)
