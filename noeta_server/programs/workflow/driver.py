"""Driving a run: take the replay to the end of the log, do one thing that it waits for, and repeat."""

import asyncio
from collections import deque

from noeta_client import v1 as pb
from noeta_server.programs.workflow import edits, endings, waits, waves
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.programs.workflow.run import Run
from noeta_server.programs.workflow.steps import Steps
from noeta_server.runner.stops import Blocked, NeedsOwnProcess
from noeta_server.sdk.workflow.requests import Step, WavePlan

_MAX_STAGED = 1_000


class Driver:
    def __init__(self, run: Run) -> None:
        self._run, self._log, self._state, self._replay = run, run.log, run.state, run.replay
        self._steps = Steps(run)
        # The new calls up to this ordinal have been compared with the log.
        self._reconciled_through = -1
        # Those of them that are still to be recorded, other than steps, whose records are their intents.
        self._to_open: deque[PendingCall] = deque()
        # What the log and the replay were like when leftovers were last looked for.
        self._tidied: object = None

    async def drive(self) -> None:
        log, running = self._log, self._steps.running
        try:
            while log.held and (not log.draining or running):
                if running.finished:
                    self._steps.stage_finished()
                if log.posts or log.has_input:
                    await log.catch_up()
                if (cancel := self._state.cancel) is not None and cancel.force:
                    await self._finish_steps()
                    await endings.end(log, "")
                    continue
                await self._replay.advance(log.link)
                if not await self._act():
                    await self._wait()
                elif len(log.staged) > _MAX_STAGED:
                    await log.commit()
                elif log.staged:
                    # A function whose calls all have their results at once must not starve other tasks.
                    await asyncio.sleep(0)
        except (Blocked, NeedsOwnProcess):
            await self._finish_steps()
            raise
        finally:
            await running.close()

    async def _act(self) -> bool:
        """Do the next thing that can be done now. Return False if there is none."""
        run, replay = self._run, self._replay
        if replay.outcome is not None and endings.is_failure(replay.outcome):
            self._block_if_behind(replay.outcome)
        if replay.new and not self._log.draining and (new := self._unreconciled()):
            await self._reconcile(new)
        run.record_input()
        if replay.notices:
            self._log.stage(replay.notices)
            replay.notices = []
        if replay.abandoned:
            await self._let_go()
            return True
        if self._log.draining:
            return False
        if replay.outcome is not None and replay.finished:
            if self._steps.running:
                return False
            self._log.before_ending()
            if not self._log.draining:
                await endings.end(self._log, replay.outcome, replay.errors)
            return True
        # This is asked several times for each step, so each part is skipped when it has nothing to look at.
        waiting = run.outstanding
        return bool(
            (self._to_open and await self._open())
            or (waiting.waves and await waves.take_in_ends(run))
            or ((waiting.signals or waiting.next_deadline()) and await self._end_a_wait())
            or ((replay.new or waiting.idle_steps) and await self._steps.start_next())
            or (waiting.waves_to_feed and await waves.feed(run))
        )

    def _unreconciled(self) -> list[PendingCall]:
        newest = []
        for pending in reversed(self._replay.new):
            if pending.ordinal <= self._reconciled_through:
                break
            newest.append(pending)
        return newest[::-1]

    async def _reconcile(self, new: list[PendingCall]) -> None:
        for pending in new:
            # A typo in new code must not set off the clean-up of effects that have nothing wrong with them.
            if pending.follows_own_error:
                self._block_if_behind(pending.handling)
        if edits.may_differ(self._run):
            await edits.reconcile(self._run, new)
        self._reconciled_through = new[-1].ordinal
        for pending in new:
            if not isinstance(pending.request, Step):
                self._to_open.append(pending)

    def _block_if_behind(self, error: object) -> None:
        """A cancelled run is not blocked: it cleans up as well as its code can, and ends."""
        assert isinstance(error, BaseException)
        if self._replay.is_behind and self._state.cancel is None:
            what = f"{endings.explain(error)}{endings.place_of(error)}"
            message = f"its replay raised before it reached the end of the log: {what}"
            raise Blocked(pb.BLOCK_CAUSE_REPLAY_ERROR, message)

    async def _open(self) -> bool:
        """Record new calls until one has its result at once, since the function may then cancel the rest."""
        seq = self._state.seq
        while self._to_open:
            if (pending := self._to_open.popleft()) not in self._replay.new:
                continue
            if isinstance(pending.request, WavePlan):
                await waves.record_plan(self._run, pending)
            else:
                waits.open_call(self._run, pending)
            if self._state.calls[-1].finished_at is not None:
                break
            if len(self._log.staged) > _MAX_STAGED:
                await self._log.commit()
        return self._state.seq != seq

    async def _let_go(self) -> None:
        """Stop what the function has stopped waiting for."""
        run, replay = self._run, self._replay
        abandoned, replay.abandoned = replay.abandoned, []
        failing = endings.is_failure(replay.outcome) and self._state.cancel is None
        for pending in abandoned:
            if (call := pending.call).finished_at is not None:
                continue
            if call.kind == "step":
                self._steps.abandon(call, failing=failing)
            # When a task ends, the store itself cancels its children and closes its requests.
            elif call.kind == "wave" and not replay.finished:
                await waves.settle(run, call, "the workflow stopped waiting for it")
            elif call.kind == "approval" and not replay.finished:
                waits.close_request(run, pending)

    async def _end_a_wait(self) -> bool:
        """Only one ends at a time, and the earliest first, since the function may then cancel the others."""
        run = self._run
        at, pending = run.outstanding.next_deadline() or (float("inf"), None)
        is_due = at <= run.now()
        # A signal that is there still counts for the call whose own timeout has passed.
        own_timeout = pending is not None and pending.call.kind == "signal"
        if waits.take_signal(run, at if is_due and not own_timeout else float("inf")):
            return True
        if pending is None or not is_due:
            return False
        run.outstanding.pop_deadline()
        if (call := pending.call).kind == "step":
            run.outstanding.idle_steps[call.number] = pending
        elif call.kind == "wave":
            await waves.settle(run, call, f"its deadline of {call.opened.policy.deadline_seconds:g} s passed")
        else:
            waits.time_out(run, pending)
        return True

    async def _wait(self) -> None:
        """Give the claim back, unless a step is running or is about to be tried again."""
        run, log = self._run, self._log
        if log.draining or self._replay.finished:
            return await self._wait_on_claim(None)
        if self._tidied != (shape := (len(self._replay.unused.standing), self._state.invalidations)):
            self._tidied = shape
            if await edits.stop_leftovers(run):
                return None
        at, pending = run.outstanding.next_deadline() or (None, None)
        retry_soon = (
            at is not None and pending and pending.call.kind == "step" and at - run.now() <= log.hold_s
        )
        keep_claim = bool(self._steps.running or retry_soon)
        if not keep_claim or (
            run.outstanding.approvals and (log.staged or self._state.parked_at < len(self._state.timeline))
        ):
            if (await log.commit(waits.waiting_events(run), keep_claim=keep_claim)).withheld:
                return None
            waits.note_listed(run)
        if log.held:
            await self._wait_on_claim(at)
        return None

    async def _wait_on_claim(self, until: float | None) -> None:
        log, running, draining = self._log, self._steps.running, self._log.draining
        if log.staged or log.posts:
            await log.commit()
        if running or until is not None:
            await log.wait_until(
                lambda: running.finished or log.has_input or log.draining != draining,
                None if until is None else until - self._run.now(),
            )

    async def _finish_steps(self) -> None:
        """Record the steps that are running, and start no more. A cancel stops them."""
        log, steps = self._log, self._steps
        while steps.running:
            if cancelled := self._state.cancel is not None or log.cancel_unread:
                steps.stop_all("the run was cancelled")
            await log.wait_until(lambda: steps.running.finished or (log.cancel_unread and not cancelled))
            steps.stage_finished()
            await log.commit()
