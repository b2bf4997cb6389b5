"""A request as one model gets it: with its repairs, the bytes of blobs, and images that fit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.errors import BlobNotFound, InvalidRequest
from noeta_server.kernel.agent.repairs import items_in, key_of, without_refused
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState, Repaired
from noeta_server.models.encoding import can_send, has_attachment
from noeta_server.models.remote import RemoteModel
from noeta_server.programs.agent.model.images import fit
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.model import Model

# Anthropic allows no more than this in a request with over 20 images, and other providers allow more.
IMAGE_SIDE = 2000
# A decoded image is large, so only two are worked on at a time, however many tasks the runner holds.
_DECODERS = ThreadPoolExecutor(2, "noeta-image")


class Outgoing:
    """Each blob is fetched, and each image is scaled, once for each claim."""

    def __init__(self, log: ClaimedLog[AgentState]) -> None:
        self._log = log
        self._fetched: dict[str, bytes] = {}
        self._fitted: dict[tuple[str, int], list[pb.Block] | None] = {}

    @property
    def may_differ(self) -> bool:
        """False if every request goes as it is, which is the common case."""
        state = self._log.state
        return bool(state.history.has_attachments or state.history.repairs or state.turn.repairs)

    async def prepare(
        self, request: ModelRequest, model: Model, trial: pb.Repair | None = None
    ) -> ModelRequest:
        side = self.image_side(model, trial)
        messages = list(without_refused(self._log.state, model.name, request.messages, trial))
        for index, message in enumerate(messages):
            if has_attachment(items_in(message)):
                messages[index] = changed = pb.Message(role=message.role, origin=message.origin)
                for block in message.content:
                    changed.content.extend(await self.sent_for(block, model, side))
        return msgspec.structs.replace(request, messages=messages)

    async def with_blobs(self, messages: Sequence[pb.Message], model: Model) -> list[pb.Message]:
        """The messages with their attachments inline, and otherwise as they are."""
        request = ModelRequest(messages=messages, task_id=self._log.task_id)
        return list((await self.prepare(request, model)).messages if self.may_differ else messages)

    def image_side(self, model: Model, trial: pb.Repair | None) -> int:
        """0 if the model is sent images at their own size."""
        lasting = self._log.state.history.repairs.get(model.name, Repaired())
        return (trial.image_side if trial else 0) or lasting.image_side

    async def sent_for(self, block: pb.Block, model: Model, side: int) -> list[pb.Block]:
        """The blocks that stand for this one in a request."""
        if not (attachment_of(block) or block.HasField("tool_result")):
            return [block]
        sent = pb.Block()
        sent.CopyFrom(block)
        if (file := attachment_of(sent)) is None:
            del sent.tool_result.content[:]
            for inner in block.tool_result.content:
                sent.tool_result.content.extend(await self.sent_for(inner, model, side))
            return [sent]
        if blob_id := file.blob_id:
            try:
                if blob_id not in self._fetched:
                    self._fetched[blob_id] = await self._log.link.get_blob(blob_id)
            except (BlobNotFound, InvalidRequest):
                subject = "An image" if block.HasField("image") else "A PDF"
                return [pb.Block(text=f"[{subject} was left out: the store has no such blob.]")]
            file.data, file.blob_id = self._fetched[blob_id], ""
        if block.HasField("image") and (side or (isinstance(model, RemoteModel) and not can_send(file.data))):
            return await self._fit(key_of(block), file.data, side or IMAGE_SIDE) or [sent]
        return [sent]

    async def _fit(self, key: str, data: bytes, side: int) -> list[pb.Block] | None:
        if (key, side) not in self._fitted:
            self._fitted[key, side] = await asyncio.get_running_loop().run_in_executor(
                _DECODERS, fit, data, side
            )
        return self._fitted[key, side]
