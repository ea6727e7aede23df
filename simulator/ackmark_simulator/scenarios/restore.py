"""AC-062."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from ackmark.consumers import subscriptions
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.backup import Backup
from ackmark_simulator.stores import Notification

MESSAGES = """
SELECT webhook_id FROM ackmark.outbox WHERE consumer = 'notifications' AND event_id = ANY(%s)
"""
VERSIONS = """
SELECT subscription_id, version FROM ackmark.subscription_states WHERE subscription_id IN (
    SELECT subscription_id FROM ackmark.subscription_reports WHERE event_id = ANY(%s)
)
"""
UNSETTLE = """
WITH gone AS (DELETE FROM ackmark.subscription_states WHERE subscription_id = %s RETURNING *)
INSERT INTO ackmark.unsettled (consumer, source, environment, name, event_id, replayed)
SELECT 'subscriptions', source, environment, subscription_id, report.event_id, false
FROM gone JOIN ackmark.subscription_reports AS report USING (source, environment, subscription_id)
"""


def run(trial: LocalTrial) -> None:
    arena, since = trial.arena, datetime.now(UTC).isoformat()
    backups = [Backup(url) for url in set(arena.local.database_urls.values())]
    events = [*arena.events(6), arena.event_for("subscriptions"), arena.event_for("accounting")]
    trial.courier.send(events)
    arena.drain()
    messages, versions = _told(arena, events)

    trial.say("restoring a backup from before these events")
    for backup in backups:
        backup.restore()
    lost = arena.lacking("accounting", events)
    trial.need("Events that the restore lost", len(events), len(lost), len(lost) == len(events))
    if arena.loaded["notifications"].built_in:  # A handler of the user's need not emit anything.
        trial.need_that("They had made messages", messages)

    trial.say("replaying")
    with ThreadPoolExecutor(len(arena.consumers)) as pool:
        replay = ("replay", "--since", since, "--consumer")
        list(pool.map(lambda name: arena.command(*replay, name), arena.consumers))
    trial.judge()
    messages_now, versions_now = _told(arena, events)
    trial.demand_none("Messages that came back under another ID", sorted(messages ^ messages_now))
    gone_back = sum(versions_now.get(name, 0) < version for name, version in versions.items())
    trial.demand("Subscriptions whose version went back", "none", gone_back, not gone_back)
    if versions:
        _leave_unsettled(trial, events, min(map(str, versions)))


def _leave_unsettled(trial: LocalTrial, events: list[Notification], subscription: str) -> None:
    """A backup from the middle of an upgrade from 0.1.0 has facts that nothing has settled."""
    with trial.arena.connect("subscriptions") as database:
        database.execute(UNSETTLE, [subscription])
    trial.arena.local.function("migrate").invoke(b"{}")
    settled = subscription in _told(trial.arena, events)[1]
    trial.demand_that("A deployment settles what an upgrade left unsettled", settled)


def _told(arena: LocalArena, events: list[Notification]) -> tuple[set[str], dict[object, int]]:
    ids = [event.id for event in events]
    with arena.connect("notifications") as database:
        messages = {str(id) for (id,) in database.execute(MESSAGES, [ids])}
    if arena.loaded["subscriptions"] is not subscriptions.consumer:
        return messages, {}
    with arena.connect("subscriptions") as database:
        rows = database.execute(VERSIONS, [ids])
        return messages, {name: int(str(version)) for name, version in rows}


SCENARIO = Scenario(
    id="AC-062",
    name="restore",
    title="After a restore, a replay brings back each effect once, and messages keep their IDs.",
    local=run,
)
