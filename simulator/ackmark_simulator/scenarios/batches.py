"""AC-070. Its rules are in docs/architecture.md. Each story has an instance of its own."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.hand_fed import CONSUMER, Delivery, Fate, HandFed
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.history import PLANTED
from ackmark_simulator.scenarios import batch_sizes, renamed_events

LEASE_SECONDS, FIRST_BACKOFF_SECONDS, LEAST_JITTER = 30, 15, 0.75
RESERVED_SECONDS, PATIENCE_SECONDS, LONGEST_SECONDS = 10, 3, 15
ONE_TRY_SECONDS = RESERVED_SECONDS + PATIENCE_SECONDS + 2.5
"""An invocation with this long can begin a try with the least patience, but not with twice that."""
HOLD_RECEIPT = """
INSERT INTO ackmark.receipts (consumer, source, event_id, outcome) VALUES (%s, %s, %s, 'ignored')
"""
WAITING_FOR = "SELECT pid FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"


def run(trial: LocalTrial) -> None:
    with HandFed.start(trial.arena) as fed, ThreadPoolExecutor(4) as threads:
        _lose_the_connection(trial, fed)
        last = Delivery.new("third-strike", 4)
        fed.suspect(last, tries=2, strikes=2)
        with fed.handler("hang", last):
            # First, since a try does not count against an event once others have begun to hang.
            hanging = threads.submit(fed.feed, fed.instance(), [last])
            trial.need_that("An event hung for the third time", fed.has_struck(last))
            trial.say("events that are new, suspected, failing, slow and hanging")
            waiting = [_hand_over, _wait_for_a_lock, _hang_once, batch_sizes.after_a_slow_event]
            stories = [threads.submit(story, trial, fed) for story in waiting]
            for story in (_take_turns, _fail, _crash, renamed_events.overlap):
                story(trial, fed)
            for each in stories:
                each.result()
            batch_sizes.plan_for_full_tables(trial)
            batch_sizes.over_a_slow_link(trial, fed)
            hanging.result()
    error = fed.dead_letters.get(last.id, "")
    trial.demand_that("The third hang makes a dead letter that says where", "TimeUp at" in error)
    trial.judge()


def _lose_the_connection(trial: LocalTrial, fed: HandFed) -> None:
    instance, batch = fed.instance(), [Delivery.new("cut-off", 3)]
    with trial.arena.connect(CONSUMER) as rival, rival.transaction():
        rival.execute("LOCK ackmark.suspects")
        [fate] = fed.feed(instance, [Delivery.new("first")]).values()
    trial.demand_that("A first delivery costs no note among the suspects", not fate.kept)
    trial.arena.end_sessions(CONSUMER, CONSUMER)
    [fate] = fed.feed(instance, batch).values()
    trial.demand_that("An event whose connection has died is backed off", _backs_off(fate, 3))
    fed.feed(instance, batch)
    trial.demand_that("Its next try has a new connection", fed.transactions(batch))


def _take_turns(trial: LocalTrial, fed: HandFed) -> None:
    """Only an event that may have ended an invocation goes alone, and last if it did so alone."""
    receives = {"new": 1, "second": 2, "third": 3, "noted": 4, "tried": 5}
    new, second, third, noted, tried = (Delivery.new(*it) for it in receives.items())
    batch = [new, other := Delivery.new("new"), second, third, noted, tried]
    fed.suspect(noted, tries=0)
    fed.suspect(tried, tries=1)
    fates = fed.feed(instance := fed.instance(), batch)
    done, due = fed.transactions(batch), [{noted}, {second}, {new, other, third}, {tried}]
    trial.demand_timely("A batch's transactions", _told(due), _told(done), done == due)
    trial.demand_none("Applied events that are still suspects", _names(fed.suspects(batch)))

    first, again = Delivery.new("first"), Delivery.new("again", 2)
    for batch in ([first], [again], [Delivery.new("new"), Delivery.new("new")]):
        fates |= fed.feed(instance, batch)
    trial.demand_none(
        "Messages not leased once, but for a first delivery that is alone",
        _names(it for it, fate in fates.items() if fate.hidden != [LEASE_SECONDS] * (it != first)),
    )


def _fail(trial: LocalTrial, fed: HandFed) -> None:
    failing, deferred, rejected = map(Delivery.new, ("failing", "deferred", "rejected"))
    mates = [Delivery.new("mate") for _ in range(3)]
    with (
        fed.handler("fail", failing),
        fed.handler("defer", deferred),
        fed.handler("reject", rejected),
    ):
        fates = fed.feed(instance := fed.instance(), [failing, deferred, rejected, *mates])
        # An outage has used up receives, which must not lengthen the wait after a handler's error.
        later = [failing._replace(receives=9), deferred._replace(receives=4)]
        fates |= fed.feed(instance, later)
    trial.demand_none(
        "Events left for a later invocation, since another of their batch failed",
        _names(it for it in mates if fates[it].kept),
    )
    tries = {failing: 1, deferred: 1} | dict(zip(later, (2, 4), strict=True))
    trial.demand_none(
        f"Back-offs that do not start at {FIRST_BACKOFF_SECONDS} s and double",
        (
            f"{it.id}: {fates[it].back_in} s after try {n}"
            for it, n in tries.items()
            if not _backs_off(fates[it], n)
        ),
    )
    named = rejected.id in fed.dead_letters and fed.logged(rejected, "dead-lettered")
    trial.demand_that("A PermanentError makes a dead letter at once, and is logged", named)


def _crash(trial: LocalTrial, fed: HandFed) -> None:
    batch = _, killer = Delivery.new("innocent", 2), Delivery.new("killer", 2)
    with fed.handler("crash", killer):
        fed.feed(fed.instance(), batch)
    _demand_suspects(trial, fed, "after a crash", batch, {killer: 1})


def _hand_over(trial: LocalTrial, fed: HandFed) -> None:
    hung, mates = Delivery.new("hung", 2), [Delivery.new("mate"), Delivery.new("mate")]
    with fed.handler("hang", hung):
        seconds = RESERVED_SECONDS + LONGEST_SECONDS + 2
        fates = fed.feed(instance := fed.instance(), [hung, *mates], seconds)
    said = fates[hung].back_in
    trial.demand("The wait of what had no time left, after others were applied", 0, said, said == 0)
    _demand_suspects(trial, fed, "after a hang", [hung, *mates], {hung: 1})
    fed.feed(instance, mates := [Delivery.new("mate"), Delivery.new("mate")], ONE_TRY_SECONDS)
    done = fed.transactions(mates)
    trial.demand_timely("Patience once a commit has followed a hang", "the least", len(done), done)


def _wait_for_a_lock(trial: LocalTrial, fed: HandFed) -> None:
    batch = blocked, mate, tried = *map(Delivery.new, ("blocked", "mate")), Delivery.new("tried", 3)
    fed.suspect(tried, tries=1)
    instance, connect = fed.instance(), trial.arena.connect
    with connect(CONSUMER) as rival, connect(CONSUMER) as watching:
        rival.execute("SET idle_in_transaction_session_timeout = '10s'")
        rival.execute("BEGIN")
        rival.execute(HOLD_RECEIPT, [CONSUMER, PLANTED, blocked.id])
        began = time.monotonic()
        # There is time for a second try, unless it has more patience than the first.
        fates = fed.feed(instance, batch, ONE_TRY_SECONDS + PATIENCE_SECONDS)
        took, pid = time.monotonic() - began, rival.info.backend_pid
        gone = wait_for(lambda: not watching.execute(WAITING_FOR, [pid]).fetchall(), 3)
        rival.close()
    most = 2 * PATIENCE_SECONDS - 0.5
    trial.demand_timely("A batch's wait for a lock", f"{most} s", f"{took:.1f} s", took < most)
    trial.demand_that("Postgres stops waiting too", gone)
    trial.demand_none(
        "Events that are not backed off, though nothing was applied",
        _names(it for it in batch if not _backs_off(fates[it], it.receives)),
    )
    _demand_suspects(trial, fed, "after a timeout", batch, {blocked: 0, mate: 0, tried: 1})


def _hang_once(trial: LocalTrial, fed: HandFed) -> None:
    batch, instance = [Delivery.new("hung-once"), Delivery.new("mate")], fed.instance()
    with ThreadPoolExecutor(1) as thread, fed.handler("hang", batch[0]):
        feeding = thread.submit(fed.feed, instance, batch)
        fed.has_struck(batch[0])
        time.sleep(PATIENCE_SECONDS + 0.2)
    kept = [it for it, fate in feeding.result().items() if fate.kept]
    trial.demand_none("Events left over from a batch that hung once", _names(kept))
    _demand_suspects(trial, fed, "once that batch is applied", batch, {})


def _demand_suspects(
    trial: LocalTrial, fed: HandFed, when: str, batch: Sequence[Delivery], due: dict[Delivery, int]
) -> None:
    def told(tries: dict[Delivery, int]) -> str:
        return ", ".join(
            f"{name} ({n})" for name, n in zip(_names(tries), tries.values(), strict=True)
        )

    found = fed.suspects(batch)
    what = f"Suspects {when}, with their tries alone"
    trial.demand(what, told(due) or "none", told(found) or "none", found == due)


def _backs_off(fate: Fate, tries: int) -> bool:
    longest: int = FIRST_BACKOFF_SECONDS * 2 ** (tries - 1)
    return LEAST_JITTER * longest <= (fate.back_in or 0) <= longest


def _names(batch: Iterable[Delivery]) -> list[str]:
    return [it.id.rpartition("-")[0] for it in batch]


def _told(transactions: Iterable[set[Delivery]]) -> str:
    return ", ".join("+".join(sorted(_names(each))) for each in transactions)


SCENARIO = Scenario(
    id="AC-070",
    name="batches",
    title="A consumer applies together what it can, tries suspects alone, and backs off the rest.",
    local=run,
    place="second stack",
)
