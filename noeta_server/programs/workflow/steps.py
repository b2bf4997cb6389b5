"""`ctx.step`: plain I/O, under a tool's crash rules."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import ITEM_BYTES, MIB
from noeta_client.contract.text import checked_json, clean, clip, from_json, to_exact_json
from noeta_server import user_code
from noeta_server.kernel.agent.calls import MAX_RESTARTS
from noeta_server.kernel.task.events import ERROR_CHARS
from noeta_server.kernel.workflow.state import key_of
from noeta_server.programs.workflow.run import Reply, Run, record
from noeta_server.runner.stops import Interrupted
from noeta_server.sdk.workflow.results import StepFailed
from noeta_server.telemetry import tracing
from noeta_server.threads import in_thread


@dataclass
class Step:
    name: str
    digest: str
    function: Callable[[], Any]
    retry_safe: bool
    timeout: float | None
    idempotency_key: str = ""

    async def advance(self, run: Run) -> Reply | None:
        start = pb.StepStarted(name=self.name, digest=self.digest, attempt=1)
        entry = run.entry(key := key_of(start))
        if entry is None and (spare := run.spare(key)):
            start.MergeFrom(spare.opened)
            start.reused = True
            entry = run.open(step_started=start)
        if entry is None:
            start.idempotency_key = derive(run.log.task_id, "step", str(run.log.state.seq + 1))
        elif (finished := entry.result) is not None:
            if finished.error:
                return Reply(
                    error=StepFailed(f"step {self.name!r}: {finished.error}", unknown=finished.unknown)
                )
            return Reply(from_json(finished.result_json))
        elif self.retry_safe and entry.opened.attempt <= MAX_RESTARTS:
            start.idempotency_key, start.attempt, start.reused = (
                entry.opened.idempotency_key,
                entry.opened.attempt + 1,
                False,
            )
        else:
            run.stage(step_finished=_unknown("it started and did not complete, and may not run again"))
            return None
        if not self.retry_safe:
            run.log.before_unsafe_effect()
        if not (await run.log.commit([record(step_started=start)])).withheld:
            self.idempotency_key = start.idempotency_key
            try:
                with run.log:
                    work = self._perform()
                    finished = await (tracing.spans.step(self.name, work) if tracing.spans else work)
            except Interrupted:
                finished = _unknown("a cancel interrupted it")
            run.stage(step_finished=finished)
        return None

    async def _perform(self) -> pb.StepFinished:
        try:
            async with asyncio.timeout(self.timeout):
                return await user_code.run(self._call)
        except TimeoutError:
            return _unknown(f"it timed out after {self.timeout:g} s")
        except user_code.Failed as failure:
            return pb.StepFinished(error=clip(str(failure), ERROR_CHARS))

    async def _call(self) -> pb.StepFinished:
        value = (
            self.function() if inspect.iscoroutinefunction(self.function) else await in_thread(self.function)
        )
        return _finished(await value if inspect.isawaitable(value) else value)


def _finished(value: object) -> pb.StepFinished:
    try:
        text = checked_json(to_exact_json(value))
    except Exception as error:
        fault = f"it ran, but its result cannot be written as JSON: {error}"
        return pb.StepFinished(error=clip(clean(fault), ERROR_CHARS))
    if len(text.encode()) > ITEM_BYTES:
        return pb.StepFinished(error=f"it ran, but its result is over {ITEM_BYTES // MIB} MiB")
    return pb.StepFinished(result_json=text)


def _unknown(cause: str) -> pb.StepFinished:
    return pb.StepFinished(error=f"its outcome is unknown: {cause}", unknown=True)
