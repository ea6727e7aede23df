"""A TCP proxy that slows, freezes or cuts Postgres, and can strike at a chosen COMMIT."""

import queue
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from ackmark_simulator.local.processes import LOOPBACK

_APPLICATION_NAME = re.compile(rb"\0application_name\0([^\0]*)\0")
_IDLE = b"Z\0\0\0\5I"
_READ_ONLY_ERROR = b"\0C25006\0"
_DEMOTION = b"SET default_transaction_read_only = on\0"


@dataclass(frozen=True, eq=False)
class CommitTrap:
    """Cuts a client's connection at its first COMMIT after it sent `marker`."""

    client: str
    marker: bytes
    commits: bool
    """Whether the server gets the COMMIT. The client never gets a reply."""
    strike: Callable[[], object]
    sprung: threading.Event = field(default_factory=threading.Event)


class PostgresProxy:
    def __init__(self, host: str, port: int, listen: int = 0) -> None:
        self.upstream = host, port
        self.delay = 0.0
        """Seconds added to each round trip."""
        self.refusing = False
        self.thawed = threading.Event()
        self.thawed.set()
        self.traps: set[CommitTrap] = set()
        self.counts: Counter[str] = Counter()
        """How often each fault met real traffic: `slowed`, `frozen`, `refused`, `read-only`."""
        self.requests: Counter[str] = Counter()
        """How often each client has sent something."""
        self.stubborn: set[str] = set()
        """The clients that wrote again on a connection that had said it was read-only."""
        self.links: set[_Link] = set()
        self._listener = socket.create_server((LOOPBACK, listen))
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.thawed.set()

    def arm(self, trap: CommitTrap, armed: bool = True) -> None:
        (self.traps.add if armed else self.traps.discard)(trap)

    def cut(self) -> None:
        for link in list(self.links):
            link.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        try:
            if self.refusing:
                raise ConnectionRefusedError
            server = socket.create_connection(self.upstream)
        except OSError:
            self.counts["refused"] += 1
            client.close()
            return
        with client, server:
            _Link(self, client, server).run()


class _Link:
    def __init__(self, proxy: PostgresProxy, client: socket.socket, server: socket.socket) -> None:
        self._proxy, self._client, self._server = proxy, client, server
        self._replies: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        self.to_demote = False
        self._name = ""
        self._idle = self._refused_a_write = False
        self._swallow = False
        self._swallowed = threading.Event()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        self._proxy.links.add(self)
        pumps = [threading.Thread(target=t, daemon=True) for t in (self._read, self._deliver)]
        for pump in pumps:
            pump.start()
        with suppress(OSError):
            self._forward()
        self.close()
        for pump in pumps:
            pump.join()
        self._proxy.links.discard(self)

    def close(self) -> None:
        for end in (self._client, self._server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _forward(self) -> None:
        proxy, tail = self._proxy, b""
        armed: CommitTrap | None = None
        while data := self._client.recv(1 << 16):
            if not self._name and (found := _APPLICATION_NAME.search(data)):
                self._name = found[1].decode()
            proxy.requests[self._name] += 1
            if self.to_demote and self._idle:
                self._demote()
            self._idle = False
            if not proxy.thawed.is_set():
                proxy.counts["frozen"] += 1
                proxy.thawed.wait()
            recent, tail = tail + data, data[-255:]
            armed = armed or next(
                (t for t in list(proxy.traps) if t.client == self._name and t.marker in recent),
                None,
            )
            if armed and b"COMMIT\0" in data:
                if armed in proxy.traps:
                    return self._spring(armed, data)
                armed = None
            self._server.sendall(data)
        return None

    def _demote(self) -> None:
        self.to_demote, self._swallow = False, True
        self._server.sendall(b"Q" + (len(_DEMOTION) + 4).to_bytes(4) + _DEMOTION)
        self._swallowed.wait(10)
        self._swallowed.clear()
        self._swallow = False

    def _spring(self, trap: CommitTrap, commit: bytes) -> None:
        self._proxy.arm(trap, False)
        if trap.commits:
            self._swallow = True
            self._server.sendall(commit)
            self._swallowed.wait(10)
        trap.strike()
        trap.sprung.set()

    def _read(self) -> None:
        with suppress(OSError):
            while data := self._server.recv(1 << 16):
                if self._swallow:
                    self._swallowed.set()
                    continue
                self._idle = data.endswith(_IDLE)
                if _READ_ONLY_ERROR in data:
                    self._proxy.counts["read-only"] += 1
                    if self._refused_a_write:
                        self._proxy.stubborn.add(self._name)
                    self._refused_a_write = True
                if delay := self._proxy.delay:
                    self._proxy.counts["slowed"] += 1
                self._replies.put((time.monotonic() + delay, data))
        self._replies.put((0, b""))

    def _deliver(self) -> None:
        with suppress(OSError):
            while (reply := self._replies.get())[1]:
                while self._proxy.delay and (left := reply[0] - time.monotonic()) > 0:
                    time.sleep(min(left, 0.05))
                self._client.sendall(reply[1])
        self.close()
