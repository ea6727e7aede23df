"""The emulator's process. Its own small HTTP server, because faults need to break connections."""

import gc
import json
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import create_environ, run_wsgi_app

from ackmark_simulator.local.emulator import cloudwatch, moto_patches
from ackmark_simulator.local.emulator.batch_faults import fail_last_entry
from ackmark_simulator.local.emulator.calls import Call, identify
from ackmark_simulator.local.emulator.front import Front
from ackmark_simulator.local.processes import LOOPBACK, SESSION_TOKEN

LONGEST_HANG_SECONDS = 30

Reply = tuple[int, list[tuple[str, str]], bytes]

front = Front()
moto: Any = DomainDispatcherApplication(create_backend_app)


def _error(call: Call, status: int, code: str) -> Reply:
    if call.service in ("s3", "sns"):
        error = f"<Error><Code>{code}</Code><Message>{call.action}</Message></Error>"
        document = error if call.service == "s3" else f"<ErrorResponse>{error}</ErrorResponse>"
    else:
        document = json.dumps({"__type": code, "message": call.action})
    return status, [], document.encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_counted = False

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        reply: Reply | None = None
        if self.path.startswith("/_local/"):
            reply = 200, [], msgspec.json.encode(front.control(self.path.rpartition("/")[2], body))
        elif len(body) == length:
            reply = self._answer(body)
        if reply is None:
            self.close_connection = True
            return
        status, headers, content = reply
        if self.command != "HEAD":
            headers = [header for header in headers if header[0].lower() != "content-length"]
            headers.append(("Content-Length", str(len(content))))
        head = "".join(f"{name}: {value}\r\n" for name, value in headers)
        self.wfile.write(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode("latin-1") + content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def _answer(self, body: bytes) -> Reply | None:
        """None breaks the connection."""
        call = identify(self.command, self.path, self.headers, body, front.secret_arns)
        if not self.is_counted:
            self.is_counted = True
            front.connections[call.caller] += 1
        if front.is_function(call.caller) and self.headers["X-Amz-Security-Token"] != SESSION_TOKEN:
            return _error(call, 403, "InvalidClientTokenId")
        if not front.admit(call):
            return _error(call, 403, "AccessDenied")
        for fault in front.faults_for(call):
            if fault.effect == "fail-entries":
                if content := fail_last_entry(call.operation, body, lambda b: self._moto(b)[2]):
                    front.mark(fault)
                    return 200, [], content
                continue
            front.mark(fault)
            match fault.effect:
                case "slow":
                    time.sleep(fault.seconds)
                case "refuse":
                    return _error(call, 503, "ServiceUnavailable")
                case "deny":
                    return _error(call, 403, "AccessDenied")
                case "throttle":
                    return _error(call, 400, "ThrottlingException")
                case "drop":
                    return None
                case "garble":
                    self.wfile.write(b"SSH-2.0\r\n")
                    self.rfile.read()  # The caller must hang up by itself.
                    return None
                case "feign":
                    return 200, [], b"{}"
                case "lose-reply":
                    self._moto(body)
                    return None
                case "hang":
                    deadline = time.monotonic() + LONGEST_HANG_SECONDS
                    while front.in_force(fault) and time.monotonic() < deadline:
                        time.sleep(0.05)
                    return None
        if call.service == "secretsmanager":
            for name, arn in front.secret_arns.items():
                body = body.replace(arn.encode(), name.encode())
        return self._moto(body)

    def _moto(self, body: bytes) -> Reply:
        environ = create_environ(
            self.path, method=self.command, headers=self.headers.items(), data=body
        )
        content, status, headers = run_wsgi_app(moto, environ, buffered=True)
        return int(status.split()[0]), list(headers), b"".join(content)


class Server(ThreadingHTTPServer):
    request_queue_size = 512


if __name__ == "__main__":
    moto_patches.install(front.drops_delivery, front.sns_may_send)
    cloudwatch.install()
    gc.freeze()  # A full collection of all that moto imports would stall every call.
    Server((LOOPBACK, int(sys.argv[1])), Handler).serve_forever()
