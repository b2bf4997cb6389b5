"""One run of a graph: where in the graph a call comes from, and what the calls made there gave.

LangGraph starts a node again after an interrupt, a retry or a crash. So a call is known by its node's place
in the graph and by its own place in the node, and never by an id that LangGraph makes up.
"""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import get_runtime

from noeta_server.frameworks.langgraph.saver import LogSaver
from noeta_server.sdk.framework import CallResult, Turn

# How long a node's other branches get to claim their recorded calls, before a changed call takes one's place.
_CLAIM_S = 0.2
_TASK_ID = re.compile(r":[0-9a-f-]{36}")


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


@dataclass(eq=False)
class Scope:
    """One start of a node or of a tool."""

    lane: str
    # For a node, the tool that its graph runs in. For a tool, the node that called it.
    outer: "Scope | None" = None
    taken: set[tuple[str, int]] = field(default_factory=set)
    # These two are for a tool: whether it ran a graph, and the lanes of the tool calls made inside it.
    ran_graph: bool = False
    inner_calls: list[str] = field(default_factory=list)


current_run: ContextVar["GraphRun | None"] = ContextVar("current_run", default=None)
current_tool: ContextVar[Scope | None] = ContextVar("current_tool", default=None)


class GraphRun(BaseCallbackHandler):
    """It is a callback handler in order to see each node start."""

    run_inline = True
    raise_error = True

    def __init__(
        self, turn: Turn, saver: LogSaver, notes: Iterable[Any], safe: Collection[str], gated: Collection[str]
    ) -> None:
        self.turn, self.saver, self.safe, self.gated = turn, saver, safe, gated
        self.loop = asyncio.get_running_loop()
        # What calls gave, by lane, for a node that starts again while this run lasts.
        self.replies: dict[str, str] = {}
        self.results: dict[str, asyncio.Future[CallResult]] = {}
        self.failed_in_attempt: dict[str, int] = {}
        # The ids of the interrupts that have been answered.
        self.answered: set[str] = set()
        self._root, self._nodes = Scope(""), dict[str, Scope]()
        # A digest of each call that has been made, in order, by scope and name.
        self._made: dict[str, list[str]] = defaultdict(list)
        for note in notes:
            if "call" in note:
                self._made[note["call"]].append(note["digest"])

    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        if any(tag.startswith("graph:step:") for tag in details.get("tags") or ()):
            about, tool = details["metadata"], current_tool.get()
            namespace = about["langgraph_checkpoint_ns"]
            place = _TASK_ID.sub("", namespace), about["langgraph_step"], about["langgraph_path"]
            self._nodes[namespace] = Scope(digest(self.scope().lane, place), tool)
            if tool:
                tool.ran_graph = True

    def node(self) -> Scope:
        about = (var_child_runnable_config.get() or {}).get("metadata", {})
        return self._nodes.get(about.get("langgraph_checkpoint_ns", ""), self._root)

    def scope(self) -> Scope:
        node, tool = self.node(), current_tool.get()
        return tool if tool and tool.outer is node else node

    async def lane(self, name: str, content: str) -> str:
        """Calls of one name are told apart by their content, or by their order if that has changed."""
        scope = self.scope()
        made = self._made[stem := digest(scope.lane, name)]

        def free() -> list[int]:
            return [at for at in range(len(made)) if (stem, at) not in scope.taken]

        same = [at for at in free() if made[at] == content]
        if not same and free():
            await asyncio.sleep(_CLAIM_S)
        at = next(iter(same or free()), len(made))
        scope.taken.add((stem, at))
        if at == len(made):
            made.append(content)
            await self.saver.note({"call": stem, "digest": content})
        return f"{stem}.{at}"


def node_attempt() -> int:
    """It counts the tries of a node that has a retry policy."""
    info = getattr(get_runtime(), "execution_info", None)
    return int(info.node_attempt) if info else 1
