"""AC-042."""

import time
from dataclasses import replace

import urllib3

from ackmark.settings import SMOKE_SOURCE
from ackmark.telemetry import Metric
from ackmark_simulator.blackbox.forgeries import forge
from ackmark_simulator.courier import Patience
from ackmark_simulator.gate.arena import Arena
from ackmark_simulator.gate.config import UNPROCESSED
from ackmark_simulator.gate.trial import LocalTrial, Scenario, Trial
from ackmark_simulator.scenarios import reused_credentials
from ackmark_simulator.scenarios.large_events import BODY_LIMIT
from ackmark_simulator.stores import Forgery, Request, Sender, edges
from ackmark_simulator.stores.apple.sender import AppleSender
from ackmark_simulator.stores.google.sender import GoogleSender
from ackmark_simulator.stores.payments.sender import PaymentsSender
from ackmark_simulator.stores.stripe.sender import StripeSender

ONCE = Patience(timeout=30, attempts=1)
UNKNOWN_KEYS = 10
# By forgery. The reason decides whether a refusal may page, and where the runbook goes on.
REASONS = {
    "no credentials": "missing",
    "wrong key": "signature",
    "unpublished key": "signature",
    "stale timestamp": "stale",
    "expired token": "stale",
    "another audience": "audience",
    "untrusted chain": "chain",
    "a signature under another scheme": "malformed",
}


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    intake = arena.stack.outputs.intake_queue_url
    with reused_credentials.expiring_credentials(trial):
        sent_before, earlier = arena.queue(intake).sent, len(trial.attempts)
        forgeries = forge(trial)
        _try_other_doors(trial)
        _try_the_edges(trial)
        reused_credentials.reuse_signatures(trial)
        _name_unknown_keys(trial)
        _read_the_reasons(trial)
    _judge(trial, forgeries)

    paging = arena.total(Metric.UNAVAILABLE, trial.started)
    trial.demand("Strangers' requests that count towards an alarm", "none", paging, not paging)
    sends = arena.queue(intake).sent - sent_before
    genuine = sum(not attempt.forged for attempt in trial.attempts[earlier:])
    trial.demand("Sends to the intake queue", f"{genuine}, the genuine", sends, sends <= genuine)
    logs = b"".join(function.log.read_bytes() for function in arena.local.functions.values())
    trial.demand_none(
        "Forged events in the logs",
        (forgery.name for forgery in forgeries if forgery.notification.id.encode() in logs),
    )


def _try_other_doors(trial: LocalTrial) -> None:
    """Requests that the source that they are sent to cannot take, however well signed."""
    arena, urls = trial.arena, trial.arena.stack.outputs.hook_urls
    stripe, payments = arena.sender(StripeSender), arena.sender(PaymentsSender)
    trial.courier.send_as(event := stripe.charge(), accepted := stripe.sign(event))
    doors = {
        "another source of the same kind": (urls[UNPROCESSED], accepted, 401),
        "a source with no key": (urls[SMOKE_SOURCE], payments.sign(payments.charge()), 401),
        "the same, under an empty key": (
            urls[SMOKE_SOURCE],
            payments.sign(payments.charge(), ["whsec_"]),
            401,
        ),
        "no such source": (f"{stripe.url}-unknown", stripe.sign(stripe.charge()), 404),
        "too large": (stripe.url, Request({}, b" " * (BODY_LIMIT + 1)), 413),
    }
    wrong = []
    for name, (url, request, wanted) in doors.items():
        reply = urllib3.request("POST", url, headers=request.headers, body=request.body, timeout=30)
        if reply.status != wanted:
            wrong.append(f"{name}: {reply.status}")
    trial.demand_none("Misdirected or oversize requests that were not refused", wrong)


def _try_the_edges(trial: LocalTrial) -> None:
    """A 5xx is as wrong as a 200, since it would let a stranger page someone."""
    arena, wrong = trial.arena, []
    payments = arena.sender(PaymentsSender)
    request = payments.sign(event := payments.charge())
    svix = {name.replace("webhook-", "svix-"): value for name, value in request.headers.items()}
    timeless = payments.sign(other := payments.charge())
    timeless.headers["webhook-timestamp"] = "now"
    nameless = replace(payments.charge(), id="")
    signed = payments.sign(disguised := payments.charge())
    underscored = {name.replace("k-", "k_"): value for name, value in signed.headers.items()}
    cases = [
        edges.Edge("names with underscores", disguised, Request(underscored, signed.body)),
        edges.Edge("signed, with an empty ID", nameless, payments.sign(nameless)),
        edges.Edge("under Svix's names", event, Request(svix, request.body), genuine=True),
        edges.Edge("a time that is no number", other, timeless),
        *edges.of_shared_secret(arena.sender(StripeSender), "Stripe-Signature"),
        *edges.of_shared_secret(payments, "webhook-signature"),
        *edges.with_two_times(arena.sender(StripeSender), payments),
        *edges.of_google(arena.sender(GoogleSender)),
        *edges.of_apple(arena.sender(AppleSender), arena.local.identity.authority),
        *edges.garbled(arena.senders.values()),
    ]
    for name, event, request, genuine in cases:
        status = trial.courier.send_as(event, request, forged=not genuine, patience=ONCE)
        if status != (200 if genuine else 401):
            wrong.append(f"{event.source}, {name}: {status}")
    trial.demand_none("Wrong answers to requests that are only just valid or invalid", wrong)


def _name_unknown_keys(trial: LocalTrial) -> None:
    """A stranger must not be able to make the ingress call Google."""
    arena, play = trial.arena, trial.arena.sender(GoogleSender)
    [forgery] = [each for each in play.forgeries() if each.name == "unpublished key"]
    calls, began = arena.local.stores.calls, time.monotonic()
    before = calls["jwks"]
    for _ in range(UNKNOWN_KEYS):
        trial.courier.send_as(forgery.notification, forgery.request, forged=True)
    pauses = (time.monotonic() - began) / arena.stack.outputs.timings.unknown_key_pause
    fetches, most = calls["jwks"] - before, 2 + int(pauses)
    what = f"Fetches of Google's keys for {UNKNOWN_KEYS} tokens that name an unknown one"
    trial.demand(what, f"at most {most}", fetches, fetches <= most)


def _read_the_reasons(trial: LocalTrial) -> None:
    arena = trial.arena
    kinds: list[type[Sender]] = [StripeSender, PaymentsSender, AppleSender, GoogleSender]
    senders = [arena.sender(kind) for kind in kinds]
    cases = [(it.name, it.notification, it.request) for each in senders for it in each.forgeries()]
    cases += (
        it[:3] for it in edges.of_shared_secret(arena.sender(StripeSender), "Stripe-Signature")
    )
    wrong = []
    for name, event, request in (case for case in cases if case[0] in REASONS):
        began = time.time()
        trial.courier.send_as(event, request, forged=True, patience=ONCE)
        said = [line["Reason"] for line in arena.logged("ingress", began, "refused")]
        if said != [REASONS[name]]:
            wrong.append(f"{event.source}, {name}: {said}")
    trial.demand_none("Refusals that are logged with the wrong reason", wrong)


def _judge(trial: Trial[Arena], forgeries: list[Forgery]) -> None:
    trial.judge()
    archived = {envelope.identity for envelope in trial.arena.archived(trial.started)}
    forged = {(f.notification.source, f.notification.id): f.name for f in forgeries}
    trial.demand_none(
        "Forged events archived or parked", (forged[e] for e in archived & forged.keys())
    )


def run_deployed(trial: Trial[Arena]) -> None:
    _judge(trial, forge(trial))


SCENARIO = Scenario(
    id="AC-042",
    name="unauthenticated",
    title="An unauthenticated notification is refused before any work.",
    local=run,
    deployed=run_deployed,
)
