"""One tool of a tool server: when its calls are sent again, and what its results may hold."""

import asyncio
import math
import time
from itertools import islice
from typing import Any, Unpack

import grpc
from grpc import StatusCode

from noeta_client import v1 as pb
from noeta_client.contract.limits import IMAGE_TYPES, PDF_TYPE
from noeta_client.contract.text import checked_json, from_json
from noeta_client.transport.failures import backoff
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.plugins.tool_server.link import ToolLink, Unreachable, cause_of
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import Options, ToolError, ToolOutput, unknown_outcome
from noeta_server.tools.described import DescribedTool

_RESENDS = 2
# The contract keeps these for calls that did nothing.
_REFUSALS = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.FAILED_PRECONDITION,
    StatusCode.UNAUTHENTICATED,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNIMPLEMENTED,
)


class RemoteTool(DescribedTool):
    def __init__(self, info: pb.ToolInfo, link: ToolLink, **options: Unpack[Options]) -> None:
        schema_json = info.input_schema_json or '{"type":"object"}'
        try:
            kind = _object(schema_json).get("type")
        except ValueError as error:
            raise ValueError(f"the input schema of {info.name!r} is {error}") from None
        if kind != "object":
            raise ValueError(f'the input schema of {info.name!r} must have "type": "object"')
        super().__init__(ToolSpec(info.name, info.description, schema_json), **options)
        self._link = link

    def parse(self, input_json: str) -> str:
        """The text itself goes to the server, since decoding and encoding it would round long decimals."""
        super().parse(input_json)
        return input_json or "{}"

    async def run(self, ctx: ToolContext, arguments: str) -> ToolOutput:
        request = pb.CallToolRequest(
            name=self.name,
            input_json=arguments,
            idempotency_key=ctx.idempotency_key,
            task_id=ctx.task_id,
            call_id=ctx.call_id,
        )
        deadline = time.monotonic() + (self.timeout or math.inf)
        pauses = islice(backoff(), _RESENDS if self.retry_safe or self.read_only else 0)
        lost = ""
        while True:
            try:
                return _output(await self._send(request, deadline))
            except Unreachable as error:
                if not lost:
                    raise ToolError(f"This call was not sent to its tool server: {error}") from None
                return unknown_outcome(lost)
            except grpc.aio.AioRpcError as error:
                if error.code() == StatusCode.DEADLINE_EXCEEDED and self.timeout:
                    return unknown_outcome(f"it timed out after {self.timeout:g} s")
                if error.code() in _REFUSALS:
                    if not lost:
                        raise ToolError(f"The tool server refused this call. {cause_of(error)}") from None
                    return unknown_outcome(lost)
                lost = f"its tool server gave no result ({cause_of(error)})"
            if (pause := next(pauses, None)) is None:
                return unknown_outcome(lost)
            await asyncio.sleep(pause)

    async def _send(self, request: pb.CallToolRequest, deadline: float) -> pb.CallToolResponse:
        # Giving up before the runner's own timeout lets the model hear that nothing was sent.
        await self._link.connected((deadline - time.monotonic()) / 2)
        return await self._link.call(request, deadline - time.monotonic() if deadline < math.inf else None)


def _output(response: pb.CallToolResponse) -> ToolOutput:
    try:
        meta = _object(response.meta_json or "{}")
    except ValueError as error:
        meta = {"dropped": f"meta_json is {error}"}
    blocks = [_block(block) for block in response.content if block.text or not block.HasField("text")]
    end_turn = response.end_turn if response.HasField("end_turn") else None
    return ToolOutput(blocks, response.is_error, meta, end_turn)


def _block(block: pb.Block) -> pb.Block:
    """Built anew, so that a server cannot name a blob or put a call into the conversation."""
    if block.text:
        return pb.Block(text=block.text)
    if block.image.data and block.image.media_type in IMAGE_TYPES:
        return pb.Block(image=pb.Image(media_type=block.image.media_type, data=block.image.data))
    if (pdf := block.document).data and pdf.media_type == PDF_TYPE:
        return pb.Block(document=pb.Document(media_type=PDF_TYPE, data=pdf.data, name=pdf.name))
    return pb.Block(
        text=f"[The result held {block.WhichOneof('kind') or 'other'} content that cannot be shown.]"
    )


def _object(text: str) -> dict[str, Any]:
    try:
        value = from_json(checked_json(text))
    except ValueError as error:
        raise ValueError(f"not JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value
