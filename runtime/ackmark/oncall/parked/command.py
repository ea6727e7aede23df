"""`ackmark parked`."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

import click
from msgspec import Struct
from msgspec.structs import replace

from ackmark.errors import AckmarkError
from ackmark.oncall.options import changes_stack, changing, reads_stack, require_found, wait_option
from ackmark.oncall.output import note, print_json, print_result, say, table
from ackmark.oncall.parked import listing as parked_events
from ackmark.oncall.parked.listing import ParkedEvent
from ackmark.oncall.queues import wait_until
from ackmark.oncall.resend import Sender
from ackmark.oncall.stack import Stack
from ackmark.oncall.wording import counted

ids_option = click.option("--id", "ids", multiple=True, help="Only this event. May be repeated.")
reason_option = click.option("--reason", help="Only those whose reason has this text.")


class Routed(Struct, frozen=True):
    source: str
    id: str
    outcome: str
    reason: str | None = None


@click.group()
def parked() -> None:
    """Authenticated events that the router could not publish."""


@parked.command("list")
@click.argument("source", required=False)
@reason_option
@click.option("--dismissed", is_flag=True, help="List the dismissed ones instead.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    metavar="N",
    help="At most this many of each source.",
)
@reads_stack
def list_(
    stack: Stack, source: str | None, reason: str | None, dismissed: bool, limit: int, as_json: bool
) -> None:
    """Parked events and why, oldest first, with each source's total."""
    stack.require_ingress("parked events")
    keys = parked_events.keys_by_source(stack, source, dismissed=dismissed)
    if source and not keys:
        stack.source(source)
    events = []
    for name, own in keys.items():
        some = parked_events.describe(stack, own, reason=reason, limit=limit)
        if len(some) == limit < len(own):
            note(f"{name} has {len(own):,} in all, and {limit:,} are listed; --limit lists more.")
        events += some
    events.sort(key=lambda event: event.received_at)
    if as_json:
        print_json({"events": events, "totals": {name: len(own) for name, own in keys.items()}})
    elif events:
        rows = ((e.source, e.id, e.received_at, e.reason) for e in events)
        table(["Source", "Event", "Accepted", "Reason"], rows)
    else:
        listed = f" to list, of {sum(map(len, keys.values())):,} in all" if keys else ""
        say(f"No {'dismissed' if dismissed else 'parked'} events{listed}.")


@parked.command()
@click.argument("source")
@ids_option
@reason_option
@wait_option
@changes_stack
def replay(
    stack: Stack, source: str, ids: tuple[str, ...], reason: str | None, wait: float, as_json: bool
) -> None:
    """Give them to the router again. Exits 1 unless every consumer then deals with them all.

    An event leaves parked/ only once it is published.
    """
    events = _find(stack, source, ids, reason)
    if events and not stack.source(source).processor:
        note(
            f"{source} has `processor: false` in these outputs, so expect them to be parked again."
        )
    plan = f"route {counted(len(events), 'parked event')} of {source} again, to every consumer."
    chosen = {"source": source, "ids": ids, "reason": reason}
    with changing(stack, "parked replay", plan, **chosen) as record:
        sender, now = Sender(stack, stack.outputs.consumers), datetime.now(UTC)
        sender.send(
            replace(envelope, replayed_at=datetime.now(UTC))
            for envelope in parked_events.envelopes(stack, events)
        )
        counts = sender.confirm(wait)
        outcomes = {event.id: Routed(source, event.id, "published") for event in events}
        left = partial(parked_events.envelopes, stack, events)
        # The router deletes the object just after it has published the event.
        wait_until(lambda: all(it.identity in sender.unconfirmed for it in left()), wait)
        for it in left():
            outcomes[it.id] = Routed(source, it.id, "waiting")
            if it.replayed_at and it.replayed_at >= now:
                outcomes[it.id] = Routed(source, it.id, "parked", it.parked_reason)
        routed = Counter(it.outcome for it in outcomes.values())
        counts |= {outcome: routed[outcome] for outcome in ("published", "parked", "waiting")}
        record |= counts
        if as_json:
            print_json(counts | {"events": list(outcomes.values())})
        else:
            said = "Published {published:,}, parked again {parked:,}, not yet routed {waiting:,}."
            say(said.format(**counts))
            if again := [(it.id, it.reason) for it in outcomes.values() if it.reason]:
                table(["Event", "Parked again because"], again)
        if still := len(events) - counts["published"]:
            raise AckmarkError(f"still parked: {counted(still, 'event')}")
        sender.require_confirmed()
    require_found(ids, (event.id for event in events), "parked events")
    if not (ids or reason):
        parked_events.require_readable(stack, source)


@parked.command()
@click.argument("source")
@ids_option
@reason_option
@click.option("--undo", is_flag=True, help="Park dismissed events again.")
@changes_stack
def dismiss(
    stack: Stack, source: str, ids: tuple[str, ...], reason: str | None, undo: bool, as_json: bool
) -> None:
    """Put them aside unapplied, so that the alarm clears. Nothing is deleted."""
    events = _find(stack, source, ids, reason, dismissed=undo)
    what = f"{counted(len(events), 'event')} of {source} to {'parked/' if undo else 'dismissed/'}"
    if events:
        chosen = {"source": source, "ids": [event.id for event in events], "undo": undo}
        with changing(stack, "parked dismiss", f"move {what}.", **chosen):
            parked_events.dismiss(stack, events, undo=undo)
    print_result(as_json, {"events": events}, f"Moved {what}.")
    require_found(ids, (event.id for event in events), "events")
    if not (ids or reason or undo):
        parked_events.require_readable(stack, source)


def _find(
    stack: Stack, source: str, ids: tuple[str, ...], reason: str | None, dismissed: bool = False
) -> list[ParkedEvent]:
    stack.require_ingress("parked events")
    keys = [parked_events.key_of(source, it, dismissed) for it in dict.fromkeys(ids)]
    keys = keys or parked_events.keys_by_source(stack, source, dismissed=dismissed).get(source, [])
    events = parked_events.describe(stack, keys, reason=reason)
    # A source that has left the config may still have events here.
    if not events:
        stack.source(source)
    return events
