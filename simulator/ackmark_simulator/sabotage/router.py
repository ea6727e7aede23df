"""Mistakes in the router, patched in by its host."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from ackmark.aws.clients import AWS_ERRORS
from ackmark.aws.inbox import Inbox, Message
from ackmark.envelope import Envelope
from ackmark.routing.router import Router
from ackmark.storage import parking
from ackmark.storage.erasures import Erasures
from ackmark.storage.parking import Parking
from ackmark.storage.subjects import Subjects

_ONE_SOURCE = "gate-notes"
"""What a key gets in place of the event's own source. The gate always has this one."""


def drop_instead_of_parking() -> None:
    patch.object(Parking, "park", lambda self, envelope: None).start()


def count_failed_entries() -> None:
    publish = Router._publish_batch

    def publish_all(self: Router, entries: Sequence[Any]) -> tuple[set[int], str]:
        published, error = publish(self, entries)
        return set(range(len(entries))) if published else published, error

    patch.object(Router, "_publish_batch", publish_all).start()


def publish_large_events_empty() -> None:
    patch.object(Envelope, "pointer", lambda self, key: replace(self, body=b"")).start()


def forget_erasures() -> None:
    patch.object(Router, "_without_erased", lambda self, read: read).start()


def drop_dead_letters() -> None:
    """Only those that SQS refuses."""
    send = Inbox.dead_letter

    def try_once(self: Inbox, message: Message, error: str) -> None:
        with suppress(*AWS_ERRORS):
            send(self, message, error)

    patch.object(Inbox, "dead_letter", try_once).start()


def park_by_id() -> None:
    key = parking.parked_key
    patch.object(parking, "parked_key", lambda _, id: key(_ONE_SOURCE, id)).start()


def erase_in_every_source() -> None:
    digests = Erasures.digests_of

    def also_of_another_source(self: Erasures, event: Subjects) -> set[str]:
        return digests(self, event) | {self.of_event(_ONE_SOURCE, event.id)}

    patch.object(Erasures, "digests_of", also_of_another_source).start()


def let_any_source_grant() -> None:
    patch.object(Router, "_check_changes", lambda self, envelope: None).start()


def take_any_replay_as_decided() -> None:
    check = Router._checked

    def checked(self: Router, envelope: Envelope, erasures: Erasures) -> Envelope:
        return envelope if envelope.replayed_at else check(self, envelope, erasures)

    patch.object(Router, "_checked", checked).start()
