"""A part of AC-052: cases do not depend on the order of events, or on how they are batched."""

from dataclasses import replace

from ackmark.consumers import fraud
from ackmark_simulator.gate.trial import LocalTrial

REFUNDED_PAYMENTS = 5
CASES = "SELECT kind, dispute_status FROM ackmark.fraud_cases WHERE account = %s ORDER BY 1"


def open_cases(trial: LocalTrial) -> None:
    arena = trial.arena
    if arena.loaded["fraud"] is not fraud.consumer:
        return
    sender = arena.payments_sender()
    disputed = sender.customer("naming_the_seller_once buy_once dispute win_dispute", trial.seed)
    charge, opened, won = disputed.notifications
    seller = {"seller_id": disputed.account}
    refunded = [
        replace(event, payload=event.payload | {"data": event.payload["data"] | seller})
        for n in range(1, REFUNDED_PAYMENTS + 1)
        for event in sender.customer("buy_once refund", trial.seed + n).notifications
    ]
    trial.say("a dispute in reverse, and a seller's refunds in one batch")
    trial.courier.send([won])
    arena.drain()
    arena.send_as_one_batch("fraud", [opened, *refunded])
    arena.drain()
    trial.courier.send([charge])
    arena.drain()
    with arena.connect("fraud") as database:
        cases = database.execute(CASES, [disputed.account]).fetchall()
    trial.demand(
        "The seller's fraud cases",
        "a dispute that is won, and one of repeated refunds",
        ", ".join(" ".join(map(str, filter(None, case))) for case in cases) or "none",
        cases == [("dispute", "won"), ("repeated_refunds", None)],
    )
