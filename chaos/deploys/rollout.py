"""Check, roll out and look at what blocked, again and again."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter

from chaos.cluster import Cluster, Member
from chaos.deploys import MENDED, RAISES, VERSION_VARIABLE, VERSIONS
from chaos.deploys.jobs import Jobs, is_parked
from chaos.journal import Entry, Journal
from noeta_client import v1 as pb

_APP = "chaos.deploys.app"
_RUNNERS = 2
# A deploy frees dozens of tasks at once. Reading all their logs together can outlast so short a lease.
_CONCURRENCY = 8
# The share of the waiting tasks that stand still through a deploy. The load goes on with the others.
_HELD = 0.6
_SETTLE_S = 20
_POLL_S = 0.03


def plan(seed: int, deploys: int) -> list[str]:
    """The first version, and then the version of each deploy, which is never the one before it."""
    chance, versions = random.Random(seed), [VERSIONS[0]]
    for _ in range(deploys):
        versions.append(chance.choice([each for each in VERSIONS if each != versions[-1]]))
    return versions


class Rollout:
    def __init__(self, cluster: Cluster, jobs: Jobs, journal: Journal, read_token: str, seed: int) -> None:
        self._cluster, self._jobs, self._journal, self._read_token = cluster, jobs, journal, read_token
        self._random, self._numbers = random.Random(seed), itertools.count()
        # The versions in the order in which they first came up, and the one that is up now.
        self._known: list[str] = []
        self._version = ""
        self.counts: Counter[str] = Counter()

    async def roll(self, version: str) -> None:
        """Replace the runners one at a time: start a new one, and then drain an old one."""
        cluster, old = self._cluster, self._cluster.runners[:]
        draining = []
        for place in range(_RUNNERS):
            address = cluster.addresses[place % len(cluster.addresses)]
            await cluster.add_runner(f"runner-{next(self._numbers)}", _APP, address, _environment(version))
            draining += [asyncio.create_task(cluster.retire(each)) for each in old[place : place + 1]]
        await asyncio.gather(*draining)
        self._version = version
        if version not in self._known:
            self._known.append(version)

    async def deploy(self, version: str) -> None:
        """Journal what the check foretold for the tasks that stood still, and which of them then blocked."""
        back = version in self._known[: self._known.index(self._version)]
        if version == RAISES:
            # An error blocks a run only before the end of its log. A run with no calls yet would fail.
            await self._jobs.stop_starting_runs(_SETTLE_S)
        async with self._jobs.moving:
            held = [
                task
                for task in (await self._jobs.open()).values()
                if _is_blocked(task) or (is_parked(task) and self._random.random() < _HELD)
            ]
            self._jobs.held = {task.id for task in held}
        code, verdicts = await self._check(version)
        # A task that is not as it was before the check may have been seen in either state.
        after = await self._jobs.open()
        held = [task for task in held if after.get(task.id) == task]
        await self.roll(version)
        self._jobs.starts_runs = version != RAISES
        await asyncio.gather(*map(self._jobs.wake, filter(is_parked, held)))
        ids = {task.id for task in held}
        foretold = {task_id for task_id, said in verdicts.items() if said in ("blocks", "stays_blocked")}
        blocked = await self._settle(ids, foretold & ids)
        self._journal.add(
            "deploy",
            version=version,
            exit_code=code,
            listed=len(foretold),
            verdicts={task_id: verdicts.get(task_id, "unaffected") for task_id in ids},
            blocked=sorted(blocked),
        )
        if version != MENDED:
            self.counts["deploys"] += 1
            self.counts["deploys that were rollbacks"] += back

    async def _check(self, version: str) -> tuple[int, dict[str, str]]:
        arguments = ["check", _APP, "--json", f"--store={self._cluster.addresses[0]}"]
        variables = _environment(version) | {"NOETA_TOKEN": self._read_token}
        command: Member = self._cluster.start_command(f"check-{next(self._numbers)}", arguments, variables)
        code = await command.wait()
        lines = command.log.read_text().splitlines()
        found: list[Entry] = [json.loads(line) for line in lines if line.startswith('{"task_id"')]
        return code, {each["task_id"]: each["verdict"] for each in found}

    async def _settle(self, ids: set[str], foretold: set[str]) -> set[str]:
        """Return those that are blocked once all are at rest.

        The store may take a moment to resume a task, so a state that is not the foretold one must last.
        """
        deadline = time.monotonic() + _SETTLE_S
        while True:
            tasks = [task for task in (await self._jobs.open()).values() if task.id in ids]
            blocked = {task.id for task in tasks if _is_blocked(task)}
            at_rest = all(is_parked(task) or _is_blocked(task) for task in tasks)
            if at_rest and blocked == foretold:
                return blocked
            if time.monotonic() > deadline:
                if not at_rest:
                    self._journal.add("unsettled", version=self._version, seconds=_SETTLE_S)
                return blocked
            await asyncio.sleep(_POLL_S)


def _is_blocked(task: pb.Task) -> bool:
    return task.status == pb.TASK_STATUS_WAITING and task.HasField("blocked")


def _environment(version: str) -> dict[str, str]:
    return {VERSION_VARIABLE: version, "NOETA_BUILD": version, "NOETA_CONCURRENCY": str(_CONCURRENCY)}
