"""Agents as tools of other agents."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_server.kernel.agent.reducers import Record
from noeta_server.plugins.remote_agents import follow_ups
from noeta_server.sdk.context import Park, ToolContext
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.task_info import TaskInfo
from noeta_server.sdk.tool import FunctionTool, Tool, ToolError, ToolOutput, tool

_TAKES_NO_MESSAGES = "is running on a remote agent. Wait for its answer, and then delegate with `resume`."


def list_agents(chooser: Tool, descriptions: Mapping[str, str]) -> Tool:
    """Add the agents that the model may choose from to a tool's description."""
    menu = "".join(f"\n- {name}: {text}" if text else f"\n- {name}" for name, text in descriptions.items())
    description = f"{chooser.spec.description}\n\nAgents:{menu}"
    chooser.spec = msgspec.structs.replace(chooser.spec, description=description)
    return chooser


class _Delegate(FunctionTool[..., Any]):
    async def resume(self, ctx: ToolContext, settled: pb.Answer | list[pb.ChildEnded]) -> ToolOutput:
        if isinstance(settled, pb.Answer) or not settled:
            raise ToolError("The sub-agent's result was lost.")
        [child] = settled
        done = child.status == pb.TASK_STATUS_DONE
        status = status_word(child.status)
        text = child.answer if done else f"The sub-agent ended {status}: {child.error}"
        blocks = [pb.Block(text=text), pb.Block(text=f"\n[task {child.child_id}]")]
        return ToolOutput(blocks, not done, {"child_id": child.child_id, "tool_calls": child.tool_calls})


class SubAgents(Plugin):
    """What `Agent(subagents=...)` installs. Its state is the agent of each child, by the child's id."""

    name = "subagents"

    def __init__(self, descriptions: Mapping[str, str], remote: Collection[str] = ()) -> None:
        self._remote = remote
        self.arguments = {"agents": list(descriptions)}
        self.tools = (
            list_agents(_Delegate(self.delegate, retry_safe=True), descriptions),
            FunctionTool(self.message_agent, retry_safe=True),
        )

    def initial(self) -> dict[str, str]:
        return {}

    def reduce(self, state: dict[str, str], record: Record) -> dict[str, str]:
        if record.kind == "delegated":
            state[record.data["id"]] = record.data["agent"]
        return state

    async def delegate(
        self, ctx: ToolContext, agent: str, task: str, background: bool = False, resume: str = ""
    ) -> Park | str:
        """Hand a task to another agent and get its answer. Several calls in one reply run side by side.

        Args:
            agent: The name of one of the agents listed.
            task: What to do. The agent sees nothing else of this conversation.
            background: Return at once; the answer arrives later, as a message.
            resume: The id of an earlier task of that agent, whose conversation it should continue.
        """
        if agent not in self.arguments["agents"]:
            raise ToolError(
                f"There is no agent {agent!r}; choose from {', '.join(self.arguments['agents'])}."
            )
        if not task.strip():
            raise ToolError("The task is empty; say what the agent should do.")
        # Otherwise a model could read any conversation of the namespace.
        if resume and ctx.state.get(resume) != agent:
            raise ToolError(f"{resume!r} is not a task that you gave to {agent}.")
        if agent in self._remote:
            if resume in ctx.task.children:
                raise ToolError(f"Task {resume} {_TAKES_NO_MESSAGES}")
            # The conversation is kept by the remote agent, so the child is told where it is.
            task, resume = await follow_ups.write(ctx, task, resume), ""
        if resume in ctx.task.children:
            raise ToolError(f"Task {resume} is still running; use message_agent to tell it more.")
        child_id = await ctx.spawn(agent, task, background=background, history_from=resume)
        ctx.record("delegated", {"id": child_id, "agent": agent})
        return (
            f"Started task {child_id}. Its answer will arrive as a message."
            if background
            else ctx.wait_for(child_id)
        )

    async def message_agent(self, ctx: ToolContext, task_id: str, text: str) -> str:
        """Send a message to a sub-agent that is running in the background."""
        if task_id not in ctx.task.children:
            raise ToolError(
                f"You have no running task {task_id!r}. "
                "To continue one that has ended, delegate with `resume`."
            )
        if ctx.state.get(task_id) in self._remote:
            raise ToolError(f"Task {task_id} {_TAKES_NO_MESSAGES}")
        if not text.strip():
            raise ToolError("The message is empty.")
        ctx.send(text, task_id)
        return "Sent."


@tool(retry_safe=True, deferred=True)
async def hand_back(answer: str) -> ToolOutput:
    """Finish your task, and give this answer to the agent that asked for it."""
    if not answer.strip():
        raise ToolError("The answer is empty; say what you found or did.")
    return ToolOutput("Handed back.", end_turn=answer)


class HandBack(Plugin):
    """Installed on each agent that another names as a sub-agent."""

    name = "hand_back"
    tools = (hand_back,)

    def offered(self, task: TaskInfo) -> Iterable[str]:
        return (hand_back.name,) if task.parent_id else ()
