"""Run a Lambda handler in a long-lived process, fed the way Lambda would feed it."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, Queue
from typing import TYPE_CHECKING, Any

from ackmark.aws.clients import AWS_ERRORS, BATCH_ENTRIES, batches
from ackmark.errors import ConfigError, describe
from ackmark.telemetry import Log

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

LambdaHandler = Callable[[dict[str, Any], Any], dict[str, Any]]

LONG_POLL_SECONDS = 1
"""Short, because a stopping worker waits for its poll to end."""
STOP_POLL_SECONDS = 0.5


class Invocation:
    """The part of Lambda's context that the handlers use."""

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From a thread, since the interrupted code may hold the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@dataclass(frozen=True, kw_only=True)
class Worker:
    handler: LambdaHandler
    timeout: float
    stop: threading.Event
    log: Log

    def every(self, seconds: float, calls: Queue[dict[str, Any]] | None = None) -> None:
        """`calls` brings the events of invocations between the scheduled ones."""
        # A SimpleQueue waits for ever if its timeout passes while a signal is being handled.
        calls, due = calls or Queue(), 0.0
        while not self.stop.is_set():
            if (now := time.monotonic()) >= due:
                due = now + seconds
                self._invoke({})
                continue
            with suppress(Empty):
                self._invoke(calls.get(timeout=min(due - now, STOP_POLL_SECONDS)))

    def poll(self, sqs: "SQSClient", queue_url: str, *, batch_size: int, window: float) -> None:
        while not self.stop.is_set():
            try:
                records = _receive(sqs, queue_url, batch_size)
                if records and (reply := self._invoke({"Records": records})) is not None:
                    kept = {item["itemIdentifier"] for item in reply.get("batchItemFailures", ())}
                    _delete(sqs, queue_url, [r for r in records if r["messageId"] not in kept])
                if 0 < len(records) < batch_size:
                    self.stop.wait(window)  # Let the next batch gather.
            except AWS_ERRORS as error:
                self.log("queue unavailable", error=describe(error))
                self.stop.wait(1)

    def _invoke(self, event: dict[str, Any]) -> dict[str, Any] | None:
        try:
            return self.handler(event, Invocation(self.timeout))
        except ConfigError:
            raise
        except Exception as error:
            self.log("invocation failed", error=describe(error))
            return None


def _receive(sqs: "SQSClient", queue_url: str, batch_size: int) -> list[dict[str, Any]]:
    records: dict[str, dict[str, Any]] = {}
    while wanted := min(BATCH_ENTRIES, batch_size - len(records)):
        messages = sqs.receive_message(
            QueueUrl=queue_url,
            MaxNumberOfMessages=wanted,
            WaitTimeSeconds=0 if records else LONG_POLL_SECONDS,
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        ).get("Messages", [])
        for message in messages:
            records[message["MessageId"]] = {
                "messageId": message["MessageId"],
                "receiptHandle": message["ReceiptHandle"],
                "body": message["Body"],
                "attributes": message["Attributes"],
            }
        if len(messages) < wanted:
            break
    return list(records.values())


def _delete(sqs: "SQSClient", queue_url: str, records: list[dict[str, Any]]) -> None:
    # An entry that fails here is delivered again, and its receipt makes it a duplicate.
    for batch in batches(records):
        sqs.delete_message_batch(
            QueueUrl=queue_url,
            Entries=[
                {"Id": str(n), "ReceiptHandle": record["receiptHandle"]}
                for n, record in enumerate(batch)
            ],
        )
