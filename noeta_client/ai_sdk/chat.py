"""What a chat's routes call."""

from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from noeta_client import v1 as pb
from noeta_client.ai_sdk.body import REPLY_SUFFIX, Continuation, NewMessage, read_body
from noeta_client.ai_sdk.following import chunks_of
from noeta_client.ai_sdk.history import UIMessage, read_history
from noeta_client.ai_sdk.policy import Policy, public_id
from noeta_client.ai_sdk.reply import Reply
from noeta_client.ai_sdk.wire import encoded
from noeta_client.client import Client
from noeta_client.errors import (
    AlreadyAnswered,
    Forbidden,
    InvalidRequest,
    RequestClosed,
    RequestNotFound,
    TurnNotFound,
)
from noeta_client.operations.writes import Context, Secrets

Stream = AsyncGenerator[bytes, None]


class UIChat:
    """One task, as one signed-in user may see it. It keeps no state, so make one for each request.

    `may_approve` names the tools whose calls this user may approve, or is a function of the request.
    `show_tools` names those whose inputs and outputs they see. Each method raises its refusal before it
    returns a stream.
    """

    def __init__(
        self,
        client: Client,
        task_id: str,
        *,
        may_approve: Collection[str] | Callable[[pb.PendingRequest], bool] = (),
        show_tools: Collection[str] | bool = False,
        show_reasoning: bool = False,
        show_errors: bool = False,
        live_text: bool = True,
        max_chars: int = 100_000,
    ) -> None:
        if not task_id:
            # To the store's lists, no id means every task.
            raise InvalidRequest("A chat needs the id of its task")
        self._client, self._task_id, self._live_text = client, task_id, live_text
        self._policy = Policy(may_approve, show_tools, show_reasoning, show_errors)
        self._max_chars = max_chars

    async def send(
        self,
        body: bytes | str | Mapping[str, Any],
        *,
        context: Context | None = None,
        secrets: Secrets | None = None,
    ) -> Stream:
        """Act on what `useChat` posted, which is a new message or approvals, and stream the reply."""
        asked = read_body(body, self._max_chars)
        if isinstance(asked, Continuation):
            return await self._continue(asked)
        await self._refuse_regenerating(asked)
        accepted = await self._client.send(
            self._task_id,
            asked.text,
            images=asked.images,
            documents=asked.documents,
            message_id=asked.id,
            context=context,
            secrets=secrets,
        )
        return self._stream(Reply(accepted.task_id, asked.id, self._policy))

    async def resume(self, message_id: str | None = None) -> Stream | None:
        """A reply from its start: that of this message, or else the oldest open one, or else the last.

        A reply that has ended is sent too, since the browser may have missed its end. With no reply at
        all this returns None, for the status 204.
        """
        if message_id:
            turns = [await self._turn(message_id)]
        else:
            turns = await self._client.turns(
                self._task_id, statuses=["queued", "running", "asking"], limit=None
            ) or await self._client.turns(self._task_id, limit=1)
        if not turns:
            return None
        turn = min(turns, key=lambda each: each.inbox_seq)
        return self._stream(Reply(turn.task_id, turn.message_id, self._policy))

    async def stop(self, message_id: str) -> None:
        """Stop one turn, named by the id of the user's message or of the reply."""
        turn = await self._turn(message_id)
        await self._client.cancel(turn.task_id, message_id=turn.message_id)

    async def history(self, limit: int | None = 100) -> list[UIMessage]:
        """The user's message and the reply of each of the last `limit` turns, oldest first."""
        return await read_history(self._client, self._task_id, self._policy, limit)

    async def answer(
        self, request_id: str, decision: Literal["allow", "deny"] | None = None, *, data: Any = None
    ) -> None:
        """Settle a question or an approval that a reply's metadata lists, as `Client.answer` does."""
        if not (found := await self._answerable([request_id])):
            raise RequestNotFound("This chat has no such open request")
        request = found[request_id]
        await self._client.answer(request.task_id, request.request_id, decision, data=data)

    async def _continue(self, asked: Continuation) -> Stream:
        turn = await self._turn(asked.id)
        requests = await self._answerable([verdict.id for verdict in asked.verdicts])
        for verdict in asked.verdicts:
            # Whoever decided first has decided, and the stream shows what came of that.
            if request := requests.get(verdict.id):
                with suppress(AlreadyAnswered, RequestClosed):
                    await self._client.answer(
                        request.task_id,
                        request.request_id,
                        "allow" if verdict.approved else "deny",
                        data={"message": verdict.reason} if verdict.reason else None,
                    )
        reply = Reply(turn.task_id, turn.message_id, self._policy)
        reply.calls.note_offered(asked.offered)
        return self._stream(reply, asked.seq)

    async def _answerable(self, ids: list[str]) -> dict[str, pb.PendingRequest]:
        """Those of the requests that are open in this task's tree. All must be the user's to answer."""
        pending = await self._client.pending(self._task_id)
        found = {public_id(each): each for each in pending if public_id(each) in ids}
        for request in found.values():
            if not self._policy.may_answer(request):
                raise Forbidden(f"You may not decide on a call to {request.tool}")
        return found

    async def _refuse_regenerating(self, asked: NewMessage) -> None:
        """Apps also call `regenerate` after a request has failed, and then it is only a resend."""
        turns = await self._client.turns(self._task_id, message_id=asked.id) if asked.regenerate else []
        if turns and turns[0].status >= pb.TURN_STATUS_DONE:
            raise InvalidRequest(
                "A reply cannot be regenerated, as its tools may have run; send a new message"
            )

    async def _turn(self, message_id: str) -> pb.Turn:
        name = message_id.removesuffix(REPLY_SUFFIX)
        if not (name and (turns := await self._client.turns(self._task_id, message_id=name))):
            raise TurnNotFound("This chat has no message with that id")
        return turns[0]

    def _stream(self, reply: Reply, known_through: int = 0) -> Stream:
        return encoded(chunks_of(self._client, reply, live_text=self._live_text, known_through=known_through))
