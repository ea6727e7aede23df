"""AC-046."""

import time
from contextlib import ExitStack

from ackmark.oncall.states import ReadStates
from ackmark.support import backoff
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.provision import FUNCTION, QUEUE
from ackmark_simulator.local.triggers import mapping_of
from ackmark_stacks.graph import Graph, redrive_of, settings_of

RATE = 15
CONNECTING = ("accounting", "monitor", "relay", "operator", "migrate")
OUTAGE_HOURS = 12
FAILOVER_SECONDS = 1.5
STOPPED_SECONDS = 5
"""Long enough for five receives, and for more failures than a handler is allowed."""


def run(trial: LocalTrial) -> None:
    arena, faults = trial.arena, trial.arena.faults
    # The crash below would catch such a commit only by luck.
    with faults.handler("accounting", "tell of a hasty commit") as hasty:
        trial.courier.send(events := [arena.event_for("accounting")])
        wait_for(lambda: not arena.lacking("accounting", events), 10)
    with arena.everyday_load(RATE), ExitStack() as later:
        trial.say("Postgres fails over")
        with faults.failed_over_database() as failed_over:
            time.sleep(FAILOVER_SECONDS)
        trial.say("Postgres slow")
        with faults.slow_database(0.5) as slow:
            time.sleep(1)
        trial.say("Postgres stopped")
        with faults.stopped_database() as stopped:
            until = time.time() + STOPPED_SECONDS
            answered = _answers(trial)
            time.sleep(max(until - time.time(), 0))
            backlog = arena.queue(arena.stack.outputs.consumers["accounting"].queue_url).depth
            # Each new connection needs its password.
            no_passwords = [
                later.enter_context(arena.failing(name, "secretsmanager:*")) for name in CONNECTING
            ]
        answered |= _answers(trial)
        wait_for(lambda: all(fault.landed >= 2 for fault in no_passwords), 10)

    trial.judge()
    trial.demand_none("Dead letters", (f"{n} in {q}" for q, n in arena.dead_letters().items()))
    trial.demand("Commits that did not wait for the disk", "none", hasty.landed, not hasty.landed)
    trial.demand_no_heartbeat(stopped)
    errors = [it["error"] for it in arena.logged("accounting", stopped.start, "deferred")]
    misleads = any("did not prove" in error for error in errors)
    trial.demand_that("The log tells an outage from an impostor", errors and not misleads)
    trial.demand_that("An operator's question and a migration meanwhile get an error", not answered)
    trial.demand_none(
        "Functions that kept a connection after it had turned read-only",
        sorted(arena.local.databases.proxy.stubborn),
    )
    hours = {name: seconds / 3600 for name, seconds in _outlasted(arena.local.graph).items()}
    trial.demand(
        "The outage that the declared retries outlast",
        f"at least {OUTAGE_HOURS} h",
        f"{min(hours.values()):.1f} h",
        min(hours.values()) >= OUTAGE_HOURS,
        (name for name in hours if hours[name] < OUTAGE_HOURS),
    )
    trial.need(
        "Backlog of accounting during the outage", f"at least {RATE}", backlog, backlog >= RATE
    )
    trial.need_landed(failed_over, slow, stopped, *no_passwords)


def _answers(trial: LocalTrial) -> bool:
    """The operator function to a question, or the migration to a deployment."""
    migrated, _ = trial.arena.local.function("migrate").invoke(b"{}")
    return trial.arena.operator_answers(ReadStates(consumer="accounting")) or migrated


def _outlasted(graph: Graph) -> dict[str, float]:
    """By queue, from the declared values, not the shortened ones."""
    queues = {queue.outputs["arn"]: queue for queue in graph.of_type(QUEUE)}
    seconds = {}
    for function in graph.of_type(FUNCTION):
        if mapping := mapping_of(graph, function):
            queue = queues[mapping.inputs["eventSourceArn"]]
            receives = redrive_of(queue)["maxReceiveCount"]
            retried = backoff.outage_outlasted(receives, settings_of(function).timings)
            seconds[queue.inputs["name"]] = min(retried, queue.inputs["messageRetentionSeconds"])
    return seconds


SCENARIO = Scenario(
    id="AC-046",
    name="db-outage",
    title="A slow or absent database grows the queue and loses nothing.",
    local=run,
)
