"""The simulator's own record of what it sent, and what was found in the consumers' databases."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

Identity = tuple[str, str]
PLANTED = "(gate)"
"""The source of what the gate puts straight into an outbox or a batch, and no sender has sent."""
"""A source and an event ID."""
ACKNOWLEDGING = range(200, 300)


class Attempt(Struct, frozen=True, kw_only=True):
    source: str
    event_id: str
    due: float
    sent: float
    finished: float
    status: int | None
    """None for a timeout or a broken connection."""
    forged: bool = False
    explained: bool = False
    """Whether the answer had a body."""

    @property
    def identity(self) -> Identity:
        return self.source, self.event_id

    @property
    def acknowledged(self) -> bool:
        return self.status in ACKNOWLEDGING

    @property
    def latency(self) -> float:
        return self.finished - self.due


class Found(Struct, frozen=True, kw_only=True):
    """What one consumer's database holds."""

    receipts: list[tuple[str, str, str]]
    """Source, event ID and outcome."""
    effects: list[tuple[str, str, int]] | None
    """Source, event ID and count. None if the consumer gives no query for them."""

    def outcomes(self) -> dict[Identity, str]:
        return {(source, event_id): outcome for source, event_id, outcome in self.receipts}

    def counts(self) -> Counter[Identity]:
        """Of effects. With no query for them, each `applied` receipt stands for one."""
        if self.effects is None:
            return Counter(it for it, outcome in self.outcomes().items() if outcome == "applied")
        counts = Counter[Identity]()
        for source, event_id, count in self.effects:
            counts[source, event_id] += count
        return counts


class History(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    attempts: list[Attempt]
    found: dict[str, Found]


def acknowledged(attempts: Iterable[Attempt]) -> set[Identity]:
    return {attempt.identity for attempt in attempts if attempt.acknowledged and not attempt.forged}


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so always a value that was measured."""
    return sorted(values)[math.ceil(share * len(values)) - 1]
