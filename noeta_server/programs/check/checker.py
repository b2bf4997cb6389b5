"""Going through the open tasks, one at a time, and turning what a runner would do into a verdict."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing
from typing import Any

from noeta_client import v1 as pb
from noeta_client.errors import NoetaError, TaskNotFound, UnreadableLog
from noeta_server.kernel.task.errors import describe
from noeta_server.kernel.task.state import DamagedLog, NewerLog
from noeta_server.programs.agent.program import AgentProgram
from noeta_server.programs.check.agents import check_agent_task
from noeta_server.programs.check.dry_log import DryLog
from noeta_server.programs.check.findings import Finding, Verdict
from noeta_server.programs.check.reader import Reader
from noeta_server.programs.check.watchdog import Hung, Watchdog
from noeta_server.programs.check.workflows import RunLog, check_run
from noeta_server.programs.workflow.program import WorkflowProgram
from noeta_server.runner.program import Program
from noeta_server.runner.stops import Blocked

# Each hang costs a whole timeout, so after this many the other tasks of the same agent are not tried.
_MOST_HANGS = 3
# These are met while a task does new work, which a check never gets to.
_UNFORESEEABLE = (pb.BLOCK_CAUSE_RESTART_LIMIT, pb.BLOCK_CAUSE_INTERNAL_ERROR)


class Checker:
    def __init__(
        self,
        reader: Reader,
        programs: Mapping[str, Program[Any]],
        queues: Collection[str],
        watchdog: Watchdog,
    ) -> None:
        """With no `queues`, the tasks of every queue are checked."""
        self._reader, self._programs, self._queues, self._watchdog = reader, programs, queues, watchdog
        self._hangs = dict.fromkeys(programs, 0)
        # How many tasks were open when the check began.
        self.total = 0

    async def findings(self) -> AsyncIterator[Finding]:
        """One for each open task. Raises a NoetaError if the store cannot be read."""
        async with aclosing(self._reader.pages(list(self._programs))) as pages:
            async for page in pages:
                self.total = self.total or page.total
                for entry in page.tasks:
                    self._reader.set_clock(page.now)
                    yield await self._check(entry)

    async def _check(self, entry: pb.OpenTask) -> Finding:
        task = entry.task
        if self._queues and task.queue not in self._queues:
            return Finding(task, Verdict.OTHER_QUEUE)
        if (program := self._programs.get(task.agent)) is None:
            return Finding(task, Verdict.OTHER_AGENT)
        if task.pinned and task.version != program.info.version:
            return Finding(task, Verdict.PINNED)
        if self._hangs[task.agent] >= _MOST_HANGS:
            return Finding(task, Verdict.UNCHECKED, f"the code hung in {_MOST_HANGS} other tasks")
        found = Finding(task)
        try:
            async with self._watchdog.guard(f"task {task.id}"):
                await self._judge(program, entry, found)
        except Hung as hung:
            self._hangs[task.agent] += 1
            return Finding(task, Verdict.UNCHECKED, str(hung))
        if found.again.usage:
            found.again.usd = await self._reader.cost(found.again.usage)
        return found

    async def _judge(self, program: Program[Any], entry: pb.OpenTask, found: Finding) -> None:
        try:
            await self._pick_up(program, entry, found)
        except Blocked as blocked:
            _note_block(found, blocked.why)
        except NewerLog as error:
            _note_block(found, Blocked(pb.BLOCK_CAUSE_NEWER_LOG, str(error)).why)
        except (DamagedLog, UnreadableLog) as error:
            found.note(Verdict.FAILS, f"unreadable_log: {error}")
        except TaskNotFound:
            found.note(Verdict.UNAFFECTED, "it was deleted during the check")
        except NoetaError:
            raise
        except Exception as error:
            _note_block(found, Blocked(pb.BLOCK_CAUSE_INTERNAL_ERROR, describe(error)).why)
        else:
            if entry.task.HasField("blocked"):
                _note_earlier_block(found, program.info.version)

    async def _pick_up(self, program: Program[Any], entry: pb.OpenTask, found: Finding) -> None:
        task, reader = entry.task, self._reader
        claimed = pb.ClaimedTask(task_id=task.id, last_seq=task.last_seq, events=entry.events)
        claimed.unread.CopyFrom(entry.unread)
        loaded = await reader.pickup.load(claimed, program)
        log: DryLog[Any] = (RunLog if isinstance(program, WorkflowProgram) else DryLog)(claimed, reader)
        log.load(loaded.state, program.apply)
        try:
            if isinstance(program, WorkflowProgram) and isinstance(log, RunLog):
                await check_run(program, log, loaded, found)
            elif isinstance(program, AgentProgram):
                await check_agent_task(program.agent, log, found)
        except Blocked:
            # A runner ends a cancelled task that cannot go on, and does not block it.
            unread = (item.body.cancel for item in log.unread if item.body.HasField("cancel"))
            if log.state.cancel is None and all(cancel.turn_only for cancel in unread):
                raise
        finally:
            loaded.close()
            # A workflow unwinds in the loop's next turn, and its `finally` blocks may hang too.
            await asyncio.sleep(0)


def _note_block(found: Finding, why: pb.Blocked) -> None:
    found.note(Verdict.STAYS_BLOCKED if found.task.HasField("blocked") else Verdict.BLOCKS, why.message)
    found.cause = why.cause


def _note_earlier_block(found: Finding, version: str) -> None:
    """The task is blocked now, and this version of its agent did not block it in the check."""
    was = found.task.blocked
    if was.cause in _UNFORESEEABLE:
        _note_block(found, was)
    elif was.version == version:
        # The store gives each version one try, even if code that the version does not cover has changed.
        advice = "it could go on, but this version has had its try: use `noeta resume`, or a new --build"
        _note_block(found, pb.Blocked(cause=was.cause, message=advice))
    else:
        found.note(Verdict.FREED, f"it is now blocked: {was.message}")
