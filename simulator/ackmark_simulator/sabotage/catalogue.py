"""Each sabotage, and the criterion that must fail on it."""

from collections.abc import Callable
from dataclasses import dataclass

from ackmark.errors import ConfigError
from ackmark_simulator.local.stack import Alteration
from ackmark_simulator.sabotage import graphs
from ackmark_stacks.graph import Graph


@dataclass(frozen=True)
class Sabotage:
    criterion: str
    alteration: Alteration


def _broken(
    criterion: str, patch: str | None = None, graph: Callable[[Graph], None] | None = None
) -> Sabotage:
    """A patch's module is named after the function that it breaks."""
    patches = {}
    if patch:
        patches[f"ackmark.functions.{patch.partition(':')[0]}.handler"] = f"{__package__}.{patch}"
    return Sabotage(criterion, Alteration(graph=graph, patches=patches))


def _trusting(function: str, patch: str) -> Sabotage:
    patches = {f"ackmark.functions.{function}.handler": f"{__package__}.trust:{patch}"}
    return Sabotage("AC-066", Alteration(patches=patches))


SABOTAGES = {
    "database-on-ack-path": _broken("AC-041", "ingress:write_first", graphs.ingress_has_database),
    "authentication-skipped": _broken("AC-042", "ingress:skip_authentication"),
    "everything-refused": _broken("AC-042", "ingress:refuse_everything"),
    "wrong-preset": _broken("AC-042", "ingress:mistype_a_preset"),
    "expired-signature-remembered": _broken("AC-042", "ingress:remember_proofs"),
    "silence-stored": _broken("AC-043", "ingress:take_silence_as_stored"),
    "ack-before-send": _broken("AC-043", "ingress:acknowledge_first"),
    "handler-stores-nothing": _broken("AC-043", "ingress:answer_and_store_nothing"),
    "refusal-stored": _broken("AC-043", "ingress:take_refusal_as_stored"),
    "dedupe-on-message-id": _broken("AC-044", "consumer:dedupe_on_message_id"),
    "settled-without-locks": _broken("AC-044", "consumer:settle_without_locks"),
    "former-ids-forgotten": _broken("AC-044", "consumer:forget_former_ids"),
    "settled-after-commit": _broken("AC-045", "consumer:settle_after_commit"),
    "receipt-before-write": _broken("AC-045", "consumer:commit_receipt_first"),
    "write-before-receipt": _broken("AC-045", "consumer:commit_write_first"),
    "delete-before-commit": _broken("AC-045", "consumer:delete_first"),
    "callbacks-dropped": _broken("AC-045", "consumer:drop_callbacks"),
    "too-few-receives": _broken("AC-046", graph=graphs.few_receives),
    "missing-permission": _broken("AC-046", graph=graphs.cannot_back_off),
    "heartbeat-while-blind": _broken("AC-046", "monitor:beat_regardless"),
    "shared-queue": _broken("AC-047", "consumer:serve_all_in_turn", graphs.one_subscription),
    "migration-as-master": _broken("AC-047", "migrate:run_as_master"),
    "key-version-in-identity": _broken("AC-048", "consumer:dedupe_per_key"),
    "retired-key-accepted": _broken("AC-048", "ingress:keep_retired_keys"),
    "alarm-on-queue-depth": _broken("AC-049", graph=graphs.alarm_on_depth),
    "dlq-alarm-without-action": _broken("AC-050", graph=graphs.silent_dead_letters),
    "unprocessed-store-dropped": _broken("AC-051", "router:drop_instead_of_parking"),
    "last-arrival-wins": _broken("AC-052", "consumer:last_arrival_wins"),
    "add-ons-forgotten": _broken("AC-052", "consumer:hold_only_the_plan"),
    "link-undone-by-store": _broken("AC-052", "consumer:let_the_store_undo_links"),
    "last-decision-wins": _broken("AC-052", "consumer:date_decisions_by_arrival"),
    "fees-left-with-sellers": _broken("AC-052", "consumer:let_sellers_keep_fees"),
    "dated-by-arrival": _broken("AC-052", "consumer:date_charges_by_arrival"),
    "play-never-read-again": _broken("AC-052", "monitor:reread_only_once"),
    "blind-reconciler": _broken("AC-053", "operator:find_nothing_missing"),
    "any-answer-delivered": _broken("AC-054", "relay:take_any_answer"),
    "relay-waits-for-the-slowest": _broken("AC-063", "relay:hold_idle_outboxes_unread"),
    "relay-never-woken": _broken("AC-063", "consumer:let_the_relay_sleep"),
    "failed-publish-counted": _broken("AC-055", "router:count_failed_entries"),
    "stale-keys-used": _broken("AC-056", "ingress:use_keys_for_ever"),
    "large-event-published-empty": _broken("AC-057", "router:publish_large_events_empty"),
    "dead-letter-dropped": _broken("AC-058", "router:drop_dead_letters"),
    "any-source-grants": _broken("AC-058", "router:let_any_source_grant"),
    "replay-unconfirmed": _broken("AC-059", "operator:take_any_receipt_for_the_replays"),
    "dead-letter-left-to-expire": _broken("AC-058", "monitor:let_dead_letters_expire"),
    "needed-receipt-expired": _broken("AC-059", "monitor:expire_by_age_alone"),
    "silence-delivered": _broken("AC-060", "relay:take_silence_as_delivered"),
    "crashes-not-counted": _broken("AC-060", "consumer:forgive_crashes"),
    "batches-never-sized": _broken("AC-060", "consumer:take_whole_batches"),
    "deadline-ignored": _broken("AC-065", "consumer:ignore_the_deadline"),
    "unfinished-event-deleted": _broken("AC-065", "consumer:forget_what_has_no_delay"),
    "read-only-connection-kept": _broken("AC-046", "relay:keep_the_connection"),
    "headers-dropped": _broken("AC-061", "ingress:drop_headers"),
    "payload-logged": _broken("AC-061", "ingress:log_payloads"),
    "random-message-ids": _broken("AC-062", "consumer:name_messages_at_random"),
    "pointer-without-source": _broken("AC-069", "consumer:resolve_pointers_by_id"),
    "parked-without-source": _broken("AC-069", "router:park_by_id"),
    "erased-without-source": _broken("AC-064", "router:erase_in_every_source"),
    "sweep-renames-nothing": _broken("AC-064", "operator:rename_nothing"),
    "rewritten-object-kept": _broken("AC-064", "monitor:keep_rewritten_objects"),
    "erasure-forgotten": _broken("AC-064", "router:forget_erasures"),
    "erased-id-recovered": _broken("AC-064", "router:take_any_replay_as_decided"),
    "skipped-event-called-applied": _broken("AC-064", "consumer:call_skipped_events_applied"),
    "any-database-trusted": _trusting("operator", "prefer_channel_binding"),
    "any-receiver-trusted": _trusting("relay", "skip_certificates"),
    "any-store-api-trusted": _trusting("router", "skip_certificates"),
    "any-responder-trusted": _trusting("router", "believe_any_responder"),
    "any-key-server-trusted": _trusting("ingress", "skip_certificates"),
    "wrong-key-taken-for-junk": _broken("AC-067", "ingress:take_a_wrong_key_for_junk"),
    "crashes-unwatched": _broken("AC-068", graph=graphs.watch_the_wrong_function),
    "back-off-never-grows": _broken("AC-070", "consumer:never_wait_longer"),
}


def find_sabotage(name: str) -> Sabotage:
    if name not in SABOTAGES:
        raise ConfigError(f"no sabotage is named {name!r}; see `ackmark gate --sabotage list`")
    return SABOTAGES[name]
