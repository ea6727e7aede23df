"""AC-054."""

import base64
import hmac
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ackmark.oncall.keys.key_list import add_key
from ackmark_simulator.gate.arena import wait_for
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.messages import misreported
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.scenarios import relay_runs
from ackmark_simulator.stores import KeyedSender, Notification
from ackmark_simulator.stores.payments.sender import PaymentsSender
from ackmark_simulator.stores.receiver import (
    REDIRECTED,
    RETRY_AFTER_SECONDS,
    UNDECODABLE,
    Answer,
    Offer,
)
from ackmark_simulator.stores.stripe.sender import StripeSender

RELAYED = "notifications"
WORTH_A_RETRY: list[Answer] = [300, 307, 400, 401, 404, 429, 500, 503, "drop"]
FRESH_SECONDS = 60
REQUEST_SECONDS = 10


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    outbox = Outbox(arena, RELAYED)
    everyones = Outbox.relayed(arena)
    for each in everyones:
        each.drain()

    relay_runs.invoke_the_relay(trial, outbox)
    relay_runs.gain_a_url(trial, outbox)
    given_up = _answer_badly(trial, outbox)
    _kill_the_relay(trial, outbox)
    _withhold_its_keys(trial, outbox)
    trial.demand_alarm(f"{RELAYED}-outbox")

    trial.say("retrying what was given up")
    arena.command("outbox", "retry", RELAYED)
    # A selection of `invoice.*` must not take this one.
    near_miss = arena.sender(StripeSender).event("invoice_payment.paid")
    trial.courier.send([*_with_long_numbers(arena), near_miss, *arena.events(len(arena.senders))])
    trial.judge()
    for each in everyones:
        each.drain()
    _judge_deliveries(trial, everyones)
    trial.demand_none(
        "Messages that are missing, unwanted, or not true to their event",
        misreported(arena, trial.started),
    )
    trial.demand_none("Given-up messages not delivered by a retry", given_up - outbox.taken())


def _with_long_numbers(arena: LocalArena) -> list[Notification]:
    stripe, payments = arena.sender(StripeSender), arena.sender(PaymentsSender)
    rate = {"rate": msgspec.Raw(b"0.1000000000000000055")}
    events = [stripe.event("invoice.upcoming"), stripe.charge(), payments.charge()]
    return [replace(event, payload=event.payload | rate) for event in events]


def _answer_badly(trial: LocalTrial, outbox: Outbox) -> set[str]:
    """Returns the IDs of the messages that the relay should give up."""
    trial.say("the receiver answers badly")
    scripts: list[list[Answer]] = [[answer, 204] for answer in WORTH_A_RETRY]
    scripts += [[200], [UNDECODABLE], ["ramble", 204]]
    with outbox.answering([[410], [500], *scripts]) as (gone, hopeless, *others):
        outbox.wait(lambda: outbox.finished() >= set(others))
        outbox.change("created_at = created_at - interval '6 hours'", hopeless)
        told = outbox.wait(lambda: outbox.said_overdue() > len(outbox.given_up()))
        # Time passes: one has used up its attempts, and the other has outlived every retention.
        outbox.change("attempts = 1000, next_attempt_at = now()", hopeless)
        outbox.change("created_at = created_at - interval '100 years'", gone)
        outbox.wait(lambda: outbox.finished() >= {gone, hopeless})
        outbox.hurry()

    offers = outbox.offers()
    trial.demand_none(
        "Outbox messages not retried until the receiver took them, or sent again after that",
        (
            f"answered {[offer.answer for offer in offers[id]]}"
            for id in others
            if sum(offer.taken for offer in offers[id]) != 1
        ),
    )
    trial.demand_none(
        "Retries that came sooner than Retry-After asked",
        (
            id
            for id in others
            for first, second in zip(offers[id], offers[id][1:], strict=False)
            if first.answer == 429 and second.at - first.at < RETRY_AFTER_SECONDS
        ),
    )
    trial.demand_none(
        "Messages not given up after a 410, or after the last attempt",
        {gone, hopeless} - outbox.given_up() or [gone] * (len(offers[gone]) - 1),
    )
    followed = (id for id in others if any(offer.query == REDIRECTED for offer in offers[id]))
    trial.demand_none("Redirects that were followed", followed)
    trial.demand_that("An old message counts as overdue while it is still retried", told)
    cut_off = trial.arena.local.stores.receiver.cut_off
    took = cut_off[others[-1]] if wait_for(lambda: others[-1] in cut_off, 2) else None
    trial.demand_timely(
        "A 200 whose body never ends",
        "is taken without it",
        "still read" if took is None else f"taken after {took:.0f} s",
        took is not None and took < REQUEST_SECONDS - 1,
    )
    return {gone, hopeless}


def _kill_the_relay(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("killing the relay mid-request")
    arena = trial.arena
    with outbox.answering([["drop", 204]], first=lambda: arena.faults.kill("relay")):
        outbox.drain()


def _withhold_its_keys(trial: LocalTrial, outbox: Outbox) -> None:
    trial.say("Secrets Manager refuses the relay, and a key is added")
    arena, new = trial.arena, KeyedSender.new_secret()
    with arena.failing("relay", "secretsmanager:*") as refusing:
        add_key(arena.stack, RELAYED, new, wait=False)
        time.sleep(arena.stack.outputs.timings.key_max_age)
        [id] = outbox.fill(1)
        outbox.wait(lambda: id in outbox.offers() or outbox.has_failed(id))
        early = id in outbox.offers()
    outbox.drain()
    trial.demand_that("Nothing is sent while the signing keys cannot be read", not early)
    trial.demand_that(
        "A message is signed under a new key as well as the old",
        any(_signed(offer, new) for offer in outbox.offers().get(id, ())),
    )
    trial.need_landed(refusing)


def _judge_deliveries(trial: LocalTrial, outboxes: Sequence[Outbox]) -> None:
    """Every message since the stack started."""
    total, undelivered, altered, unsigned = 0, list[str](), list[str](), list[str]()
    untyped = list[str]()
    for outbox in outboxes:
        secret = trial.arena.local.identity.secret(outbox.consumer)
        messages, offers = outbox.messages(), outbox.offers()
        total += len(messages)
        undelivered += (messages.keys() - outbox.taken()) | outbox.unrecorded()
        for id, its in offers.items():
            if any(_content(offer) != messages.get(id) for offer in its):
                altered.append(id)
            if not all(_signed(offer, secret) for offer in its):
                unsigned.append(id)
            if any(offer.headers.get("content-type") != "application/json" for offer in its):
                untyped.append(id)
    trial.demand_none(
        f"Of {total:,} outbox messages, those that the receiver never took", undelivered
    )
    trial.demand_none("Requests whose webhook-id or content is not their message's", altered)
    trial.demand_none("Requests that do not say that they are JSON", untyped)
    trial.demand_none("Requests with no fresh, valid signature", unsigned)


def _content(offer: Offer) -> tuple[Any, Any] | None:
    try:
        said = json.loads(offer.body)
        return said["type"], said["data"]
    except (ValueError, KeyError, TypeError):
        return None


def _signed(offer: Offer, secret: str) -> bool:
    headers = offer.headers
    timestamp = headers.get("webhook-timestamp", "")
    signed = f"{offer.webhook_id}.{timestamp}.".encode() + offer.body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    return (
        f"v1,{base64.b64encode(digest).decode()}" in headers.get("webhook-signature", "").split()
        and timestamp.isdecimal()
        and abs(offer.at - int(timestamp)) < FRESH_SECONDS
    )


SCENARIO = Scenario(
    id="AC-054",
    name="outbound",
    title="Each outbox message is delivered at least once, signed, and under one ID.",
    local=run,
    place="second stack",
)
