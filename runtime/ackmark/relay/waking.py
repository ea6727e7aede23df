"""How a consumer starts the relay as soon as it has committed, unless one is running already."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psycopg
from botocore.exceptions import HTTPClientError

from ackmark.aws.clients import AWS_ERRORS
from ackmark.errors import DependencyError, describe
from ackmark.postgres.database import Connection, Database
from ackmark.support.time_limit import TimeUp
from ackmark.telemetry import Log

if TYPE_CHECKING:
    from mypy_boto3_lambda import LambdaClient

SECONDS = 3
PAUSE_SECONDS = 60
"""After a failure, as in a network with no way to Lambda's API. The schedule serves meanwhile."""

# A running relay holds this lock. It looks once more after letting go, so no commit is missed.
LOCK = "hashtext('ackmark.relay'), hashtext(%(consumer)s)"
DUE = """
consumer = %(consumer)s AND delivered_at IS NULL AND failed_at IS NULL AND next_attempt_at
    BETWEEN coalesce(
        (SELECT until FROM ackmark.unrelayed WHERE consumer = %(consumer)s), '-infinity'
    ) AND now()
"""
_UNATTENDED = f"""
SELECT CASE WHEN (SELECT id FROM ackmark.outbox WHERE {DUE} ORDER BY next_attempt_at LIMIT 1) > 0
    THEN pg_try_advisory_xact_lock({LOCK}) ELSE false END
"""


def unattended(connection: Connection, consumer: str) -> bool:
    """Whether a message is due, and no relay is running."""
    [(found,)] = connection.execute(_UNATTENDED, {"consumer": consumer})
    return bool(found)


@dataclass(kw_only=True)
class Waker:
    consumer: str
    database: Database
    client: "LambdaClient"
    function: str
    log: Log
    _paused_until: float = 0

    def wake(self) -> None:
        """Never fails: the events are applied, whatever becomes of this."""
        if time.monotonic() < self._paused_until:
            return
        try:
            with self.database.within(SECONDS):
                try:
                    self._call()
                except (psycopg.OperationalError, HTTPClientError):
                    # A kept connection died while we were frozen. This try opens another.
                    self._call()
        except (DependencyError, TimeUp, psycopg.Error, *AWS_ERRORS) as error:
            if isinstance(error, AWS_ERRORS):
                self._paused_until = time.monotonic() + PAUSE_SECONDS
            self.log("relay not woken", Consumer=self.consumer, error=describe(error))

    def _call(self) -> None:
        if unattended(self.database.connection(), self.consumer):
            self.client.invoke(FunctionName=self.function, InvocationType="Event")
