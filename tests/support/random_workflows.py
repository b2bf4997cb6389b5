"""Workflows that are drawn from a seed, and a ledger that notices when one of them breaks a promise."""

import asyncio
import itertools
import json
import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from noeta_client import v1 as pb
from noeta_server import Retry, StepFailed, TaskFailed, WaveFailed, workflow
from noeta_server.kernel.task import snapshot
from noeta_server.kernel.workflow.fold import apply
from noeta_server.kernel.workflow.state import RunState
from noeta_server.sdk.workflow.results import NeedsHuman

FLOW, CHILD = "random", "random_child"
SIGNALS = "red", "green"
# What may differ between two replays of a run.
CHANGES = "nothing", "code", "arguments"

_CALLS = ["step"] * 5 + ["shared"] * 2 + ["sleep", "signal", "approval", "value", "task", "wave", "notify"]
_BLOCKS = ["sequence", "gather", "race", "race", "queue", "group", "timeout", "clean_up", "handle", "detach"]
_DEPTH = 3
KINDS = {*_CALLS, *_BLOCKS}


@dataclass
class Plan:
    """A run's input."""

    seed: int
    changes: str = "nothing"
    generation: int = 0


class Node(NamedTuple):
    kind: str
    label: str
    children: list


class Refused(Exception):
    """What these workflows and their steps raise on purpose."""


def _draw(random, label, depth):
    if not depth or (depth < _DEPTH and random.random() < 0.4):
        return Node(random.choice(_CALLS), label, [])
    children = [_draw(random, f"{label}.{place}", depth - 1) for place in range(random.randint(2, 3))]
    return Node(random.choice(_BLOCKS) if depth < _DEPTH else "sequence", label, children)


def _count(node, kind):
    return (node.kind == kind) + sum(_count(child, kind) for child in node.children)


class Ledger:
    """The world outside the runs. `unit_s` is about how long a step or a wait takes."""

    def __init__(self, random, unit_s, broke, seen):
        self.random, self.unit_s, self.broke, self.seen = random, unit_s, broke, seen
        self._keys, self._starts, self._raises = defaultdict(set), Counter(), Counter()
        self._histories = {}
        self._draws = itertools.count()

    def workflows(self, version):
        """What a runner of that version hosts."""

        @workflow(name=FLOW, version=str(version))
        async def flow(ctx, plan: Plan):
            return await _Execution(self, ctx, plan, version).run()

        @workflow(name=CHILD, version="1")
        async def child(ctx, text):
            label = text.partition(" ")[0]

            async def act():
                # `check` counts these, since the number that is allowed depends on the parent's log.
                await self.effect(label, ctx.idempotency_key, "unsafe", most=math.inf)

            await ctx.sleep(Random(label).random() * self.unit_s)
            await ctx.step("act", act)
            if Random(label).random() < 0.15:
                raise StepFailed("refused", unknown=False)

        return flow, child

    def unstable(self):
        return next(self._draws)

    async def effect(self, label, key, safety, *, most=1, raises=0, retried=False):
        """`most` is how many calls in the workflow have this label. The first `raises` tries raise."""
        self._keys[label].add(key)
        self._starts[key] += 1
        if safety != "read_only" and len(self._keys[label]) > most:
            self.broke("step_twice", f"{label} started under {len(self._keys[label])} keys")
        if safety == "unsafe" and self._starts[key] > 1 + self._raises[key] * retried:
            self.broke("step_restarted", f"{label} started {self._starts[key]} times")
        await asyncio.sleep(self.random.random() * self.unit_s)
        if self._raises[key] < raises:
            self._raises[key] += 1
            self.seen["retry"] += retried
            raise Refused

    def witness(self, run, history):
        """A step has started, so every later replay must go through what its caller had been through."""
        shorter, longer = sorted([history, self._histories.get(run, ())], key=len)
        self._histories[run] = longer
        for one, other in zip(shorter, longer, strict=False):
            if one != other:
                self.broke("replay_differs", f"run {run} went through {one}, and another time {other}")
                return

    def check(self, task_id, log):
        """`log` is the events of a run of FLOW that has ended."""
        state = RunState(task_id)
        for event in log:
            apply(state, event)
        self._check_snapshots(state, log)
        self._check_tasks(log)
        ended = log[-1].task_ended
        self.seen["continued"] += bool(ended.continued_as)
        self.seen["invalidated"] += state.invalidations
        self.seen["cancelled run"] += state.cancelled_at is not None and state.cancelled_at < state.opened_at
        stable = state.input is not None and json.loads(state.input)["changes"] == "nothing"
        for blocked in (event.waiting.blocked for event in log if event.waiting.HasField("blocked")):
            self.seen["blocked"] += 1
            if stable or blocked.cause == pb.BLOCK_CAUSE_INTERNAL_ERROR:
                self.broke("blocked", f"task {task_id}: {blocked.message}")
        if stable and state.invalidations:
            self.broke("invalidated", f"task {task_id} differed from its log, though nothing changed")
        if ended.error.startswith("workflow_error") and "Refused" not in ended.error:
            self.broke("run_failed", f"task {task_id}: {ended.error}")

    def _check_tasks(self, log):
        """A task may be done again only if a person gave its result to another call."""
        labels, given_away = {}, Counter()
        for event in log:
            for task in event.extension_recorded.workflow.wave_planned.tasks:
                label = task.input.partition(" ")[0]
                earlier = labels.get(task.task_id, label)
                given_away[earlier] += earlier != label
                labels[task.task_id] = label
        for label, times in given_away.items():
            if len(self._keys[label]) > 1 + times:
                self.broke("task_twice", f"{label} was done {len(self._keys[label])} times")

    def _check_snapshots(self, folded, log):
        state = RunState(folded.task_id)
        for seq, event in enumerate(log):
            apply(state, event)
            if seq % 5 == 0:
                state = snapshot.load(snapshot.dump(state), RunState)
        if state != folded:
            self.broke("snapshot_differs", f"task {folded.task_id}")


class _Execution:
    """One replay of a run. Each kind of node is the method of that name."""

    def __init__(self, ledger, ctx, plan, version):
        self.ledger, self.ctx, self.plan, self.version = ledger, ctx, plan, version
        self.name = f"{plan.seed}-{plan.generation}"
        self.root = _draw(Random(self.name), self.name, _DEPTH)
        self.history, self.detached = [], []

    async def run(self):
        try:
            await self.visit(self.root)
        finally:
            await self._step(f"{self.name}.last", "unsafe")
        ending = Random(f"{self.name} ending").random()
        if ending < 0.2 and not self.plan.generation:
            await self.ctx.continue_as_new(replace(self.plan, generation=1))
        if ending > 0.8:
            raise Refused

    async def visit(self, node):
        if self._is_edited(node.label, "removed", 0.04):
            return
        if self._is_edited(node.label, "reversed", 0.1):
            node = node._replace(children=node.children[::-1])
        self.ledger.seen[node.kind] += 1
        random = Random(node.label)
        tolerant = random.random() < 0.93
        try:
            outcome = await getattr(self, node.kind)(node, random)
        except (StepFailed, TaskFailed, WaveFailed, NeedsHuman, TimeoutError) as error:
            outcome = type(error).__name__
            if not tolerant:
                raise Refused from error
        self.history.append((node.label, outcome))

    def _is_edited(self, label, how, probability):
        return self.plan.changes == "code" and Random(f"{label} {how} {self.version}").random() < probability

    def _argument(self, label):
        if self.plan.changes == "arguments" and Random(f"{label} unstable").random() < 0.15:
            return self.ledger.unstable()
        return self.version if self._is_edited(label, "argument", 0.1) else -1

    def _seconds(self, random, most=2):
        return random.choice([0, 0.5, most]) * self.ledger.unit_s

    def _start(self, node):
        return [asyncio.create_task(self.visit(child)) for child in node.children]

    async def _step(self, label, safety, options=None, **behaviour):
        history, ledger = tuple(self.history), self.ledger

        async def act(argument):
            if self.plan.changes == "nothing":
                ledger.witness(self.name, history)
            await ledger.effect(label, self.ctx.idempotency_key, safety, **behaviour)
            return self.ctx.idempotency_key

        # Steps that share a function count as the same step when their arguments change.
        act.__qualname__ = label
        name = f"{label}.renamed" if self._is_edited(label, "renamed", 0.05) else label
        options = (options or {}) | ({} if safety == "unsafe" else {safety: True})
        return await self.ctx.step(name, act, self._argument(label), **options)

    def step(self, node, random):
        safety, retried = (
            random.choice(["unsafe", "unsafe", "retry_safe", "read_only"]),
            random.random() < 0.4,
        )
        options = {
            "retry": Retry(first_delay=self._seconds(random, 6)) if retried else None,
            "timeout": 0.7 * self.ledger.unit_s if random.random() < 0.15 else None,
            "step_key": node.label if random.random() < 0.15 else None,
        }
        raises = random.choice([0, 1, 3] if retried else [0, 0, 0, 1])
        return self._step(node.label, safety, options, raises=raises, retried=retried)

    def shared(self, node, random):
        """Every such node calls the same step with equal arguments."""
        return self._step(f"{self.name}.shared", "unsafe", most=_count(self.root, "shared"))

    def sleep(self, node, random):
        return random.choice([self.ctx.sleep, asyncio.sleep])(self._seconds(random))

    def signal(self, node, random):
        return self.ctx.signal(random.choice(SIGNALS), timeout=random.choice([None, self._seconds(random)]))

    async def approval(self, node, random):
        timeout = random.choice([None, self._seconds(random)])
        return bool(await self.ctx.approval(random.choice(["May I?", node.label]), timeout=timeout))

    def value(self, node, random):
        return random.choice([self.ctx.now, self.ctx.random])()

    async def notify(self, node, random):
        self.ctx.notify(node.label)

    def _task(self, label):
        return self.ctx.task(CHILD, f"{label} {self._argument(label)}")

    async def task(self, node, random):
        return (await self._task(node.label)).task_id

    async def wave(self, node, random):
        results = await self.ctx.wave(
            node.label,
            [self._task(f"{node.label}.{place}") for place in range(random.randint(1, 3))],
            on_failure=random.choice(["fail", "collect"]),
            quorum=random.choice([None, None, 1]),
            concurrency=random.choice([None, 1]),
            deadline=random.choice([None, None, 3 * self.ledger.unit_s]),
            retries=random.randint(0, 1),
        )
        return [result.status for result in results]

    async def sequence(self, node, random):
        for child in node.children:
            await self.visit(child)

    async def gather(self, node, random):
        await asyncio.gather(*map(self.visit, node.children))

    async def race(self, node, random):
        racers = self._start(node)
        try:
            done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for racer in racers:
                racer.cancel()
        for racer in done:
            racer.result()
        self.history.append((node.label, racers.index(done.pop())))
        await self._step(f"{node.label}.winner", "unsafe")

    async def queue(self, node, random):
        turns = asyncio.Semaphore(2)

        async def take_turn(child):
            async with turns:
                await self.visit(child)

        for finished in asyncio.as_completed([take_turn(child) for child in node.children]):
            await finished

    async def group(self, node, random):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                for child in node.children:
                    group.create_task(self.visit(child))

    async def timeout(self, node, random):
        async with asyncio.timeout(self._seconds(random, 3)):
            await self.sequence(node, random)

    async def clean_up(self, node, random):
        try:
            await self.visit(node.children[0])
        finally:
            await self.visit(node.children[1])

    async def handle(self, node, random):
        try:
            await self.visit(node.children[0])
            raise Refused
        except Refused:
            await self.visit(node.children[1])

    async def detach(self, node, random):
        """Nothing awaits this task, so it may still be cleaning up after the function has ended."""

        async def linger():
            with suppress(Refused):
                try:
                    await self.ctx.signal("never")
                finally:
                    await self.sequence(node, random)

        self.detached.append(asyncio.create_task(linger()))
