"""AC-056."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ackmark.oncall.keys.key_list import list_keys, restore_key, retire_key
from ackmark_simulator.courier import Patience
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.stores import Notification, Request, Sender
from ackmark_simulator.stores.apple.sender import AppleSender
from ackmark_simulator.stores.google.sender import GoogleSender

ONCE = Patience(timeout=20, attempts=1)
RESTARTING = (None, 500)
CAUSES = ("no active key", "secretsmanager answered 503", "Google's key list answered 503")


def run(trial: LocalTrial) -> None:
    arena, stack = trial.arena, trial.arena.stack
    keyed = list({sender.kind: sender for sender in arena.keyed}.values())
    source = keyed[0].source
    active = [key.version for key in list_keys(stack, source) if key.retired_at is None]
    trial.courier.send([keyed[0].event()])
    unanswered: list[Notification] = []

    trial.say("every key is retired, and then restored")
    _retire(trial, source, active)
    unanswered += _knock(trial, "to a warm instance with every key retired", keyed[:1])
    for version in active:
        restore_key(stack, source, version, wait=False)
    trial.courier.send([sender.event() for sender in keyed])

    trial.say("Secrets Manager is down for longer than a key list may be used")
    with arena.failing("ingress", "secretsmanager:*") as no_secrets, _only_refusals(trial):
        _retire(trial, source, active)
        unanswered += _knock(trial, "with a key list past its age", keyed)

    trial.say("a cold start with no keys to be had")
    with arena.faults.store("jwks", 503) as no_jwks:
        killed = arena.faults.kill("ingress")
        unanswered += _knock(trial, "with Google's key list down", [arena.sender(GoogleSender)])
    with arena.faults.store("jwks", None) as cut_off:
        time.sleep(stack.outputs.timings.unknown_key_pause)
        _answer(
            trial, event := unanswered[-1], arena.sender(GoogleSender).sign(event), forged=False
        )
    what = "Tries at Google's key list while one sender waits"
    trial.demand(what, "at most 1", cut_off.landed, cut_off.landed <= 1)
    unanswered += _knock(trial, "with every key retired", keyed[:1])

    def is_alarmed() -> bool:
        _answer(trial, unanswered[-1], keyed[0].sign(unanswered[-1]), forged=False)
        return "ingress-unavailable" in arena.notices("ALARM", trial.started)

    wait_for(is_alarmed, 10, poll=0.5)
    trial.demand_alarm("ingress-unavailable")
    for version in active:
        restore_key(stack, source, version, wait=False)
    trial.courier.send(unanswered)
    trial.judge()
    errors = [line["error"] for line in arena.logged("ingress", trial.started, "unavailable")]
    trial.demand_none(
        "Causes of a 503 that the log does not name",
        (cause for cause in CAUSES if not any(cause in error for error in errors)),
    )
    trial.need_landed(no_secrets, no_jwks, cut_off, killed)


def _retire(trial: LocalTrial, source: str, versions: list[str]) -> None:
    """And wait until no instance may still use them."""
    stack = trial.arena.stack
    for version in versions:
        retire_key(stack, source, version, even_if_last=True, wait=False)
    time.sleep(stack.outputs.timings.key_max_age)


@contextmanager
def _only_refusals(trial: LocalTrial) -> Iterator[None]:
    """Meanwhile, the App Store moves to a root that the source does not trust."""
    apple = trial.arena.sender(AppleSender)
    [forgery] = [each for each in apple.forgeries() if each.name == "untrusted chain"]
    alarm = f"{apple.source}-verification"

    def is_alarmed() -> bool:
        trial.courier.send_as(forgery.notification, forgery.request, forged=True, patience=ONCE)
        return trial.arena.has_paged(alarm, trial.started)

    with ThreadPoolExecutor(1) as threads:
        refusing = threads.submit(wait_for, is_alarmed, 10, poll=0.3)
        yield
    refusing.result()
    trial.demand_alarm(alarm)


def _knock(trial: LocalTrial, when: str, senders: Iterable[Sender]) -> list[Notification]:
    """A genuine event and a forgery from each. Returns the genuine ones, which are still owed."""

    def knock(sender: Sender) -> tuple[Notification, int | None, int | None]:
        event, [forgery] = sender.event(), [f for f in sender.forgeries() if f.name == "wrong key"]
        return (
            event,
            _answer(trial, event, sender.sign(event), forged=False),
            _answer(trial, forgery.notification, forgery.request, forged=True),
        )

    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(knock, senders))
    trial.demand_none(
        f"Requests {when} that were accepted, or genuine and refused",
        (
            f"{event.source}: {genuine} to a genuine event, {forged} to a forgery"
            for event, genuine, forged in answers
            if genuine != 503 or forged not in (401, 503)
        ),
    )
    return [event for event, _, _ in answers]


def _answer(
    trial: LocalTrial, event: Notification, request: Request, *, forged: bool
) -> int | None:
    """The first that comes from the ingress itself."""
    answers: list[int | None] = []

    def is_answered() -> bool:
        answers.append(trial.courier.send_as(event, request, forged=forged, patience=ONCE))
        return answers[-1] not in RESTARTING

    wait_for(is_answered, 20, poll=0.25)
    return answers[-1]


SCENARIO = Scenario(
    id="AC-056",
    name="key-outage",
    title="Without its keys the ingress accepts nothing, and refuses nothing genuine.",
    local=run,
)
