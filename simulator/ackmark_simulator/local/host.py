"""The process that stands in for Lambda: it feeds one declared handler from its trigger.

It imports only what the bundle holds, since `bootstrap` leaves nothing else on the path.
"""

import faulthandler
import gc
import json
import math
import os
import pkgutil
import signal
import socketserver
import sys
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from typing import Any

import msgspec

from ackmark.aws import clients
from ackmark.aws.worker import Invocation, LambdaHandler, Worker, stop_on_signal
from ackmark.settings import Settings
from ackmark.telemetry import Log
from ackmark_simulator.local import handler_faults, invocation_faults
from ackmark_simulator.local.hosting import (
    SECONDS_LEFT,
    SIMULATOR,
    Hosting,
    Invoked,
    Mapped,
    Scheduled,
)
from ackmark_simulator.local.processes import LOOPBACK

RESTART_PAUSE_SECONDS = 0.2
# Named, since they import a database driver, which the ingress and the router must not find loaded.
_PREPARATIONS = {
    "ackmark.functions.consumer.handler": "preparation:with_one_connection",
    "ackmark.functions.migrate.handler": "preparation:with_app_tables",
}


@dataclass(frozen=True)
class Sandbox:
    """Calls the handler on Lambda's terms."""

    handler: LambdaHandler
    hosting: Hosting
    log: Log

    def count_error(self) -> None:
        self.log("Lambda counts an error", failed_function=f"{self.log.stack}-{self.hosting.name}")

    def __call__(self, event: dict[str, Any], context: Any) -> dict[str, Any]:
        # Its watchdog needs no GIL and no signal, so the handler can neither delay nor catch it.
        faulthandler.dump_traceback_later(self.hosting.timeout, exit=True)
        try:
            reply: dict[str, Any] = json.loads(json.dumps(self.handler(event, context)))
        except Exception as error:
            # Lambda logs this whole, whatever it quotes.
            self.log("uncaught error", **_report(error), stackTrace=traceback.format_exc())
            if not isinstance(self.hosting.trigger, Invoked):  # Its caller counts that one's.
                self.count_error()
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        trigger = self.hosting.trigger
        return {} if isinstance(trigger, Mapped) and not trigger.reports_failures else reply


def _report(error: Exception) -> dict[str, str]:
    return {"errorType": type(error).__name__, "errorMessage": str(error)}


def _instances(sandbox: Sandbox, port: int) -> socketserver.BaseServer:
    """Each connection gets an instance of its own, forked to spare it the imports.

    An event is a line of JSON. The answer is a line too: `+` and the reply, or `-` and the error.
    """

    class Instance(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            server.socket.close()
            for line in self.rfile:
                try:
                    event = json.loads(line)
                    sign, reply = "+", sandbox(event, Invocation(event.pop(SECONDS_LEFT, timeout)))
                except Exception as error:
                    sign, reply = "-", _report(error)
                self.wfile.write(f"{sign}{json.dumps(reply)}\n".encode())

    class Server(socketserver.ForkingTCPServer):
        allow_reuse_address = True
        request_queue_size = 64

    timeout = sandbox.hosting.timeout
    server = Server((LOOPBACK, port), Instance)
    return server


def _fork_instances(count: int, stop: threading.Event, sandbox: Sandbox) -> int:
    """Returns in each instance, its number. The host stays here, and replaces each that dies."""
    numbers: dict[int, int] = {}
    while not stop.is_set():
        for number in set(range(count)) - set(numbers.values()):
            if not (instance := os.fork()):
                return number
            numbers[instance] = number
        instance, status = os.wait()
        del numbers[instance]
        if status:
            sandbox.count_error()
        stop.wait(RESTART_PAUSE_SECONDS)
    for instance in numbers:
        os.waitpid(instance, 0)
    sys.exit()


def main(document: str, port: int) -> None:
    hosting = msgspec.json.decode(document, type=Hosting)
    handler_faults.install(hosting.handler_faults)
    if hosting.patch:
        pkgutil.resolve_name(hosting.patch)()
    prepare = _PREPARATIONS.get(hosting.handler)
    around = pkgutil.resolve_name(f"{SIMULATOR}.local.{prepare}") if prepare else lambda it: it
    for name in [name for name in sys.modules if name.partition(".")[0] == SIMULATOR]:
        del sys.modules[name]
    os.environ.update(AWS_LAMBDA_INITIALIZATION_TYPE="on-demand", LAMBDA_TASK_ROOT=hosting.bundle)
    log = Log(Settings.from_environment().stack, "host")
    handler = pkgutil.resolve_name(":".join(hosting.handler.rsplit(".", 1)))
    sandbox, trigger = Sandbox(around(handler), hosting, log), hosting.trigger
    gc.freeze()  # Or each instance's collections would copy the host's memory.
    if isinstance(trigger, Invoked):
        server = _instances(sandbox, port)
        log("started", started_pid=os.getpid())
        return server.serve_forever()
    steering = Path(hosting.handler_faults).with_name(invocation_faults.FILE)
    invoke = invocation_faults.around(sandbox, hosting.name, steering)
    worker = Worker(handler=invoke, timeout=hosting.timeout, stop=stop_on_signal(), log=log)
    sqs = clients.client("sqs")
    for service in ("s3", "secretsmanager"):
        clients.client(service)  # So that no instance has to read their models again.
    log("started", started_pid=os.getpid())
    if isinstance(trigger, Scheduled):
        spare = _fork_instances(trigger.instances, worker.stop, sandbox) > 0
        calls = Queue[dict[str, Any]]()

        def wake() -> None:
            if calls.empty():
                calls.put({"woken": True})

        # From a thread, since the interrupted code may hold the queue's own lock.
        signal.signal(signal.SIGURG, lambda *_: threading.Thread(target=wake).start())
        return worker.every(math.inf if spare else trigger.seconds, calls)
    _fork_instances(1, worker.stop, sandbox)
    return worker.poll(sqs, trigger.queue_url, batch_size=trigger.batch_size, window=trigger.window)
