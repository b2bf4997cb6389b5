"""The nodes that a restored run has yet to finish. LangGraph passes over any that the graph no longer has."""

from collections.abc import Collection, Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import Send

from noeta_server.frameworks.langgraph.saver import LogSaver

_Graph = Pregel[Any, Any, Any, Any]


def lost_nodes(graph: _Graph, saver: LogSaver, thread: str, removed: Collection[str]) -> set[str]:
    """`removed` has the names that were in the agent's graphs when the turn began, and are in none now.

    It stands in for a graph that a node or a tool calls, since a namespace does not say which that was.
    """
    lost: set[str] = set()
    for namespace in saver.namespaces():
        # A subgraph whose checkpoints are older than the graph's newest belongs to a step that has ended.
        if (saver.newest(namespace) or "") < (saver.newest() or ""):
            continue
        if found := saver.get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": namespace}}):
            owner, pending = _graph_at(graph, namespace), set(_pending(found))
            lost |= pending - owner.nodes.keys() if owner else pending.intersection(removed)
    return lost


def _graph_at(graph: _Graph, namespace: str) -> _Graph | None:
    for part in filter(None, namespace.split("|")):
        node = graph.nodes.get(part.partition(":")[0])
        if node is None or not isinstance(node.bound, Pregel):
            return None
        graph = node.bound
    return graph


def _pending(found: CheckpointTuple) -> Iterator[str]:
    written = [(channel, value) for _, channel, value in found.pending_writes or ()]
    for channel, value in (*found.checkpoint["channel_values"].items(), *written):
        if channel.startswith("branch:to:"):
            yield channel.removeprefix("branch:to:")
        elif channel == "__pregel_tasks":
            sends = value if isinstance(value, list) else [value]
            yield from (each.node for each in sends if isinstance(each, Send))
        # A join holds the nodes that have reached it, and for a deferred node a flag too.
        elif channel.startswith("join:") and (value[0] if value and isinstance(value, list) else value):
            _, starts, end = channel.split(":")
            yield from (*starts.split("+"), end)
