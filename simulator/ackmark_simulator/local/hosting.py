"""What the local stack tells a function's host."""

from msgspec import Struct

SIMULATOR = "ackmark_simulator"
SECONDS_LEFT = "(seconds left)"
"""A member of an event, which the host takes out: the time that the handler is told it has."""


class Invoked(Struct, frozen=True, tag=True):
    kept_warm: bool = False
    """Whether it starts with the stack, and not at its first call."""


class Scheduled(Struct, frozen=True, tag=True):
    seconds: float
    instances: int = 1
    """All can be woken. The first also gets the schedule."""


class Mapped(Struct, frozen=True, tag=True):
    queue_url: str
    batch_size: int
    window: float
    reports_failures: bool


Trigger = Invoked | Scheduled | Mapped


class Hosting(Struct, frozen=True, kw_only=True):
    handler: str
    timeout: float
    trigger: Trigger
    bundle: str
    """The folder where it is unpacked."""
    lent: dict[str, str]
    """The `__init__.py` of each package that the host needs beside the bundle."""
    handler_faults: str
    """The file that steers them."""
    name: str = ""
    """By which faults know it."""
    patch: str | None = None
