"""Further instances of a deployed function, which the gate invokes itself, as Lambda would.

So it chooses each batch, how often its messages were received, and how much time is left.
"""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from ackmark.settings import VARIABLE, Settings
from ackmark_simulator.gate.arena import Broken
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.local.functions import Function
from ackmark_simulator.local.hosting import SECONDS_LEFT, Invoked


@dataclass(frozen=True)
class Instance:
    link: socket.socket
    timeout: float

    def invoke(self, event: dict[str, Any], seconds: float | None = None) -> Any:
        """Its reply, or None if its process ended."""
        answer, line = b"", json.dumps(event | {SECONDS_LEFT: seconds or self.timeout})
        with suppress(ConnectionError), self.link.makefile("rb") as answers:
            self.link.sendall(f"{line}\n".encode())
            answer = answers.readline()
        reply = json.loads(answer[1:] or "null")
        if answer.startswith(b"-"):
            raise Broken("An invocation", "raises no error", reply["errorType"])
        return reply


@dataclass(frozen=True)
class Instances:
    function: Function
    _closing: ExitStack

    def new(self) -> Instance:
        link = self._closing.enter_context(self.function.new_instance())
        return Instance(link, self.function.hosting.timeout)


def settings_in(arena: LocalArena, name: str) -> Settings:
    return msgspec.json.decode(arena.local.function(name).env[VARIABLE], type=Settings)


@contextmanager
def instances_of(
    arena: LocalArena, name: str, settings: Settings, **variables: str
) -> Iterator[Instances]:
    """They have the function's bundle and role, and a log of their own."""
    deployed = arena.local.function(name)
    env = {**deployed.env, **variables, VARIABLE: msgspec.json.encode(settings).decode()}
    log = deployed.log.with_suffix(".invoked.log")
    arena.local.watcher.logs.follow(log)
    function = Function(deployed.name, replace(deployed.hosting, trigger=Invoked()), env, log)
    with function.started(), ExitStack() as closing:
        yield Instances(function, closing)
    arena.inspector.show(log.name, log.read_bytes())
