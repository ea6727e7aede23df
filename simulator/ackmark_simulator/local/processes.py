"""Child processes and folders that never outlive us, and ports and an environment for them."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal

from ackmark.errors import AckmarkError

LOOPBACK = "127.0.0.1"
SESSION_TOKEN = "local"
"""Lambda's credentials are temporary, so AWS refuses a function's call that lacks their token."""
START_SECONDS = 90

_telling = threading.Lock()


class StartFailed(AckmarkError):
    """A part of the local stack did not come up."""


def free_port() -> int:
    """Below the range of outgoing connections, which could take it while its server restarts."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port := random.SystemRandom().randrange(20_000, 32_000)))
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def harmless(variables: Mapping[str, str]) -> dict[str, str]:
    """Less all that could lead to a real account."""
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith(("AWS_", "PG", "MOTO_")) and not name.upper().endswith("_PROXY")
    }


def local_environment(caller: str = "operator", endpoint: str | None = None) -> dict[str, str]:
    """The access key names the caller."""
    return harmless(os.environ) | {
        "AWS_ACCESS_KEY_ID": caller,
        "AWS_SECRET_ACCESS_KEY": "local",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        **({} if caller == "operator" else {"AWS_SESSION_TOKEN": SESSION_TOKEN}),
        **({"AWS_ENDPOINT_URL": endpoint} if endpoint else {}),
    }


def interrupt_on_signal() -> None:
    """SIGTERM and SIGHUP unwind as Ctrl-C does, and nothing interrupts that clean-up."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


@cache
def _reaper() -> IO[bytes]:
    script = str(Path(__file__).with_name("reaper.py"))
    process = subprocess.Popen(
        [sys.executable, "-P", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert process.stdin
    return process.stdin


def _tell_reaper(sign: bytes, *entry: object) -> None:
    with _telling:
        _reaper().write(b"%s%s\n" % (sign, json.dumps(entry).encode()))


@contextmanager
def reaped(kind: Literal["file", "folder", "database"], *names: object) -> Iterator[None]:
    """If this process dies inside the block, however it dies, the reaper clears the thing away."""
    _tell_reaper(b"+", kind, *names)
    try:
        yield
    finally:
        _tell_reaper(b"-", kind, *names)


@contextmanager
def scratch_folder(prefix: str = "ackmark-", parent: str | None = None) -> Iterator[Path]:
    made = tempfile.TemporaryDirectory(prefix=prefix, dir=parent)
    with reaped("folder", made.name), made:
        yield Path(made.name).resolve()


class Child:
    """A process with a group of its own, whose output is appended to a log file."""

    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str], **options: Any
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
                **options,
            )
        self.pid = self._process.pid
        self._ended = False
        _tell_reaper(b"+", "group", self.pid)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if not self.alive or time.monotonic() > deadline:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-12:])
                raise StartFailed(f"{self.log.stem} did not start:\n{tail}")
            time.sleep(0.03)

    def wait_for_line(self, part: bytes) -> None:
        def logged() -> bool:
            with self.log.open("rb") as log:
                log.seek(self._log_start)
                return part in log.read()

        self.wait_until(logged)

    def finish(self) -> int:
        """Waits for its exit code."""
        self._process.wait()
        self.stop()
        return self._process.returncode

    def send(self, number: int) -> None:
        if not self._ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def stop(self, number: int = signal.SIGKILL, grace: float = 10) -> None:
        self.send(number)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self.send(signal.SIGKILL)
        self._process.wait()
        if not self._ended:
            self._ended = True
            _tell_reaper(b"-", "group", self.pid)
