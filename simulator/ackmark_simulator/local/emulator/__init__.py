"""AWS on loopback: moto in a process of its own, behind IAM checks and injected faults."""

import sys
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import urllib3

from ackmark.aws.clients import client, local_session
from ackmark_simulator.local.emulator.control import AwsFault, CallCount, QueueSample, Rules, State
from ackmark_simulator.local.metrics import Series
from ackmark_simulator.local.processes import (
    LOOPBACK,
    Child,
    free_port,
    listening,
    local_environment,
)

T = TypeVar("T")


class Emulator:
    def __init__(self, log: Path) -> None:
        """Starts the process. Entering waits until it serves."""
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._http = urllib3.PoolManager(maxsize=4, timeout=30, retries=False)
        self._session = local_session()
        self._clients: dict[str, Any] = {}
        command = [sys.executable, "-m", f"{__name__}.server", str(self._port)]
        self._child = Child(command, log, local_environment() | {"MOTO_DISABLE_GLOBAL_CORS": "1"})

    def __enter__(self) -> Self:
        try:
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_ready(self) -> None:
        self._child.wait_until(lambda: listening(self._port))

    def close(self) -> None:
        self._child.stop()

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = client(
                service, timeout=60, region="us-east-1", local_endpoint=self.url, of=self._session
            )
        return self._clients[service]

    def enforce(self, rules: Rules) -> None:
        self._ask("rules", None, rules)

    def inject(self, faults: list[AwsFault]) -> None:
        """Replaces the faults in force."""
        self._ask("faults", None, faults)

    def landed(self, fault: AwsFault) -> int:
        """How many calls it has struck."""
        return self._ask("landed", int, fault)

    def calls(self) -> list[CallCount]:
        """Every call so far, counted by caller, operation and resource."""
        return self._ask("calls", list[CallCount])

    def connections(self, caller: str) -> int:
        """How many it has opened so far."""
        return self._ask("connections", dict[str, int]).get(caller, 0)

    def queues(self) -> dict[str, QueueSample]:
        return self._ask("queues", dict[str, QueueSample])

    def alarm_states(self) -> dict[str, State]:
        return self._ask("alarms", dict[str, State])

    def put_metrics(self, points: list[tuple[Series, list[float]]]) -> None:
        """As PutMetricData, at a fraction of its cost."""
        self._ask("metrics", None, points)

    def undelivered(self) -> list[str]:
        """The topic of each delivery that has failed since the last call."""
        return self._ask("undelivered", list[str])

    def _ask(self, what: str, kind: type[T] | None, value: object = None) -> T:
        body = msgspec.json.encode(value)
        reply = self._http.request("POST", f"{self.url}/_local/{what}", body=body)
        result: T = msgspec.json.decode(reply.data, type=kind)
        return result
