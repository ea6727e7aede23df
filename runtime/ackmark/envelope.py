"""One delivery of an event, as it is queued, published, archived and parked."""

from datetime import datetime
from typing import Any, Literal, Self, get_args

import msgspec

from ackmark.facts import AnyFact

OPERATOR = "operator"
"""The `kind` of an operator's change. A command makes it, with its facts, and no sender can.

It is also the `source` of an operator's change of access, which belongs to no store.
"""
CONTROL = "control"
"""The one `kind` of sender that can change access as an operator does."""
IMPORT, ATTRIBUTION = "ackmark.import", "ackmark.attribution"
ERASURE = "ackmark.erasure"
"""The type of the outbox message that tells a receiver of an erasure."""

_TAGS = [fact.__struct_config__.tag for fact in get_args(AnyFact)]
_decode_facts = msgspec.json.Decoder(tuple[AnyFact, ...]).decode


class StoredFacts(tuple[AnyFact, ...]):
    """The facts that this release knows, of an envelope that a later one may have written."""

    stored: msgspec.Raw
    """All of them as they came, so that sending the envelope on loses no fact and no field."""
    unreadable = False
    """A fact of a known kind has a value that is not known. Skipping it could mislead."""

    @classmethod
    def read(cls, stored: msgspec.Raw) -> Self:
        try:
            facts = cls(_decode_facts(stored))
        except msgspec.ValidationError:
            every = msgspec.json.decode(stored, type=list[dict[str, Any]])
            try:
                known = [fact for fact in every if fact.get("fact") in _TAGS]
                facts = cls(_decode_facts(msgspec.json.encode(known)))
            except msgspec.ValidationError:
                facts = cls()
                facts.unreadable = True
        facts.stored = stored.copy()
        return facts


class Envelope(msgspec.Struct, frozen=True, kw_only=True):
    """An event's identity is `source` and `id`. All else describes this delivery of it."""

    version: Literal[1] = 1
    source: str
    id: str
    kind: str
    received_at: datetime
    key_version: str
    body: bytes
    """The request's bytes, base64 in JSON. Empty in a pointer."""
    headers: dict[str, str] = {}
    """Those that the source keeps, with lower-case names. Empty in a pointer."""
    type: str = ""
    facts: tuple[AnyFact, ...] = ()
    routed_at: datetime | None = None
    parked_reason: str | None = None
    """A replay takes it back to the router, as what its operator has been told."""
    replayed_at: datetime | None = None
    reapplication: str | None = None
    """Names the `replay --reapply` that sent it, for which the handlers run once more."""
    archive_key: str | None = None
    """Set only in a pointer: the archive object that holds the whole envelope."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.source, self.id

    def encode(self) -> bytes:
        facts: Any = self.facts.stored if isinstance(self.facts, StoredFacts) else self.facts
        text = msgspec.json.encode(msgspec.structs.replace(self, facts=facts))
        if text.isascii():
            return text
        # SQS refuses these two characters, which facts may quote from a payload.
        return text.replace("\ufffe".encode(), rb"\ufffe").replace("\uffff".encode(), rb"\uffff")

    def pointer(self, archive_key: str) -> "Envelope":
        return msgspec.structs.replace(
            self, body=b"", headers={}, type="", facts=(), archive_key=archive_key
        )


class _Unopened(Envelope, frozen=True, kw_only=True):
    facts: msgspec.Raw = msgspec.Raw(b"[]")  # type: ignore[assignment]


_decode_unopened = msgspec.json.Decoder(_Unopened).decode


def decode_envelope(text: bytes | str) -> Envelope:
    unopened = _decode_unopened(text)
    fields = msgspec.structs.asdict(unopened)
    fields["facts"] = StoredFacts.read(unopened.facts)
    return Envelope(**fields)
