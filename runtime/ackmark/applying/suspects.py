"""
Events that may hang or kill their process. Neither lets us write anything afterwards, so each try
is noted before it begins, and the note is removed when the try ends in an orderly way.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import psycopg

from ackmark.errors import DependencyError, describe
from ackmark.event import Event
from ackmark.postgres.database import Database
from ackmark.support.time_limit import TimeUp

STRIKES = 3
STATEMENT_SECONDS = 10
HEALTHY_SECONDS = 1
"""A database that answers more slowly than this may itself be why a transaction hangs."""

_GIVEN = "SELECT DISTINCT * FROM unnest(%(sources)s::text[], %(ids)s::text[])"
NOTE = f"""
WITH noted AS (
    INSERT INTO ackmark.suspects (consumer, source, event_id)
    SELECT %(consumer)s, * FROM ({_GIVEN}) AS given ORDER BY 2, 3 ON CONFLICT DO NOTHING
)
SELECT source, event_id, tries, strikes FROM ackmark.suspects AS suspect
WHERE consumer = %(consumer)s AND (source, event_id) IN ({_GIVEN}) AND NOT EXISTS (
    SELECT FROM ackmark.receipts AS receipt WHERE outcome = 'applied'
        AND (receipt.consumer, receipt.source, receipt.event_id)
            = (suspect.consumer, suspect.source, suspect.event_id)
        AND applied_at >= suspected_at
    OFFSET 0
)
"""
# In an outage of the database nothing gets a receipt, so no try counts against an event. Nor does
# one count once others have begun to hang since the last success, which is how an outage of a
# handler's dependency looks. An ignored event runs no handler, so it is no such success.
TRY_ALONE = f"""
WITH last AS (
    SELECT max(applied_at) AS success FROM ackmark.receipts
    WHERE consumer = %(consumer)s AND outcome = 'applied' AND applied_at > (
        SELECT min(suspected_at) FROM ackmark.suspects WHERE consumer = %(consumer)s
    )
)
UPDATE ackmark.suspects AS suspect SET tries = tries + 1, strikes = strikes + (
    %(healthy)s AND EXISTS (
        SELECT FROM ackmark.receipts WHERE consumer = %(consumer)s AND applied_at > suspected_at
    ) AND NOT EXISTS (
        SELECT FROM ackmark.suspects AS other
        WHERE other.consumer = %(consumer)s AND other.tries > 0
            AND (other.source, other.event_id) <> (suspect.source, suspect.event_id)
            AND other.suspected_at > coalesce(success, '-infinity')
    )
)::integer
FROM last
WHERE consumer = %(consumer)s AND (source, event_id) IN ({_GIVEN})
RETURNING strikes
"""
# Also those whose message has expired or was moved by SQS itself.
CLEAR = f"""
DELETE FROM ackmark.suspects WHERE consumer = %(consumer)s
    AND ((source, event_id) IN ({_GIVEN}) OR suspected_at < now() - interval '15 days')
"""


class Tries(NamedTuple):
    tries: int
    """Those made alone."""
    strikes: int
    """Those of the tries before which other events had got receipts."""


@dataclass
class Suspects:
    consumer: str
    database: Database
    _healthy: bool = False

    def note(self, events: Collection[Event]) -> dict[tuple[str, str], Tries]:
        """Returns the records of those that were suspects already."""
        rows = self._ask(NOTE, events)
        return {(source, event_id): Tries(*counts) for source, event_id, *counts in rows}

    def try_alone(self, event: Event) -> int:
        """Returns its strikes, with this try counted."""
        return sum(strikes for (strikes,) in self._ask(TRY_ALONE, [event]))

    def clear(self, events: Collection[Event]) -> None:
        self._ask(CLEAR, events)

    def _ask(self, statement: str, events: Collection[Event]) -> list[Any]:
        if not events:
            return []
        terms = {
            "consumer": self.consumer,
            "sources": [event.source for event in events],
            "ids": [event.id for event in events],
            "healthy": self._healthy,
        }
        try:
            with self.database.within(STATEMENT_SECONDS):
                connection, started = self.database.connection(), time.monotonic()
                answer = connection.execute(statement, terms)
        except (psycopg.Error, TimeUp) as error:
            raise DependencyError(f"cannot note a try: {describe(error)}") from None
        self._healthy = time.monotonic() - started < HEALTHY_SECONDS
        return answer.fetchall() if answer.description else []
