"""Starting the turn of a new message, in its context's conversation or as a workflow's run."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_server.web.a2a.methods.ids import AGENT_LABEL, CONTEXT_LABEL
from noeta_server.web.a2a.methods.parts import blocks_of
from noeta_server.web.calls import Call
from noeta_server.web.offloading import on_thread_if_large

_CHANNEL = "a2a"


async def start_turn(call: Call, agent: pb.AgentInfo, message: a2a.Message) -> tuple[pb.Turn, bool]:
    """Return the turn with only its names filled in, and whether the message had been sent before."""
    blocks = await on_thread_if_large(message.ByteSize(), blocks_of, message.parts, agent.workflow)
    say = pb.Say(message=pb.Message(content=blocks), channel=_CHANNEL, message_id=message.message_id)
    # A resend has no context id either, and must come to the same one.
    context_id = message.context_id or derive(_CHANNEL, agent.name, message.message_id)
    labels = {AGENT_LABEL: agent.name, CONTEXT_LABEL: context_id}
    create = pb.CreateRequest(agent=agent.name, labels=labels)
    try:
        if agent.workflow:
            create.dedupe_key = f"a2a-run:{derive(agent.name, context_id, message.message_id)}"
            create.config.one_shot = True
            create.say.CopyFrom(say)
            accepted = (await call.ask(create)).accepted
        else:
            create.dedupe_key = f"a2a-context:{derive(agent.name, context_id)}"
            task_id = (await call.ask(create)).accepted.task_id
            post = pb.PostRequest(task_id=task_id, body=pb.InboxBody(message=say))
            accepted = (await call.ask(post)).accepted
    except errors.DedupeConflict:
        raise InvalidParamsError(
            f"The messageId {message.message_id!r} was already sent with other content; use a new one"
        ) from None
    except errors.TaskEnded:
        raise UnsupportedOperationError(
            f"The conversation of the context {context_id!r} has ended; send the message in a new context"
        ) from None
    return pb.Turn(task_id=accepted.task_id, message_id=message.message_id, labels=labels), accepted.repeat
