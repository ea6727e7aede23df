"""What stands in front of moto: the declared roles, the faults in force, and a count of calls."""

import gc
import random
import threading
from collections import Counter
from fnmatch import fnmatchcase

import msgspec

from ackmark_simulator.local.emulator.calls import Call
from ackmark_simulator.local.emulator.cloudwatch import alarm_states, put_metric
from ackmark_simulator.local.emulator.control import AwsFault, CallCount, Effect, Rules
from ackmark_simulator.local.emulator.moto_patches import sample_queues, undelivered
from ackmark_simulator.local.metrics import Series
from ackmark_stacks import iam

OPERATOR = "operator"


class Front:
    def __init__(self) -> None:
        self.connections: Counter[str] = Counter()
        """By caller."""
        self._rules: Rules | None = None
        self._faults: dict[AwsFault, random.Random] = {}
        self._lock = threading.Lock()
        self._landed: Counter[AwsFault] = Counter()
        self._calls: Counter[tuple[str, str, str, str, bool]] = Counter()

    @property
    def secret_arns(self) -> dict[str, str]:
        return self._rules.secret_arns if self._rules else {}

    def control(self, what: str, body: bytes) -> object:
        match what:
            case "rules":
                self._rules = msgspec.json.decode(body, type=Rules)
                gc.freeze()  # By now moto has loaded its services, which it does on first use.
            case "faults":
                faults = msgspec.json.decode(body, type=list[AwsFault])
                self._faults = {f: self._faults.get(f) or random.Random(f.seed) for f in faults}
            case "landed":
                return self._landed[msgspec.json.decode(body, type=AwsFault)]
            case "connections":
                return dict(self.connections)
            case "queues":
                return sample_queues()
            case "alarms":
                return alarm_states()
            case "metrics":
                for points in msgspec.json.decode(body, type=list[tuple[Series, list[float]]]):
                    put_metric(*points)
            case "undelivered":
                return [undelivered.pop() for _ in range(len(undelivered))]
            case "calls":
                return [
                    CallCount(
                        caller=who, operation=op, action=act, resource=arn, allowed=ok, count=n
                    )
                    for (who, op, act, arn, ok), n in dict(self._calls).items()
                ]
        return None

    def is_function(self, caller: str) -> bool:
        return self._rules is not None and caller in self._rules.roles

    def admit(self, call: Call) -> bool:
        allowed = True
        if self._rules and call.caller != OPERATOR:
            role = self._rules.roles.get(call.caller, [])
            context = {} if call.prefix is None else {"s3:prefix": call.prefix}
            allowed = iam.allowing(role, call.action, call.resource, context) is not None
        # Objects are counted by their top folder, or the count would grow with the archive.
        bucket, *folders = call.resource.split("/", 2)
        counted = f"{bucket}/{folders[0]}/" if call.service == "s3" and folders else call.resource
        with self._lock:
            self._calls[call.caller, call.operation, call.action, counted, allowed] += 1
        return allowed

    def faults_for(self, call: Call) -> list[AwsFault]:
        return [
            fault
            for fault, dice in self._faults.items()
            if call.caller != OPERATOR
            and fnmatchcase(call.operation, fault.operation)
            and fnmatchcase(call.caller, fault.caller)
            and fnmatchcase(call.resource, fault.resource)
            and dice.random() < fault.share
        ]

    def in_force(self, fault: AwsFault) -> bool:
        return fault in self._faults

    def mark(self, fault: AwsFault) -> None:
        with self._lock:
            self._landed[fault] += 1

    def drops_delivery(self, queue_arn: str) -> bool:
        return self._strikes_delivery("drop", queue_arn)

    def sns_may_send(self, topic_arn: str, queue_arn: str) -> bool:
        closed = self._rules and (topic_arn, queue_arn) in self._rules.closed_queues
        return not (closed or self._strikes_delivery("deny", queue_arn))

    def _strikes_delivery(self, effect: Effect, queue_arn: str) -> bool:
        faults = self.faults_for(Call("sns", "sns", "Deliver", queue_arn))
        struck = [fault for fault in faults if fault.effect == effect]
        for fault in struck:
            self.mark(fault)
        return bool(struck)
