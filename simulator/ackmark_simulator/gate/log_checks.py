"""What the functions' logs must show after any scenario, since whoever is on call goes by them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ackmark_simulator.gate.local_arena import LocalArena

_OF_CONSUMERS = ("applied", "deferred", "handler failed", "on_commit failed", "no time left")
ABOUT_AN_EVENT = {
    "ingress": ("accepted",),
    "router": ("published", "parked", "deferred", "no time left"),
    "relay": ("delivered", "not delivered", "gave up"),
}


def raised(arena: LocalArena, since: float) -> set[str]:
    """Such an error costs a whole batch its back-off, and pages as a crash."""
    return {
        f"{name}: {line['errorType']}"
        for name in (*ABOUT_AN_EVENT, *arena.consumers)
        for line in arena.logged(name, since, "uncaught error")
    }


def nameless(arena: LocalArena, since: float) -> set[str]:
    """A search by `event_id` would miss these."""
    messages = ABOUT_AN_EVENT | dict.fromkeys(arena.consumers, _OF_CONSUMERS)
    return {
        f"{name}: {line['message']}"
        for name in messages
        for line in arena.logged(name, since, *messages[name])
        # A message that is no envelope has only SQS's ID.
        if not ({"Source", "event_id"} <= line.keys() or "message_id" in line)
    }
