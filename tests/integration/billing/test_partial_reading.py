"""What can be read is published, in every processor, and only the rest waits."""

import dataclasses
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from ackmark.consumer import Consumer
from ackmark.consumers.forwarding import Forwarder
from ackmark.errors import DependencyError, Park
from ackmark.event import Event
from ackmark.facts import Charge, Ownership, SubscriptionState
from ackmark.senders import load_source
from ackmark.senders.base import PartlyDeferred, PartlyRead
from ackmark.senders.reading import independently, reading
from ackmark.senders.recovery import Recovered, Search
from ackmark.settings import Selection
from support.billing import edited, envelope_of, routed
from support.stripe_events import payload_of, stripe_event

TRANSACTION = "data.signedTransactionInfo"
ORIGIN = {"environment": "production", "occurred_at": datetime(2026, 1, 1, tzinfo=UTC)}
OWNED = Ownership(**ORIGIN, purchase_id="p1", grants_access=True)
PAID = Charge(**ORIGIN, payment_id="p1", amount=Decimal(1), currency="USD")


def part_of(stores, notification, reason):
    with pytest.raises(PartlyRead, match=reason) as raised:
        stores.read(notification)
    part = raised.value.part
    envelope = stores.envelope(notification)
    return Event.of(replace(envelope, id=f"{envelope.id}:part", type=part.type, facts=part.facts))


def failing(error):
    def read():
        raise error

    return read


def test_a_fact_that_cannot_be_stored_holds_back_no_other():
    with pytest.raises(PartlyRead, match="currency") as raised:
        reading("sale", lambda: [replace(PAID, currency="dollars"), OWNED])
    assert (raised.value.part.type, raised.value.part.facts) == ("sale:part", (OWNED,))


def test_with_nothing_readable_there_is_no_part():
    with pytest.raises(Park) as raised:
        reading("sale", lambda: [replace(PAID, currency="dollars")])
    assert type(raised.value) is Park


def test_a_failure_that_may_pass_is_tried_again_and_its_money_with_it():
    readers = failing(Park("no")), failing(DependencyError("not now")), lambda: [OWNED, PAID]
    with pytest.raises(PartlyDeferred, match="not now") as raised:
        reading("sale", lambda: independently(*readers))
    assert raised.value.part.facts == (OWNED,)


@pytest.mark.parametrize(
    "fields",
    [{"price": None}, {"currency": None}, {"price": "9.99"}, {"price": -1}, {"currency": "$"}],
)
@pytest.mark.parametrize(("story", "has_access"), [("buy renew", True), ("buy refund", False)])
def test_an_app_store_price_does_not_hold_back_access(stores, tables, fields, story, has_access):
    first, last = stores.customer("app-store", story).notifications
    part = part_of(stores, edited(last, TRANSACTION, **fields), "price|currency")
    assert part.type == f"{last.type}:part"
    for source in tables.in_every_order([stores.read(first), part]):
        assert tables.access(source, "has_access") == [(has_access,)]


def test_an_unknown_app_store_status_does_not_hold_back_money(stores):
    notification = edited(stores.senders["app-store"].charge(), "data", status=9)
    assert [type(fact) for fact in part_of(stores, notification, "status").facts] == [Charge]


def recovered(stores, customer):
    stores.senders["app-store"].record(customer.notifications, delivered=True)
    now, notes = datetime.now(UTC), []
    search = Search(since=now - timedelta(days=40), until=now, everything=True, note=notes.append)
    found = load_source(stores.configs["app-store"]).recover(stores.context("app-store"), search)
    ours = {each.id for each in customer.notifications}
    return [each for each in found if each.event_id in ours], notes


def test_recovery_brings_the_price_that_a_notification_left_out(stores, tables):
    customer = stores.customer("app-store", "without_prices buy renew refund_part")
    tables.apply(*(part_of(stores, each, "no price") for each in customer.notifications))
    assert (tables.access(), tables.balances()) == ([("revoked", False)], {})

    stores.senders["app-store"].record_transactions(customer.transactions)
    events, _ = recovered(stores, customer)
    assert len(events) == 3
    for each in events:
        envelope = envelope_of("app-store", each.body, each.event_id)
        tables.apply(routed(stores.processors["app-store"], envelope))
    [money] = customer.books.money.values()
    assert (tables.access(), tables.balances()) == ([("revoked", False)], {customer.account: money})


def test_a_price_is_taken_only_from_apples_word_on_the_same_transaction(stores):
    customer, sender = (
        stores.customer("app-store", "without_prices buy"),
        stores.senders["app-store"],
    )
    [event], notes = recovered(stores, customer)
    assert any("stays unknown" in note for note in notes)

    [own] = customer.transactions
    own = own | {"signedDate": own["purchaseDate"]}
    other = sender.signer.jws(own | {"transactionId": "1"})
    forged = f"{sender.signer.jws(own).rpartition('.')[0]}.{other.rpartition('.')[2]}"
    for jws, reason in [(other, "no price"), (forged, "failed verification")]:
        body = event.body[:-1] + f',"recoveredTransactionInfo":"{jws}"}}'.encode()
        with pytest.raises(Park, match=reason):
            stores.processors["app-store"](envelope_of("app-store", body))


def test_a_stripe_refund_total_that_is_out_of_range_does_not_hold_back_its_charge(stores):
    charge = {"id": "ch_1", "amount": 1000, "amount_refunded": 10**18}
    with pytest.raises(PartlyRead, match="out of range") as raised:
        stripe_event(stores, "charge.refunded", charge)
    assert [(type(it), it.amount) for it in raised.value.part.facts] == [(Charge, 10)]


def broken_facts(event_type, payload):
    raise KeyError("sku")


def more_facts(event_type, payload):
    return [OWNED] if event_type == "SUBSCRIBED" else []


def test_a_users_function_and_the_kinds_own_reading_do_not_hold_each_other_back(stores):
    [bought] = stores.customer("app-store", "buy").notifications
    broken = stores.processor("app-store", {"facts": f"{__name__}:broken_facts"})
    with pytest.raises(PartlyRead, match="the processor failed: KeyError") as raised:
        stores.read(bought, broken)
    assert raised.value.part.facts == stores.read(bought).facts

    adding = stores.processor("app-store", {"facts": f"{__name__}:more_facts"})
    with pytest.raises(PartlyRead, match="no price") as raised:
        stores.read(edited(bought, TRANSACTION, price=None), adding)
    assert [type(fact) for fact in raised.value.part.facts] == [SubscriptionState, Ownership]


def test_a_handler_of_every_type_runs_once_and_a_handler_of_facts_does_not_wait(stores):
    [bought] = stores.customer("app-store", "buy").notifications
    whole = stores.read(bought)
    part = part_of(stores, edited(bought, TRANSACTION, price=None), "no price")
    early = dataclasses.replace(part, id=f"{whole.id}:early", type="SUBSCRIPTION_REREAD")
    named_alike = dataclasses.replace(whole, id="order:part")

    def handled(*what):
        consumer = Consumer("mine")
        consumer.on(*what)(lambda event, tx: None)
        return [it for it in (part, early, whole, named_alike) if consumer.handlers_for(it)]

    assert handled("*") == [whole, named_alike]
    assert handled("SUBSCRIBED:part") == [part]
    assert handled("*", SubscriptionState) == [part, early, whole, named_alike]
    assert all(map(Forwarder("app", Selection()).handlers_for, (part, early, whole)))


def test_an_unknown_play_state_does_not_hold_back_money(stores):
    customer = stores.customer("play", "buy")
    state = customer.moments[-1].api_state
    [held] = state.values()
    held["purchase"]["subscriptionState"] = "SUBSCRIPTION_STATE_NEW"
    stores.senders["play"].tell_api("google", state)
    part = part_of(stores, customer.notifications[0], "no known state")
    assert [type(fact) for fact in part.facts] == [Charge]


def test_a_stripe_subscription_whose_items_are_cut_short_waits_for_a_person(stores):
    items = {"data": [{"price": {"id": "price_1", "product": "prod_1"}}], "has_more": True}
    subscription = {"id": "sub_1", "status": "active", "items": items}
    envelope = envelope_of("stripe", payload_of("customer.subscription.created", subscription))
    with pytest.raises(PartlyRead, match="only some of") as raised:
        stores.processors["stripe"](envelope)
    [state] = raised.value.part.facts
    assert (state.product_id, state.grants_access) == ("prod_1", True)
    replayed = replace(envelope, replayed_at=datetime.now(UTC), parked_reason=str(raised.value))
    assert stores.processors["stripe"](replayed).facts == (state,)

    # Nobody has been told of the missing items in these.
    recovered = Recovered(envelope.id, envelope.body).envelope("stripe", "stripe")
    for unseen in (recovered, replace(replayed, parked_reason="the source has no processor")):
        with pytest.raises(PartlyRead, match="only some of"):
            stores.processors["stripe"](unseen)
