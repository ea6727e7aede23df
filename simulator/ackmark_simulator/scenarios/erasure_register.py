"""A part of AC-064: how the register of erasures is read and written."""

import itertools
import time
from contextlib import suppress

from botocore.exceptions import ClientError

from ackmark.errors import DependencyError
from ackmark.oncall.erase import register_of
from ackmark.storage.erasures import KEY, Erasures, Register
from ackmark_simulator.gate.trial import LocalTrial

BATCHES, MOST_BATCHES = 4, 30
TRIES = 6


def read_sparingly(trial: LocalTrial) -> None:
    """It grows with each erasure, so no batch should pay for it."""
    arena, began = trial.arena, time.monotonic()
    with (
        arena.failing("router", "s3:ListBucket", "slow") as looks,
        arena.failing("router", "s3:GetObject", "slow", resource=f"*/{KEY}") as fetches,
    ):
        for sent in range(1, MOST_BATCHES + 1):
            trial.courier.send([arena.payments_sender().charge()])
            if arena.drain() or (sent >= BATCHES and looks.landed):
                break
    most = 1 + int((time.monotonic() - began) / (arena.stack.outputs.timings.archive_lag / 4))
    what = f"Looks at the register in {sent} batches"
    trial.demand(what, f"at most {most}", looks.landed, looks.landed <= most)
    trial.demand("Fetches of it while it is unchanged", "none", fetches.landed, not fetches.landed)


def write_among_rivals(trial: LocalTrial) -> None:
    """A rival writes between an erasure's reading of the register and its writing."""
    ours, theirs = (register_of(trial.arena.stack) for _ in range(2))
    rivals = itertools.count()

    def erase(user: str, overtaken: int) -> tuple[bool, bool, int]:
        """Whether it said that it was done, whether it was, and how often it tried."""
        users = []

        def digests(known: Erasures) -> list[str]:
            users.append(f"rival-{next(rivals)}")
            if len(users) <= overtaken:
                theirs.add(lambda it: [it.of_user(users[-1])])
            return [known.of_user(user)]

        said = False
        with suppress(DependencyError):
            ours.add(digests)
            said = True
        stored = theirs.read()
        return said, all(map(stored.has_user, [user, *users[:overtaken]])), len(users)

    both = erase("user-first", overtaken=1) == (True, True, 2)
    trial.demand_that("Two erasures at once are both registered", both)
    began = time.monotonic()
    fails = erase("user-last", overtaken=TRIES) == (False, False, TRIES)
    trial.demand_that(f"An erasure that is overtaken {TRIES} times says that it failed", fails)
    trial.demand_that("It pauses between its tries", time.monotonic() - began > 1)
    try:
        Register(trial.arena.stack.client("s3"), "gate-absent").add(lambda _: ())
    except (ClientError, DependencyError) as error:
        trial.demand_that("It blames no rival for an error of S3's", isinstance(error, ClientError))
