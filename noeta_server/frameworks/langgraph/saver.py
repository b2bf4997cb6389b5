"""A LangGraph checkpointer that appends each change to a task's log, and is rebuilt by reading them back."""

import asyncio
import json
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from noeta_server.frameworks.langgraph.values import SharedValues, compact

# A thread and a namespace in it.
_Place = tuple[str, str]


@dataclass
class _Stored:
    parent: str | None
    rest: dict[str, Any]
    metadata: Any
    values: dict[str, Any] = field(default_factory=dict)


class LogSaver(BaseCheckpointSaver[int]):
    """`own_thread` is stored without its id, so that a forked task finds the same checkpoints."""

    def __init__(self, save: Callable[[str], Awaitable[None]], own_thread: str = "") -> None:
        super().__init__()
        self._save, self._own_thread, self._loop = save, own_thread, asyncio.get_running_loop()
        self._values = SharedValues()
        self._checkpoints: dict[_Place, dict[str, _Stored]] = defaultdict(dict)
        self._writes: dict[tuple[str, str, str], dict[tuple[str, int], Any]] = defaultdict(dict)
        self._unsaved: list[str] = []
        self._holding = False
        # Sync nodes run their subgraphs in threads. Changes must be saved in the order that they were made.
        self._changing, self._saving = threading.RLock(), asyncio.Lock()

    def restore(self, saved: Iterable[str]) -> list[Any]:
        """Read back what `save` was given, and return the notes in it."""
        notes = []
        for text in saved:
            for parts, kind, *change in json.loads(text):
                self._values.restore(parts)
                if kind == "note":
                    notes.append(change[0])
                else:
                    self._apply(kind, change)
        return notes

    async def note(self, note: Any) -> None:
        """Save some JSON in order with the checkpoints."""
        self._change("note", note)
        await self.flush()

    async def flush(self) -> None:
        async with self._saving:
            if not self._holding and (count := len(self._unsaved)):
                await self._save(f"[{','.join(self._unsaved[:count])}]")
                del self._unsaved[:count]

    async def release(self) -> None:
        """Save what has been held back."""
        self._holding = False
        await self.flush()

    def newest(self, namespace: str = "") -> str | None:
        return max(self._checkpoints["", namespace], default=None)

    def namespaces(self) -> Sequence[str]:
        return [namespace for thread, namespace in self._checkpoints if not thread]

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._changing:
            stored = self._checkpoints[place := self._place(config)]
            id = get_checkpoint_id(config) or max(stored, default="")
            return self._tuple(place, id) if id in stored else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        end = get_checkpoint_id(before) if before else None
        with self._changing:
            found = [
                (id, place, stored)
                for place, checkpoints in self._checkpoints.items()
                if not config or place[0] == self._place(config)[0]
                if wanted.get("checkpoint_ns") in (None, place[1])
                for id, stored in checkpoints.items()
                if wanted.get("checkpoint_id") in (None, id) and (end is None or id < end)
            ]
        if filter:
            found = [each for each in found if self._matches(each[2], filter)]
        for id, place, _ in sorted(found, key=lambda each: each[0], reverse=True)[:limit]:
            yield self._tuple(place, id)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        place, parent_id = self._place(config), get_checkpoint_id(config)
        rest: dict[str, Any] = dict(checkpoint)
        values = rest.pop("channel_values")
        with self._changing:
            parent = self._checkpoints[place].get(parent_id or "")
            old = parent.values if parent else {}
            changed = {
                name: self._write(value)
                for name, value in values.items()
                if name in new_versions or name not in old
            }
            versions = checkpoint["channel_versions"]
            gone = [
                name for name in old if name not in values and (name in new_versions or name not in versions)
            ]
            about = self._write(get_checkpoint_metadata(config, metadata))
            self._change("checkpoint", *place, parent_id, rest, about, changed, gone)
        self._flush_soon()
        return self._config(place, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        with self._changing:
            # A deploy may have removed a tool whose call was approved. The task then blocks at its next model
            # call, and must find the call still open when the tool is back.
            self._holding |= any(_is_missing_tool(value) for _, value in writes)
            rows = [
                [WRITES_IDX_MAP.get(name, at), name, self._write(value)]
                for at, (name, value) in enumerate(writes)
            ]
            self._change("writes", *self._place(config), get_checkpoint_id(config), task_id, task_path, rows)
        self._flush_soon()

    def delete_thread(self, thread_id: str) -> None:
        self._change("delete", self._place({"configurable": {"thread_id": thread_id}})[0])
        self._flush_soon()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in self.list(config, **options):
            yield each

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        config = self.put(*args, **kwargs)
        await self.flush()
        return config

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)
        await self.flush()

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)
        await self.flush()

    def _flush_soon(self) -> None:
        """A thread does not wait for its save. On the loop, the async methods do."""
        if not is_on(self._loop):
            asyncio.run_coroutine_threadsafe(self.flush(), self._loop)

    def _change(self, kind: str, *change: Any) -> None:
        with self._changing:
            self._unsaved.append(compact([self._values.take_new(), kind, *change]))
            self._apply(kind, change)

    def _apply(self, kind: str, change: Sequence[Any]) -> None:
        if kind == "checkpoint":
            thread, namespace, parent_id, rest, metadata, changed, gone = change
            checkpoints = self._checkpoints[thread, namespace]
            old = checkpoints[parent_id].values if parent_id in checkpoints else {}
            values = {name: value for name, value in old.items() if name not in gone} | changed
            checkpoints[rest["id"]] = _Stored(parent_id, rest, metadata, values)
        elif kind == "writes":
            thread, namespace, id, task_id, path, rows = change
            writes = self._writes[thread, namespace, id]
            for at, name, value in rows:
                # An error, an interrupt or a resume has a negative index, and replaces the last one.
                if at < 0 or (task_id, at) not in writes:
                    writes[task_id, at] = (path, task_id, at, name, value)
        elif kind == "delete":
            for place in [each for each in self._checkpoints if each[0] == change[0]]:
                del self._checkpoints[place]
            for key in [each for each in self._writes if each[0] == change[0]]:
                del self._writes[key]

    def _tuple(self, place: _Place, id: str) -> CheckpointTuple:
        stored = self._checkpoints[place][id]
        # LangGraph changes the versions in the checkpoint that it is given.
        checkpoint = json.loads(compact(stored.rest))
        checkpoint["channel_values"] = {name: self._read(value) for name, value in stored.values.items()}
        writes = sorted(self._writes.get((*place, id), {}).values(), key=lambda each: each[:3])
        return CheckpointTuple(
            self._config(place, id),
            checkpoint,
            self._read(stored.metadata),
            self._config(place, stored.parent) if stored.parent else None,
            [(task_id, name, self._read(value)) for _, task_id, _, name, value in writes],
        )

    def _matches(self, stored: _Stored, filter: dict[str, Any]) -> bool:
        metadata = self._read(stored.metadata)
        return all(metadata.get(key) == value for key, value in filter.items())

    def _write(self, value: Any) -> Any:
        return self._values.write(value, self.serde)

    def _read(self, tree: Any) -> Any:
        return self._values.read(tree, self.serde)

    def _place(self, config: RunnableConfig) -> _Place:
        thread = str(config["configurable"]["thread_id"])
        return "" if thread == self._own_thread else thread, config["configurable"].get("checkpoint_ns", "")

    def _config(self, place: _Place, id: str) -> RunnableConfig:
        thread = place[0] or self._own_thread
        return {"configurable": {"thread_id": thread, "checkpoint_ns": place[1], "checkpoint_id": id}}


def _is_missing_tool(written: Any) -> bool:
    return isinstance(written, list) and any(
        isinstance(each, ToolMessage) and each.status == "error" and "is not a valid tool" in each.text
        for each in written
    )


def is_on(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False
