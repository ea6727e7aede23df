"""Stripe's events, read from their own snapshot. Thin events have none, and so no facts."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from ackmark.envelope import Envelope
from ackmark.errors import Park
from ackmark.facts import AnyFact
from ackmark.senders.base import Context, Reading, json_object
from ackmark.senders.reading import reading, shaped
from ackmark.senders.stripe import StripeSource, connect, money
from ackmark.senders.stripe.objects import Event, account_in
from ackmark.senders.stripe.subscriptions import SUBSCRIPTION_TYPES, subscription_state

READERS = money.READERS | connect.READERS
READ_TYPES = READERS.keys() | SUBSCRIPTION_TYPES
CUT_SHORT = "Stripe sent only some of the items; grant the others, and then replay"


class StripeProcessor:
    def __init__(self, source: StripeSource, context: Context) -> None:
        self._source = source

    def __call__(self, envelope: Envelope) -> Reading:
        payload = json_object(envelope.body)
        event_type = payload.get("type")
        if not isinstance(event_type, str):
            raise Park("the event has no type")
        if payload.get("livemode") is (not self._source.livemode):
            # A live Connect endpoint also gets its accounts' test events, whatever it asked for.
            if self._source.livemode and payload.get("account"):
                return reading(event_type)
            raise Park("the event's `livemode` is not the source's")
        is_thin = payload.get("object") == "v2.core.event"
        if (event_type.removeprefix("v1.") if is_thin else event_type) not in READ_TYPES:
            return reading(event_type)
        facts = tuple if is_thin else partial(self._facts, payload, envelope)
        return replace(reading(event_type, facts), thin=is_thin)

    def _facts(self, payload: object, envelope: Envelope) -> Iterator[AnyFact]:
        event = shaped(payload, Event, "the event")
        if event.type in SUBSCRIPTION_TYPES:
            yield (state := subscription_state(event, self._source))
            is_cut_short = (event.data.object.get("items") or {}).get("has_more")
            # Only the replay of an event that was parked for this says that a person has seen it.
            is_known = CUT_SHORT in (envelope.parked_reason or "")
            if is_cut_short and state.grants_access and not is_known:
                raise Park(CUT_SHORT)
            return
        account = account_in(event.data.object, self._source.account_from)
        for fact in READERS[event.type](event):
            yield replace(fact, account=account) if account and hasattr(fact, "account") else fact
