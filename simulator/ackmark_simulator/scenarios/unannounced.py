"""A part of AC-052: what Google changes without a notification is found by the stack itself."""

from ackmark.consumer import BUILT_IN
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.trial import LocalTrial
from ackmark_simulator.lifecycles import plan_for
from ackmark_simulator.stores.google.sender import GoogleSender
from ackmark_simulator.stores.google.stories import UNANNOUNCED
from ackmark_stacks.config import parse_config

# The gate's stack makes no second pass by itself, so that no other scenario meets one.
LET_TIME_PASS = "UPDATE ackmark.rereading SET began_at = began_at - interval '30 days'"
PATIENCE_SECONDS = 40


def find_changes(trial: LocalTrial) -> None:
    arena = trial.arena
    consumers = parse_config(arena.local.config).consumers
    readers = [n for n in ("subscriptions", "accounting") if consumers[n].handler == BUILT_IN[n]]
    if not readers:
        return
    sender = arena.sender(GoogleSender)
    stories = [(sender, story) for story in UNANNOUNCED]
    lives = plan_for(stories, f"unannounced/{trial.seed}", in_order=True)
    for round in lives.rounds:
        round.prepare()
    trial.say("a consumption, a refund and a longer grace that Google does not announce")
    trial.courier.send([event for round in lives.rounds for event in round.deliveries])
    arena.drain()
    stale = len(arena.differences(lives))
    trial.need("Differences that no notification mends", "at least 1", stale, stale)

    for customer in lives.customers:
        sender.tell_api("google", customer.api_state())
    # There is only one pass, so a finding that SQS refuses must keep its request in the queue.
    with arena.failing("router", "sqs:SendMessageBatch", "fail-entries") as refused:
        for name in readers:
            with arena.connect(name) as database:
                database.execute(LET_TIME_PASS)
        wait_for(lambda: refused.landed, PATIENCE_SECONDS / 2)
    wait_for(lambda: not arena.differences(lives), PATIENCE_SECONDS, poll=0.5)
    trial.demand_none("Unannounced changes that the stack missed", arena.differences(lives))
    trial.need_landed(refused)
