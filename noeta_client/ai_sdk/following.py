"""Follows one turn in the store, for as long as a browser listens."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from noeta_client import v1 as pb
from noeta_client.ai_sdk.reply import CLOSED, Reply
from noeta_client.ai_sdk.wire import Chunk
from noeta_client.client import Client
from noeta_client.errors import NoetaError
from noeta_client.outcome import Outcome

_LOG = logging.getLogger(__name__)
# A sub-agent's requests open and close with no event in the task's own log, so they are looked up this often.
_RECHECK_S = 5.0


async def chunks_of(
    client: Client, reply: Reply, *, live_text: bool, known_through: int = 0
) -> AsyncGenerator[list[Chunk], None]:
    """The events through `known_through` are read, but the browser already has their chunks."""
    yield reply.start()
    try:
        while True:
            updates = client.follow(
                reply.task_id, reply.seq, live_text=live_text, message_id=reply.message_id
            )
            async with aclosing(updates):
                async for update in updates:
                    if isinstance(update, Outcome):
                        outcome = update
                    elif isinstance(update, pb.LiveText):
                        yield reply.live(update)
                    elif (chunks := reply.read(update)) and update.seq > known_through:
                        yield chunks
            if outcome.turn_status in CLOSED:
                yield reply.end(outcome)
                return
            yield reply.hold(outcome)
            if reply.is_up_to_browser(outcome):
                yield reply.pause()
                return
            await _until_changed(client, reply, outcome)
            yield reply.go_on()
    except NoetaError as error:
        _LOG.warning("The chat stream of task %s broke: %s", reply.task_id, error)
        yield reply.fail("The reply could not be read. Try to resume it.", str(error))


async def _until_changed(client: Client, reply: Reply, held: Outcome) -> None:
    """Return when the task writes an event, or no longer waits for the same things."""
    while True:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(_RECHECK_S),
                aclosing(client.watch(held.task_id, held.last_seq)) as log,
            ):
                await anext(log, None)
                return
        try:
            # A turn that is still held up has its outcome at once.
            async with asyncio.timeout(_RECHECK_S):
                if await client.wait(reply.task_id, message_id=reply.message_id) != held:
                    return
        except TimeoutError:
            return
