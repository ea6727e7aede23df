"""Mistakes in the monitor, patched in by its host."""

from unittest.mock import patch

from ackmark.monitoring import retention
from ackmark.monitoring.monitor import Monitor
from ackmark.telemetry import Metric


def expire_by_age_alone() -> None:
    retention.PER_CONSUMER["receipts"] = retention._expiry("receipts", "applied_at")


def beat_regardless() -> None:
    run = Monitor.run

    def run_and_beat(self: Monitor, deadline: float) -> bool:
        self.log("heartbeat", {Metric.MONITOR_HEARTBEAT: 1})
        return run(self, deadline)

    patch.object(Monitor, "run", run_and_beat).start()
