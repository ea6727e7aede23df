"""One chaos run: load, overlapping faults, then heal, drain and record."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from random import Random

from ackmark.oncall.keys.key_list import add_key, retire_key
from ackmark_simulator.chaos import schedule
from ackmark_simulator.chaos.record import Record
from ackmark_simulator.chaos.schedule import (
    AnyStep,
    Aws,
    Commit,
    Forge,
    Freeze,
    Handler,
    Kill,
    Outside,
    Postgres,
    Rotate,
)
from ackmark_simulator.courier import Patience
from ackmark_simulator.gate.local_arena import LocalArena
from ackmark_simulator.gate.outboxes import Outbox
from ackmark_simulator.gate.results import Span
from ackmark_simulator.lifecycles import Plan, plan
from ackmark_simulator.local.faults import Fault
from ackmark_simulator.stores import KeyedSender, Notification
from ackmark_simulator.stores.apple.sender import AppleSender
from ackmark_simulator.stores.google.sender import GoogleSender

PATIENCE = Patience(timeout=3, pause=0.5, attempts=60, retries_refusals=True)
EVENTS_PER_LIFECYCLE = 20
"""So that about a quarter of the traffic is whole lives, whose order matters."""
REPEATED_SHARE = 0.08
SLOW_DATABASE_SECONDS = 0.2
MOST_OPEN_REQUESTS = 64
MOST_QUEUED = 1000


class Storm:
    def __init__(self, arena: LocalArena, seed: int) -> None:
        self._arena = arena
        self._seed = seed
        self._rotating: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._database = threading.Lock()
        self._sent = 0
        self._forgeries = {name: sender.forgeries() for name, sender in arena.senders.items()}

    def run(self, duration: float, rate: float, replay: str) -> Record:
        arena = self._arena
        steps = schedule.draw(self._seed, duration, list(arena.senders), arena.consumers)
        # Two instances of one consumer, so that they can race.
        arena.local.function(Random(self._seed).choice(arena.consumers)).scale(2)
        events = round(duration * rate)
        lives = plan(arena.senders, max(events // EVENTS_PER_LIFECYCLE, 1), self._seed)

        with arena.courier.stream(rate, self._traffic(lives, events), self._is_behind) as sending:
            with ThreadPoolExecutor(64) as threads:
                strikes = []
                for step in steps:
                    # By the traffic's clock, so that a slow machine gets the same mix.
                    while (left := step.at - self._sent / rate) > 0 and not sending.done():
                        time.sleep(left)
                    strikes.append(threads.submit(self._strike, step))
            for strike in strikes:
                strike.result()
            sending.result()

        stuck = arena.drain()
        return Record(
            replay=replay,
            schedule=steps,
            faults=[Span(f.name, f.start, f.end or f.start, f.landed) for f in arena.faults.log],
            history=arena.history(),
            stuck=stuck,
            dead_letters=arena.dead_letters(),
            book_differences=arena.differences(lives),
            undelivered=self._undelivered(),
        )

    def _is_behind(self) -> bool:
        """AWS would scale out. Here the senders' retries would starve the stack for good."""
        arena = self._arena
        queues = arena.local.watcher.queues
        depths = (queues[name].depth for name in arena.working_queues().values() if name in queues)
        return (
            arena.courier.open_requests > MOST_OPEN_REQUESTS or max(depths, default=0) > MOST_QUEUED
        )

    def _undelivered(self) -> list[str]:
        """Outbox messages that the receiver never took, once their waits have been cut short."""
        found: list[str] = []
        for outbox in Outbox.relayed(self._arena):
            outbox.drain()
            found += sorted(outbox.messages().keys() - outbox.taken())
        return found

    def _traffic(self, lives: Plan, count: int) -> Iterator[Notification]:
        random = Random(f"traffic/{self._seed}")
        for round in lives.rounds:
            round.prepare()
            others = self._arena.events(max(count // len(lives.rounds) - len(round.deliveries), 0))
            events = round.deliveries + others
            events += random.sample(events, int(len(events) * REPEATED_SHARE))
            random.shuffle(events)
            for event in events:
                self._sent += 1
                yield event

    def _strike(self, step: AnyStep) -> None:
        match step:
            case Kill():
                self._arena.faults.kill(step.function)
            case Rotate():
                with self._rotating[step.source]:
                    self._rotate(step.source)
                self._note(f"{step.source} rotated", 1)
            case Forge():
                send = self._arena.courier.send_as
                forgeries = self._forgeries[step.source]
                refused = [send(f.notification, f.request, forged=True) == 401 for f in forgeries]
                self._note(f"{step.source} forged", sum(refused))
            case Postgres():
                # On a busy machine, its restart can outlast the schedule's gap.
                with self._database, self._lasting(step):
                    time.sleep(step.seconds)
            case _:
                with self._lasting(step):
                    time.sleep(step.seconds)

    def _lasting(
        self, step: Freeze | Aws | Postgres | Commit | Handler | Outside
    ) -> AbstractContextManager[Fault]:
        faults = self._arena.faults
        match step:
            case Freeze():
                return faults.frozen(step.function)
            case Aws():
                return faults.aws(step.call)
            case Commit():
                return faults.at_commit(step.consumer, "", step.moment)
            case Handler():
                return faults.handler(step.consumer, step.effect)
            case Outside():
                return faults.store(step.call, step.status)
            case Postgres(state="slow"):
                return faults.slow_database(SLOW_DATABASE_SECONDS)
            case Postgres(state="frozen"):
                return faults.frozen_database()
        return faults.stopped_database()

    def _rotate(self, source: str) -> None:
        arena, sender = self._arena, self._arena.senders[source]
        if isinstance(sender, GoogleSender):
            sender.rotate(notice=arena.stack.outputs.timings.unknown_key_pause)
        elif isinstance(sender, AppleSender):
            sender.rotate()
        elif isinstance(sender, KeyedSender):
            secret, old = sender.new_secret(), arena.key_versions[source]
            arena.key_versions[source] = add_key(arena.stack, source, secret)
            arena.courier.keys[source] = [secret]
            retire_key(arena.stack, source, old)

    def _note(self, name: str, landed: int) -> None:
        self._arena.faults.log.append(Fault(name, lambda: landed))
