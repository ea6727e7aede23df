"""One lazily opened Postgres connection, and which of its errors are the database's fault."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

import msgspec
import psycopg
from psycopg.conninfo import make_conninfo

from ackmark.aws.clients import AWS_ERRORS
from ackmark.errors import DependencyError, describe, unwrapped
from ackmark.settings import DatabaseSettings
from ackmark.support.time_limit import TimeUp, time_limit

if TYPE_CHECKING:
    from mypy_boto3_secretsmanager import SecretsManagerClient

Connection = psycopg.Connection[tuple[Any, ...]]

_SESSION: dict[str, str | int] = {
    "connect_timeout": 5,
    "keepalives_idle": 30,
    "tcp_user_timeout": 20_000,
    "client_encoding": "utf8",
}
_SET_UP = """
-- A frozen client must not hold its locks for ever.
SET idle_in_transaction_session_timeout = '60s';
-- Or each abandoned wait for a lock would keep its connection, until none were left for others.
SET client_connection_check_interval = '1s';
-- A transaction that waited for another must then see what that one wrote.
SET default_transaction_isolation = 'read committed'
"""

# psycopg's warnings quote server errors, and those quote rows.
logging.getLogger("psycopg").setLevel(logging.ERROR)


# libpq's messages can quote the server, so they are only searched.
_UNPROVEN = re.compile(r"channel binding|certificate|does not support SSL|server signature")


class Login(msgspec.Struct, frozen=True):
    username: str
    password: str


def conninfo_of(settings: DatabaseSettings, login: Login, client: str) -> str:
    tls = {"sslmode": settings.sslmode}
    if settings.ca_file:
        tls = {"sslmode": "verify-full", "sslrootcert": settings.ca_file}
    elif settings.sslmode == "require":
        # The server must then prove, over this very connection, that it knows the password.
        tls["channel_binding"] = "require"
    return make_conninfo(
        host=settings.host,
        port=settings.port,
        dbname=settings.name,
        user=login.username,
        password=login.password,
        application_name=client,
        **tls,
    )


class Database:
    def __init__(self, conninfo: Callable[[], str]) -> None:
        self._conninfo = conninfo
        self._connection: Connection | None = None

    @classmethod
    def of(cls, settings: DatabaseSettings, secrets: "SecretsManagerClient", client: str) -> Self:
        def conninfo() -> str:
            # Read for each new connection, so that a rotated password is never a surprise.
            stored = secrets.get_secret_value(SecretId=settings.secret)["SecretString"]
            return conninfo_of(settings, msgspec.json.decode(stored, type=Login), client)

        return cls(conninfo)

    def connection(self) -> Connection:
        """In autocommit mode: open transactions explicitly."""
        if self._connection is None or self._connection.closed:
            try:
                conninfo = make_conninfo(self._conninfo(), **_SESSION)
                connection = psycopg.connect(conninfo, autocommit=True)
                connection.execute(_SET_UP)
            except (psycopg.Error, msgspec.DecodeError, *AWS_ERRORS) as error:
                reason = describe(error)
                if _UNPROVEN.search(str(error)):
                    reason = (
                        "the server did not prove who it is; it needs TLS, and either SCRAM with"
                        " channel binding or a certificate for its host name from the caFile"
                    )
                raise DependencyError(f"cannot connect to Postgres: {reason}") from None
            self._connection = connection
        return self._connection

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Raises `TimeUp` after this long. A connection that has failed is not used again."""
        try:
            with time_limit(seconds, abandon=self.abandon):
                yield
        except BaseException as error:
            if isinstance(error, TimeUp) or is_database_fault(error):
                self.close()  # After a failover, it may still lead to the read-only side.
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def abandon(self) -> None:
        """Cut the socket, so that whatever waits on the server fails at once."""
        if self._connection is not None and not self._connection.closed:
            with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)


def is_database_fault(error: BaseException) -> bool:
    """True for an outage, a failover, a deadlock or a timeout; false for a bad statement."""
    error = unwrapped(error)
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    read_only_or_idle_or_locked = ("25006", "25P03", "55P03")
    return error.sqlstate.startswith(
        ("08", "28", "40", "53", "57", "58", *read_only_or_idle_or_locked)
    )
