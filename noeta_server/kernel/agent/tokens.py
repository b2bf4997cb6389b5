"""Estimates of tokens, for where a provider has not counted them."""

import re
from collections.abc import Iterable

from noeta_client import v1 as pb
from noeta_client.contract.usage import input_tokens
from noeta_server.kernel.agent.request import ModelRequest

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1_600
# A provider reads each page of a PDF both as text and as a picture.
_PAGE_TOKENS = 2_500
_PAGE = re.compile(rb"/Type\s*/Page\b")
_ASSUMED_PAGES = 10


def block_tokens(blocks: Iterable[pb.Block]) -> int:
    total = 0
    for block in blocks:
        kind = block.WhichOneof("kind")
        if kind == "tool_result":
            total += block_tokens(block.tool_result.content) + 8
        elif kind == "document":
            # Pages cannot be counted in a blob or in compressed objects. A reply's usage corrects this.
            total += _PAGE_TOKENS * (len(_PAGE.findall(block.document.data)) or _ASSUMED_PAGES)
        else:
            total += _IMAGE_TOKENS if kind == "image" else block.ByteSize() // BYTES_PER_TOKEN + 1
    return total


def tokens(messages: Iterable[pb.Message]) -> int:
    return sum(block_tokens(message.content) for message in messages)


def fixed_tokens(request: ModelRequest) -> int:
    """The part of a request that is not the conversation: the prompt and the tools."""
    tools = sum(len(spec.description) + len(spec.schema_json) for spec in request.tools)
    return (len(request.system) + tools) // BYTES_PER_TOKEN


def estimate_missing_usage(request: ModelRequest, response: pb.ModelResponse) -> None:
    """Fill in the input or output count that the reply lacks, or no budget would ever stop its model."""
    usage = response.usage
    if not input_tokens(usage):
        usage.uncached = fixed_tokens(request) + tokens(request.messages)
        usage.estimated += usage.uncached
    if not usage.output:
        usage.output = block_tokens(response.message.content)
        usage.estimated += usage.output
