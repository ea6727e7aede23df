"""A declared function as local processes, which are started again if they die, as Lambda would."""

import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from ackmark.errors import ConfigError
from ackmark_simulator.local.hosting import Hosting
from ackmark_simulator.local.processes import LOOPBACK, Child, StartFailed, free_port

RESTART_PAUSE_SECONDS = 0.5
MOST_INSTANCES = 8
"""Of a function that is invoked. Further calls wait their turn."""
OUT_OF_ORDER_SECONDS = 60
"""How late a line may be written to a log, as by an instance that was frozen."""
KILLED = b'{"errorType": "Sandbox.Killed"}'
"""The error of an invocation that was cut short on purpose."""
_TIMED_OUT = b'{"errorType": "Sandbox.Timedout"}'
_EXITED = b'{"errorType": "Runtime.ExitError"}'
_BOOTSTRAP = (sys.executable, "-I", "-S", "-u", str(Path(__file__).with_name("bootstrap.py")))
_line = msgspec.json.Decoder(dict[str, Any]).decode


class Function:
    def __init__(self, name: str, hosting: Hosting, env: Mapping[str, str], log: Path) -> None:
        self.name = name
        self.hosting = hosting
        self.env = env
        self.log = log
        self.children: list[Child] = []
        """Its hosts, which fork its instances: one each, or as many as are invoked at once."""
        self.instances = 0
        self._lock = threading.RLock()
        self._next_start = 0.0
        self._ready: set[Child] = set()
        self._port = 0
        self._turns = threading.Semaphore(MOST_INSTANCES)
        self._idle: list[socket.socket] = []
        self._kills = 0
        self._held = False

    def scale(self, instances: int) -> None:
        """Those that are too many finish their batch first."""
        with self._lock:
            self.instances = instances
            self.children, surplus = self.children[:instances], self.children[instances:]
            self._next_start = 0
            self.revive()
        for child in surplus:
            child.stop(signal.SIGTERM, grace=self.hosting.timeout)

    def hold(self) -> None:
        """Run nothing until `release`. What has begun finishes first, and invocations wait."""
        if self._held:
            return
        for _ in range(MOST_INSTANCES):
            self._turns.acquire()
        with self._lock:
            self._held = True
            self.children, ending = [], self.children
        self._drop_idle()
        for child in ending:
            child.stop(signal.SIGTERM, grace=self.hosting.timeout)

    def release(self) -> None:
        if self._held:
            self._held = False
            self.scale(self.instances)
            self._turns.release(MOST_INSTANCES)

    def restart(self, env: Mapping[str, str]) -> None:
        self.hold()
        self.env = env
        self.release()
        self.wait_until_ready()

    def revive(self) -> None:
        with self._lock:
            for child in [child for child in self.children if not child.alive]:
                child.stop()
                self.children.remove(child)
            self._ready.intersection_update(self.children)
            if self._held:
                return
            if len(self.children) < self.instances and time.monotonic() >= self._next_start:
                self._next_start = time.monotonic() + RESTART_PAUSE_SECONDS
                self._port = free_port()
                command = [*_BOOTSTRAP, msgspec.json.encode(self.hosting).decode(), str(self._port)]
                while len(self.children) < self.instances:
                    self.children.append(Child(command, self.log, self.env))

    def wait_until_ready(self) -> None:
        for child in set(self.children) - self._ready:
            child.wait_for_line(b'"started_pid":%d}' % child.pid)
            self._ready.add(child)

    def logged(self, since: float, *messages: str) -> list[dict[str, Any]]:
        """Ackmark's own lines that say one of these."""
        found = []
        for text in reversed(self.log.read_bytes().split(b"\n")):
            with suppress(msgspec.DecodeError, UnicodeError):  # A handler's own output.
                if text.startswith(b'{"time":') and "component" in (line := _line(text)):
                    if line["time"] < since - OUT_OF_ORDER_SECONDS:
                        break
                    if line["time"] >= since and line.get("message") in messages:
                        found.append(line)
        return found[::-1]

    def processes(self) -> list[psutil.Process]:
        """Its hosts and the instances that they forked."""
        found = []
        for child in list(self.children):
            with suppress(psutil.NoSuchProcess):
                host = psutil.Process(child.pid)
                for process in (host, *host.children()):
                    with suppress(psutil.NoSuchProcess):
                        found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def kill(self) -> int:
        """Its instances, with SIGKILL. Returns how many there were."""
        with self._lock:
            self._kills += 1
            hosts = {child.pid for child in self.children}
            instances = [process for process in self.processes() if process.pid not in hosts]
            for instance in instances:
                with suppress(psutil.NoSuchProcess):
                    instance.kill()
            self._drop_idle()
        return len(instances)

    def close(self) -> None:
        with self._lock:
            self.instances = 0
            self._kills += 1
            for child in self.children:
                child.stop()
            self.children = []
            self._drop_idle()

    def invoke(self, payload: bytes) -> tuple[bool, bytes]:
        """Whether the handler returned, and its reply or its error."""
        line = msgspec.json.format(payload or b"{}", indent=-1) + b"\n"
        with self._turns:
            kills, began, answer = self._kills, time.monotonic(), b""
            with suppress(OSError, StartFailed), ExitStack() as unless_answered:
                instance = unless_answered.enter_context(self._instance())
                began = time.monotonic()
                instance.sendall(line)
                with instance.makefile("rb") as answers:
                    answer = answers.readline()
                if answer.endswith(b"\n"):
                    with self._lock:
                        # One that was killed just after it answered may not look dead yet.
                        if self._kills == kills:
                            unless_answered.pop_all()
                            self._idle.append(instance)
                    return answer.startswith(b"+"), answer[1:-1]
        if self._kills != kills:
            return False, KILLED
        return False, _TIMED_OUT if time.monotonic() - began >= self.hosting.timeout else _EXITED

    @contextmanager
    def started(self) -> Iterator[None]:
        try:
            self.scale(1)
            self.wait_until_ready()
            yield
        finally:
            self.close()

    def invoke_once(self, payload: bytes) -> None:
        with self.started():
            returned, reply = self.invoke(payload)
        if not returned:
            error = msgspec.json.decode(reply)
            kind = ConfigError if error["errorType"] == "ConfigError" else StartFailed
            problem = error.get("errorMessage") or error["errorType"]
            if "No module named" in problem:
                problem += "; a function can import only what is in ackmark:bundle"
            raise kind(f"{self.name}: {problem}")

    def _instance(self) -> socket.socket:
        """The one that was used last, as Lambda prefers, or else a new one."""
        with self._lock:
            while self._idle:
                instance = self._idle.pop()
                closed = select.poll()
                closed.register(instance, select.POLLIN)
                if not closed.poll(0):
                    return instance
                instance.close()
        return self.new_instance()

    def new_instance(self) -> socket.socket:
        """It lives until this connection is closed."""
        self.scale(1)
        self.wait_until_ready()
        # The host ends an overrun itself. This limit is for a host that is frozen.
        instance = socket.create_connection((LOOPBACK, self._port), 2 * self.hosting.timeout)
        instance.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return instance

    def _drop_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()
