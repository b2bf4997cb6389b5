"""Simulated time. Coroutines take turns on one thread, and one seeded source makes every choice."""

import heapq
import itertools
import random
import types
from dataclasses import dataclass

START = 1_000_000.0
FAULTS_S = 30.0


@dataclass
class Process:
    """What crashes or freezes as one."""

    alive: bool = True
    frozen_until: float = 0.0
    # Until then it runs, but its messages to and from the store are held up.
    stalled_until: float = 0.0

    def running(self, now):
        return self.alive and self.frozen_until <= now


@types.coroutine
def suspend(arrange):
    """Calls `arrange(process, resume)`, and returns what `resume` is given."""
    return (yield arrange)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = START
        self._agenda, self._order = [], itertools.count()
        # What `close` calls, the newest first.
        self.closers = []

    @property
    def faulty(self):
        return self.now < START + FAULTS_S

    def chance(self, probability):
        return self.random.random() < probability

    def fault(self, probability):
        return self.faulty and self.chance(probability)

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    async def pause(self, most_s):
        await suspend(lambda _, resume: self.after(self.random.uniform(0, most_s), resume))

    def when_running(self, process, action):
        if process.running(self.now):
            action()
        elif process.alive:
            # What was due during a freeze happens in any order afterwards.
            delay = process.frozen_until - self.now + self.random.random() / 10
            self.after(delay, lambda: self.when_running(process, action))

    def spawn(self, coroutine, process=None):
        process = process or Process()
        self.closers.append(coroutine.close)

        def resume(value=None):
            self.when_running(process, lambda: proceed(value))

        def proceed(value):
            try:
                arrange = coroutine.send(value)
            except StopIteration:
                return
            arrange(process, resume)

        self.after(0, resume)

    def run_for(self, seconds):
        end = self.now + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        self.now = end

    def close(self):
        while self.closers:
            self.closers.pop()()
