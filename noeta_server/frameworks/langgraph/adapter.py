"""Running a compiled graph for one turn."""

import base64
import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables.config import merge_configs
from langgraph.pregel import Pregel
from langgraph.types import Command

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.frameworks.adapter import Adapter, Options
from noeta_server.frameworks.langgraph import hooks, interrupts
from noeta_server.frameworks.langgraph.models import identify
from noeta_server.frameworks.langgraph.pending import lost_nodes
from noeta_server.frameworks.langgraph.run import GraphRun, current_run
from noeta_server.frameworks.langgraph.saver import LogSaver
from noeta_server.frameworks.langgraph.survey import Survey
from noeta_server.frameworks.langgraph.tools import jsonable
from noeta_server.frameworks.langgraph.values import compact
from noeta_server.models.listings import load_listings
from noeta_server.sdk.framework import CannotReplay, MessageRejected, Turn

_DEFAULT_NAME = "LangGraph"
_OWN_KEYS = ("thread_id", "checkpoint_id", "checkpoint_ns")


class LangGraphAdapter(Adapter):
    name = "langgraph"

    def __init__(self, graph: object, options: Options) -> None:
        super().__init__(options)
        if not isinstance(graph, Pregel):
            self.refuse(f"a {type(graph).__name__}", "give durable() what the graph's compile() returns")
        self._graph, survey = graph, Survey(graph)
        self._check(survey)
        self._nodes = {name for each in survey.graphs for name in each.nodes}
        self._has_subgraphs = len(survey.graphs) > 1
        self._config: Any = options.run_options.get("config") or {}
        builder = getattr(graph, "builder", None)
        inputs = builder.schemas[builder.input_schema] if builder else graph.channels
        # An @entrypoint is a graph's only node, and its checkpoints do not name it.
        self._entrypoint = [] if builder else list(graph.nodes)
        self._takes_messages = "messages" in inputs
        self.tool_names, self.has_other_tools = list(survey.tools), survey.has_own_steps
        self.code = survey.code
        if survey.models:
            self.model_name = ":".join(identify(survey.models[0])[:2])
        if isinstance(survey.response_type, type):
            self.output_type = survey.response_type
        elif survey.response_type is not None or not self._takes_messages:
            self.output_type = Any
        hooks.install()

    def _check(self, survey: Survey) -> None:
        if self.options.name == _DEFAULT_NAME:
            raise TypeError(
                f"every graph is called {_DEFAULT_NAME!r} by default, so give durable() another with name="
            )
        for option in self.options.run_options.keys() - {"config"}:
            self.refuse(f"run_options[{option!r}]", "only `config` is passed on; `context` is deps=")
        configurable = (self.options.run_options.get("config") or {}).get("configurable", {})
        for key in configurable.keys() & _OWN_KEYS:
            self.refuse(f"a {key} in its config", "each task is a thread of its own")
        for graph in survey.graphs:
            if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
                self.refuse(
                    "interrupt_before or interrupt_after",
                    "a breakpoint asks nothing; call interrupt(), or name the tools in approval=",
                )
            for name, channel in graph.channels.items():
                if "Transcript" in type(channel).__name__:
                    self.refuse(f"the transcript channel {name!r}", "its storage is private to LangGraph")

    def check_tool_names(self) -> None:
        super().check_tool_names()
        for name in sorted(set(self.approval) - set(self.tool_names)):
            raise ValueError(
                f"approval= names {name!r}, which is no known tool of agent {self.options.name!r}; "
                f"it has {', '.join(sorted(self.tool_names)) or 'none'}. "
                f"If it gets that tool only while it runs, add other_tools=[{name!r}]"
            )

    async def run(self, turn: Turn) -> str:
        # A graph goes on from a checkpoint, so it must keep what changes in its state, not its context.
        _, context = await self.with_deps(turn)
        saver = LogSaver(turn.save, turn.task_id)
        saver.restore(turn.history)
        before = saver.newest()
        notes = saver.restore(turn.saved)
        run = GraphRun(turn, saver, notes, {*self.retry_safe, *self.read_only}, self.approval)
        stops = [note["interrupts"] for note in notes if "interrupts" in note]
        run.answered.update(each["id"] for stop in stops for each in stop)
        waiting = stops[-1] if stops else None
        given: Any = self._input(turn.message) if saver.newest() == before else None
        if saver.newest() != before:
            self._check_nodes(saver, turn.task_id, notes)
        elif self._has_subgraphs or self._entrypoint:
            await saver.note({"nodes": sorted(self._nodes), "entrypoint": self._entrypoint})
        graph = self._graph.copy({"checkpointer": saver})
        config = merge_configs(self._config, {"configurable": {"thread_id": turn.task_id}})
        # Loading takes a thread, and sync nodes that wait for it might be holding them all.
        await load_listings()
        while True:
            if waiting:
                given = Command(resume=await interrupts.resume_values(turn, waiting))
                run.answered.update(each["id"] for each in waiting)
            token = current_run.set(run)
            try:
                # With "sync", LangGraph fails in a subgraph that was compiled with `checkpointer=False`.
                output = await graph.ainvoke(given, config, context=context, durability="async", version="v2")
            finally:
                current_run.reset(token)
            await saver.release()
            if not output.interrupts:
                return self._answer(output.value)
            waiting = interrupts.describe(output.interrupts, saver, turn.task_id)
            await saver.note({"interrupts": waiting})

    def _check_nodes(self, saver: LogSaver, thread: str, notes: list[Any]) -> None:
        began: Any = next((note for note in reversed(notes) if "nodes" in note), {})
        lost = lost_nodes(self._graph, saver, thread, set(began.get("nodes", ())) - self._nodes)
        if lost := lost | (set(began.get("entrypoint", ())) - self._graph.nodes.keys()):
            raise CannotReplay(
                f"it stopped at the node {min(lost)!r}, which the graph no longer has; "
                "bring back a node of that name"
            )

    def _input(self, message: pb.Message) -> Any:
        text = text_of(message.content)
        if self._takes_messages:
            blocks: list[Any] = [_block(each) for each in message.content]
            plain = all(each["type"] == "text" for each in blocks)
            return {"messages": [HumanMessage(text if plain else blocks)]}
        # After a turn that gave no answer, its message and a note on it come first.
        paragraphs = text.split("\n\n")
        for start in range(len(paragraphs)):
            with suppress(ValueError):
                return json.loads("\n\n".join(paragraphs[start:]))
        raise MessageRejected(
            f"this graph's input has no `messages`, so send its input as JSON, not {text[:80]!r}"
        )

    def _answer(self, output: Any) -> str:
        fields = output if isinstance(output, dict) else getattr(output, "__dict__", {})
        if self._takes_messages and fields.get("structured_response") is not None:
            return compact(jsonable(fields["structured_response"]))
        if self._takes_messages and fields.get("messages"):
            last: BaseMessage = convert_to_messages(fields["messages"][-1:])[0]
            return str(last.text)
        return compact(jsonable(output))


def _block(block: pb.Block) -> dict[str, Any]:
    if block.HasField("image"):
        data = base64.b64encode(block.image.data).decode()
        return {"type": "image", "base64": data, "mime_type": block.image.media_type}
    if block.HasField("document"):
        file, data = block.document, base64.b64encode(block.document.data).decode()
        extras = {"filename": file.name or "document.pdf"}
        return {"type": "file", "base64": data, "mime_type": file.media_type, "extras": extras}
    return {"type": "text", "text": block.text}
