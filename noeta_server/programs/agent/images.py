"""Putting the bytes of stored images back into a request."""

import msgspec

from noeta_client import v1 as pb
from noeta_client.errors import BlobNotFound, InvalidRequest
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState
from noeta_server.runner.log import ClaimedLog


class Images:
    """Each blob is fetched once for each claim."""

    def __init__(self, log: ClaimedLog[AgentState]) -> None:
        self._log = log
        self._fetched: dict[str, bytes] = {}

    async def fill(self, request: ModelRequest) -> ModelRequest:
        if not self._log.state.history.has_image_blobs:
            return request
        return msgspec.structs.replace(
            request, messages=[await self._filled(each) for each in request.messages]
        )

    async def _filled(self, message: pb.Message) -> pb.Message:
        if not _stored_images(message):
            return message
        filled = pb.Message()
        filled.CopyFrom(message)
        for block in _stored_images(filled):
            blob_id = block.image.blob_id
            try:
                if blob_id not in self._fetched:
                    self._fetched[blob_id] = await self._log.link.get_blob(blob_id)
                block.image.data, block.image.blob_id = self._fetched[blob_id], ""
            except (BlobNotFound, InvalidRequest):
                block.text = "[An image was left out: the store has no such blob.]"
        return filled


def _stored_images(message: pb.Message) -> list[pb.Block]:
    blocks = (inner for block in message.content for inner in (block, *block.tool_result.content))
    return [block for block in blocks if block.image.blob_id]
