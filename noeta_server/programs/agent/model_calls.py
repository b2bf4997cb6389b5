"""One try at a model call, and the policy for trying again."""

from __future__ import annotations

import asyncio
import random
from typing import TYPE_CHECKING

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip
from noeta_client.errors import BlobNotFound, InvalidRequest
from noeta_server import user_code
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.task import events
from noeta_server.programs.agent.budgets import check_budget
from noeta_server.sdk.model import Model, ModelError, ReplyStream
from noeta_server.telemetry import metrics, tracing
from noeta_server.telemetry.logs import discreet_logger

if TYPE_CHECKING:
    from noeta_server.programs.agent.run import AgentRun

_log = discreet_logger(__name__)
MAX_RETRIES = 8
_MAX_BACKOFF_S = 30.0
# A provider that asks for more than this has a limit that waiting on a claim will not cure.
_MAX_RETRY_AFTER_S = 3600.0


async def try_once(
    run: AgentRun, model: Model, request: ModelRequest, stream: ReplyStream
) -> pb.ModelResponse:
    """Raises only ModelError, whatever the model's code does."""
    if run.log.state.history.has_image_blobs:
        request = msgspec.structs.replace(
            request, messages=[await _with_images(run, m) for m in request.messages]
        )
    try:
        work = user_code.run(_complete, model, request, stream)
        response = await (tracing.spans.chat(model.name, run.log.task_id, work) if tracing.spans else work)
    except user_code.Failed as failure:
        if isinstance(error := failure.error, ModelError):
            raise ModelError(
                user_code.message_of(error), error.fault, retry_after=error.retry_after
            ) from error
        _log.warning("the model of task %s raised", request.task_id, exc_info=error)
        raise ModelError(str(failure)) from error
    if metrics.meters:
        metrics.meters.replied(model.name, response.usage)
    return response


async def _complete(model: Model, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
    response: object = await model.complete(request, stream)
    if not isinstance(response, pb.ModelResponse):
        raise TypeError(f"a model must return a ModelResponse, not {type(response).__name__}")
    return response


def next_retry(run: AgentRun, error: ModelError, retries: int) -> pb.Retry | None:
    """None if the error is final."""
    if error.fault != "transient" or retries >= MAX_RETRIES or (error.retry_after or 0) > _MAX_RETRY_AFTER_S:
        return None
    backoff = min(run.host.settings.retry_delay_s * 2**retries, _MAX_BACKOFF_S) * random.uniform(0.5, 1)
    return retry_record(error, attempt=retries + 1, delay=max(backoff, error.retry_after or 0))


def retry_record(error: ModelError, *, attempt: int, delay: float = 0) -> pb.Retry:
    return pb.Retry(attempt=attempt, delay=delay, error=clip(clean(str(error)), events.ERROR_CHARS))


class _Unwatched:
    def write(self, text: str, *, thinking: bool = False) -> None:
        """Only replies in the conversation are shown live."""


async def complete_aside(run: AgentRun, request: ModelRequest) -> pb.ModelResponse:
    """A call outside the conversation. Its cost is committed whatever its caller does with the reply."""
    model, retries = run.model(), 0
    result = await run.log.commit_aside(side_call=model.name)
    check_budget(result)
    if result.withheld == pb.WITHHELD_NO_PRICE:
        raise ModelError(result.detail)
    while True:
        try:
            response = await try_once(run, model, request, _Unwatched())
        except ModelError as error:
            if (retry := next_retry(run, error, retries)) is None:
                raise
            retries += 1
            await asyncio.sleep(retry.delay)
        else:
            spent = pb.Spent(model=model.name, usage=response.usage, purpose=request.purpose)
            await run.log.commit_aside([events.core(spent=spent)])
            return response


async def _with_images(run: AgentRun, message: pb.Message) -> pb.Message:
    """The message with its blobs' bytes in place of their ids."""
    if not _stored_images(message):
        return message
    filled = pb.Message()
    filled.CopyFrom(message)
    for block in _stored_images(filled):
        blob_id = block.image.blob_id
        try:
            if blob_id not in run.images:
                run.images[blob_id] = await run.log.link.get_blob(blob_id)
            block.image.data, block.image.blob_id = run.images[blob_id], ""
        except (BlobNotFound, InvalidRequest):
            block.text = "[An image was left out: the store has no such blob.]"
    return filled


def _stored_images(message: pb.Message) -> list[pb.Block]:
    blocks = (inner for block in message.content for inner in (block, *block.tool_result.content))
    return [block for block in blocks if block.image.blob_id]
