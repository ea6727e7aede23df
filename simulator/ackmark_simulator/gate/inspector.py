"""What is watched during every scenario: payloads arrive as they were sent, and nothing leaks."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psycopg

from ackmark.storage.archive import position
from ackmark.storage.erasures import ERASED_BODY
from ackmark_simulator.courier import Courier
from ackmark_simulator.gate.canaries import Canaries
from ackmark_simulator.history import PLANTED, Identity
from ackmark_simulator.local.handler_faults import SIGHTINGS, Sighting, content_of
from ackmark_simulator.local.stack import LocalStack
from ackmark_stacks.config import parse_config

LATE_OBJECT_SECONDS = 30
# What Ackmark keeps about events. Their business rows and the outbox's data are meant to hold more.
RECORDS = """
SELECT 'a receipt', receipt::text FROM ackmark.receipts AS receipt WHERE applied_at >= %(since)s
UNION ALL SELECT 'a recorded failure', failure::text FROM ackmark.failures AS failure
UNION ALL SELECT 'the index', line::text FROM ackmark.deliveries AS line
    WHERE routed_at >= %(since)s
UNION ALL SELECT 'an outbox error', last_error FROM ackmark.outbox WHERE last_error IS NOT NULL
"""


class Inspector:
    """Each look covers what has happened since the last."""

    def __init__(self, local: LocalStack, courier: Courier) -> None:
        self.canaries = Canaries()
        self.searched = 0
        """Bytes."""
        self.archived: defaultdict[Identity, list[str]] = defaultdict(list)
        """The content of each delivery in the archive."""
        self.erased: set[Identity] = set()
        """Events whose payloads the archive must not hold."""
        self.erased_in_queue: set[Identity] = set()
        """Events that consumers must empty, though the archive holds them whole."""
        self._local = local
        self._requests = courier.requests = []
        self._bodies: defaultdict[Identity, set[bytes]] = defaultdict(set)
        self._objects: set[str] = set()
        self._listed_at = self._searched_at = float(LATE_OBJECT_SECONDS)
        self._offsets: defaultdict[Path, int] = defaultdict(int)
        self._shown: list[tuple[str, bytes]] = []
        self._sightings = local.handler_faults_file.with_name(SIGHTINGS)
        self._sightings.write_bytes(b"")

    def show(self, place: str, text: bytes) -> None:
        """More text that must give nothing away."""
        self._shown.append((place, text))

    def altered(self) -> list[str]:
        """The archive against what was sent, and what consumers were given against the archive."""
        self.learn()
        seen = msgspec.json.Decoder(Sighting).decode_lines(self._new_lines(self._sightings))
        found = list(self._read_archive())
        found += (
            f"{each.consumer}: {each.source}/{each.event_id}"
            for each in seen
            if each.source != PLANTED
            and each.content not in self.archived.get((each.source, each.event_id), ())
            and (each.source, each.event_id) not in self.erased_in_queue
        )
        return sorted(set(found))

    def leaks(self) -> list[str]:
        self.learn()
        self._learn_secrets()
        texts: defaultdict[str, list[bytes]] = defaultdict(list)
        for place, text in [*self._logs(), *self._records(), *self._shown]:
            texts[place].append(text)
            self.searched += len(text)
        self._shown.clear()
        return sorted(
            f"{place} holds {kind}"
            for place, parts in texts.items()
            for kind in self.canaries.found_in(b"\n".join(parts))
        )

    def learn(self) -> None:
        """What the senders have sent."""
        while self._requests:
            event, request = self._requests.pop()
            self.canaries.add_request(event, request)
            body = ERASED_BODY if (event.source, event.id) in self.erased else request.body
            self._bodies[event.source, event.id].add(hashlib.sha256(body).digest())

    def _learn_secrets(self) -> None:
        manager = self._local.emulator.client("secretsmanager")
        for token in list(self._local.stores.play.accounts.expiries):
            self.canaries.add_secret(token)
        for secret in manager.list_secrets(MaxResults=100)["SecretList"]:
            if secret.get("SecretVersionsToStages"):
                stored = manager.get_secret_value(SecretId=secret["Name"])["SecretString"]
                json.loads(stored, object_hook=self._learn_values)

    def _learn_values(self, fields: dict[str, object]) -> None:
        for name, value in fields.items():
            if isinstance(value, str) and name not in ("host", "dbname"):
                self.canaries.add_secret(value)

    def _read_archive(self) -> Iterator[str]:
        archive = self._local.stack.archive
        after = position(datetime.fromtimestamp(self._listed_at - LATE_OBJECT_SECONDS, UTC))
        self._listed_at = time.time()
        for key in set(archive.keys(after)) - self._objects:
            self._objects.add(key)
            for envelope in archive.read(key):
                self.archived[envelope.identity].append(content_of(envelope))
                sent = self._bodies.get(envelope.identity)
                if sent and hashlib.sha256(envelope.body).digest() not in sent:
                    yield f"the archive: {envelope.source}/{envelope.id}"

    def _logs(self) -> Iterator[tuple[str, bytes]]:
        consumers = parse_config(self._local.config).consumers
        for function in self._local.functions.values():
            text, consumer = self._new_lines(function.log), consumers.get(function.log.stem)
            if consumer and not (consumer.handler or "ackmark.").startswith("ackmark."):
                # What the user's own handlers print is the user's choice.
                text = b"\n".join(line for line in text.splitlines() if b'"component":' in line)
            yield function.log.name, text
        for notice in self._local.watcher.notices:
            yield "an alarm's notice", f"{notice.alarm} {notice.description}".encode()

    def _records(self) -> Iterator[tuple[str, bytes]]:
        since = datetime.fromtimestamp(self._searched_at - LATE_OBJECT_SECONDS, UTC)
        self._searched_at = time.time()
        for url in set(self._local.database_urls.values()):
            with psycopg.connect(url) as connection:
                for place, text in connection.execute(RECORDS, {"since": since}):
                    yield place, text.encode()

    def _new_lines(self, path: Path) -> bytes:
        with path.open("rb") as file:
            file.seek(self._offsets[path])
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offsets[path] += len(whole + newline)
        return whole
