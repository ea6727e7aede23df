"""AC-043."""

import time
from collections import Counter
from functools import partial

from ackmark_simulator.blackbox.effects import deliver
from ackmark_simulator.courier import Patience
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.local.emulator.control import AwsFault, Effect
from ackmark_simulator.local.faults import Fault
from ackmark_simulator.stores.stripe.sender import StripeSender

RATE = 20
UNTIL_ANSWERED = Patience(timeout=25, attempts=1)
PHASES: list[tuple[Effect, float, float]] = [
    # Effect, the share of calls that it strikes, and seconds.
    ("refuse", 1, 1),
    ("deny", 1, 0.4),
    ("throttle", 1, 0.4),
    ("refuse", 0.6, 1),
    ("lose-reply", 1, 1),
    ("drop", 1, 0.4),
    ("hang", 1, 2.5),
]
SINGLE: dict[Effect, tuple[int, str]] = {
    # The calls that one request makes, and the cause that its log line must name. A call that
    # fails is made once more, since an idle connection may have been closed.
    "refuse": (2, "answered 503 ServiceUnavailable"),
    "drop": (2, "Connection"),
    "garble": (2, "ConnectionError"),
    "feign": (1, "no message ID"),
}
IN_A_ROW = 8


def run(trial: LocalTrial) -> None:
    arena, faults = trial.arena, trial.arena.faults
    ingress = arena.local.function("ingress").name

    def on_sends(effect: Effect, share: float = 1) -> AwsFault:
        return AwsFault(
            effect=effect,
            operation="sqs:SendMessage*",
            caller=ingress,
            share=share,
            seed=trial.seed,
        )

    struck = []
    with arena.everyday_load(RATE):
        for effect, share, seconds in PHASES:
            trial.say(f"SQS: {effect}")
            with faults.aws(on_sends(effect, share)) as fault:
                time.sleep(seconds)
                wait_for(lambda: fault.landed >= 2, 5)
            struck.append(fault)
            time.sleep(0.2)
        trial.say("killing the ingress mid-request")
        with faults.aws(on_sends("hang")) as holding:
            wait_for(lambda: holding.landed >= 3, 5)
            struck += [holding, faults.kill("ingress")]
        time.sleep(0.3)

    singles = {
        effect: _fail_one_request(trial, on_sends(effect), cause)
        for effect, (_, cause) in SINGLE.items()
    }
    _keep_the_connection(trial, ingress)
    trial.say("SQS is silent for as long as the ingress will wait")
    with faults.aws(on_sends("hang")) as silent:
        [status] = trial.courier.send(events := arena.events(1), patience=UNTIL_ANSWERED)
    if status != 200:
        trial.courier.send(events)

    trial.judge()
    answers = Counter(attempt.status for attempt in trial.attempts)
    trial.demand(
        "HTTP statuses that senders got",
        "200, 503 or none",
        ", ".join(f"{status or 'none'} ({n} times)" for status, n in answers.most_common()),
        answers.keys() <= {200, 503, None},
    )
    for effect, (fault, explained) in singles.items():
        trial.demand_that(f"A 503, logged with its event and cause, if {fault.name}", explained)
        calls, _ = SINGLE[effect]
        trial.demand("Its calls to SQS", f"at least {calls}", fault.landed, fault.landed >= calls)
        struck.append(fault)
    trial.need_landed(*struck, silent)


def _fail_one_request(trial: LocalTrial, effect: AwsFault, cause: str) -> tuple[Fault, bool]:
    """Also returns whether it got a 503, and a log line with its event and this cause."""
    arena, event = trial.arena, trial.arena.sender(StripeSender).charge()
    trial.courier.wait_for_stragglers()
    with arena.faults.aws(effect) as fault:
        [status] = trial.courier.send([event], patience=UNTIL_ANSWERED)
    lines = arena.logged("ingress", fault.start, "unavailable")
    named = any(it.get("event_id") == event.id and cause in it["error"] for it in lines)
    trial.courier.send([event] * (status != 200))
    return fault, status == 503 and named


def _keep_the_connection(trial: LocalTrial, ingress: str) -> None:
    arena = trial.arena
    before = arena.local.emulator.connections(ingress)
    for _ in range(IN_A_ROW):
        trial.courier.send([arena.sender(StripeSender).charge()])
    opened = arena.local.emulator.connections(ingress) - before
    what = f"New connections to AWS for {IN_A_ROW} requests in a row"
    trial.demand(what, f"under {IN_A_ROW}", opened, opened < IN_A_ROW)


SCENARIO = Scenario(
    id="AC-043",
    name="sqs-faults",
    title="Nothing is acknowledged that has not been durably recorded.",
    local=run,
    deployed=partial(deliver, count=200),
)
