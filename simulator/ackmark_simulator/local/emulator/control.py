"""What passes between the local stack and the emulator's process."""

from typing import Literal

from msgspec import Struct

from ackmark_stacks.iam import Statement

State = Literal["OK", "ALARM", "INSUFFICIENT_DATA"]
Effect = Literal[
    "refuse",
    "deny",
    "throttle",
    "hang",
    "slow",
    "lose-reply",
    "fail-entries",
    "drop",
    "garble",
    "feign",
]
_TOLD: dict[Effect, str] = {
    "refuse": "fails",
    "deny": "is denied",
    "throttle": "is throttled",
    "hang": "hangs",
    "slow": "is slow",
    "lose-reply": "succeeds, but its reply is lost",
    "fail-entries": "fails for some entries",
    "drop": "is dropped",
    "garble": "gets an answer that is not HTTP",
    "feign": "gets an empty 200, and is not carried out",
}


class AwsFault(Struct, frozen=True, kw_only=True):
    effect: Effect
    operation: str
    """A pattern such as `sqs:SendMessage*`. `sns:Deliver` can only be dropped or denied."""
    caller: str = "*"
    """A pattern of function names. The operator's own calls never meet a fault."""
    resource: str = "*"
    share: float = 1.0
    seconds: float = 0.0
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.operation} {_TOLD[self.effect]}"


class Rules(Struct, frozen=True, kw_only=True):
    roles: dict[str, list[Statement]]
    """By function name, which is also that function's access key."""
    closed_queues: frozenset[tuple[str, str]]
    """The ARNs of each topic and queue between which the queue's policy lets nothing pass."""
    secret_arns: dict[str, str]
    """By name. moto makes up its own, which the declared policies would not match."""


class CallCount(Struct, frozen=True, kw_only=True):
    caller: str
    operation: str
    action: str
    resource: str
    allowed: bool
    count: int


class QueueSample(Struct, frozen=True, kw_only=True):
    visible: int
    in_flight: int
    oldest_age: float
    """As SQS reports it: messages received three times or more are skipped."""
    sent: int

    @property
    def depth(self) -> int:
        return self.visible + self.in_flight
