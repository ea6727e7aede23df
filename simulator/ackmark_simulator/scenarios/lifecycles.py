"""AC-052."""

from ackmark_simulator.gate.trial import LocalTrial, Scenario
from ackmark_simulator.lifecycles import plan
from ackmark_simulator.scenarios import fraud_cases

LIFECYCLES = 200
DRAWN = 120


def run(trial: LocalTrial) -> None:
    arena = trial.arena
    lives = plan(arena.senders, DRAWN, trial.seed, named=True)
    for n, round in enumerate(lives.rounds, 1):
        trial.say(f"round {n} of {len(lives.rounds)}")
        round.prepare()
        trial.courier.send(round.deliveries)

    arena.drain()
    differences = arena.differences(lives)
    trial.demand_none(f"Differences from the books of {lives.lifecycles} lifecycles", differences)
    fraud_cases.open_cases(trial)
    trial.judge()
    repeats = len(trial.attempts) - len({attempt.identity for attempt in trial.attempts})
    trial.need(
        "Lifecycles", f"at least {LIFECYCLES}", lives.lifecycles, lives.lifecycles >= LIFECYCLES
    )
    trial.need("Repeated deliveries", "at least 1", repeats, repeats)


SCENARIO = Scenario(
    id="AC-052",
    name="lifecycles",
    title="State and money do not depend on delivery order.",
    local=run,
    place="alone",
)
