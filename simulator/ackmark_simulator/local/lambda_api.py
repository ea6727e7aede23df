"""The Lambda calls that Ackmark makes: invoke a function, and switch a mapping off and on."""

import json
import signal
import socket
import time
from collections import defaultdict
from collections.abc import Mapping

from flask import Flask, Response, abort, request

from ackmark_simulator.local.functions import Function


class LambdaApi:
    def __init__(self, functions: Mapping[str, Function], mappings: Mapping[str, str]) -> None:
        """`mappings` has the name of each mapping's function, by UUID."""
        self.wakes = 0
        """Asynchronous invocations, which only the relay gets."""
        self.refuses_wakes = False
        self.hangs_up_on: set[str] = set()
        """The functions whose next call finds its connection dead."""
        self._functions, self._mappings = functions, mappings
        self._modified: defaultdict[str, float] = defaultdict(time.time)
        self.app = Flask(__name__)
        self.app.post("/2015-03-31/functions/<name>/invocations")(self._invoke)
        self.app.route("/2015-03-31/event-source-mappings/<uuid>", methods=["GET", "PUT"])(
            self._mapping
        )

    def _invoke(self, name: str) -> Response:
        function = self._functions.get(name) or abort(404)
        if request.headers.get("X-Amz-Invocation-Type") == "Event":
            signed = request.headers.get("Authorization", "")
            if (caller := signed.partition("=")[2].partition("/")[0]) in self.hangs_up_on:
                self.hangs_up_on.remove(caller)
                request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
                return Response()
            self.wakes += 1
            if self.refuses_wakes:
                return Response("{}", 429, {"X-Amzn-ErrorType": "TooManyRequestsException"})
            # An instance that is still starting ignores this signal.
            for host in list(function.children):
                host.send(signal.SIGURG)
            return Response(status=202)
        returned, reply = function.invoke(request.get_data())
        return Response(reply, headers={} if returned else {"X-Amz-Function-Error": "Unhandled"})

    def _mapping(self, uuid: str) -> dict[str, str | float]:
        function = self._functions[self._mappings.get(uuid) or abort(404)]
        if request.method == "PUT":
            function.scale(int(json.loads(request.get_data())["Enabled"]))
            self._modified[uuid] = time.time()
        state = "Enabled" if function.instances else "Disabled"
        return {"UUID": uuid, "State": state, "LastModified": self._modified[uuid]}
