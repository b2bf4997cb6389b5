"""Reaching the model and tool calls of a graph that is already compiled.

Callbacks cannot give a call its result, and the model cache misses streams and tools. So the public methods
that every call goes through are wrapped on LangChain's base classes. Outside a run they only pass it on.
"""

import asyncio
import contextvars
import functools
import inspect
import queue
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook

from noeta_server.frameworks.langgraph.models import call_model
from noeta_server.frameworks.langgraph.run import GraphRun, current_run
from noeta_server.frameworks.langgraph.saver import is_on
from noeta_server.frameworks.langgraph.tools import call_tool

# It is given the run, a function that makes the real call, and that call's arguments by name.
_Recorder = Callable[[GraphRun, Callable[..., Awaitable[Any]], dict[str, Any]], Coroutine[Any, Any, Any]]


@functools.cache
def install() -> None:
    register_configure_hook(current_run, inheritable=True)
    for base, name, wrap in (
        (BaseChatModel, "agenerate", functools.partial(_async, call_model)),
        (BaseChatModel, "generate", functools.partial(_sync, call_model)),
        (BaseChatModel, "astream", _astream),
        (BaseChatModel, "stream", _stream),
        (BaseChatModel, "astream_events", _events),
        (BaseChatModel, "stream_events", _events),
        (BaseTool, "arun", functools.partial(_async, call_tool)),
        (BaseTool, "run", functools.partial(_sync, call_tool)),
    ):
        original = getattr(base, name)
        setattr(base, name, functools.wraps(original)(wrap(original)))


def _namer(original: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    names = list(inspect.signature(original).parameters)
    return lambda args, kwargs: dict(zip(names, args, strict=False)) | kwargs


def _async(record: _Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
    named = _namer(original)

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (run := current_run.get()) is None:
            return await original(*args, **kwargs)
        return await record(run, original, named(args, kwargs))

    return wrapper


def _sync(record: _Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
    named = _namer(original)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (run := current_run.get()) is None:
            return original(*args, **kwargs)
        if is_on(run.loop):
            raise RuntimeError(
                f"{type(args[0]).__name__}.invoke() was called from async code, where it would stop the "
                "runner from recording it; use `await ....ainvoke()`, or make the node a plain `def`"
            )
        return _from_thread(run, record, original, named(args, kwargs))

    return wrapper


def _from_thread(run: GraphRun, record: _Recorder, original: Callable[..., Any], call: dict[str, Any]) -> Any:
    """The waiting thread makes the real call itself, since a full pool might never give it a second one."""
    jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()

    async def in_thread(**arguments: Any) -> Any:
        done: Future[Any] = Future()
        jobs.put((functools.partial(contextvars.copy_context().run, original, **arguments), done))
        return await asyncio.wrap_future(done)

    recorded = asyncio.run_coroutine_threadsafe(record(run, in_thread, call), run.loop)
    recorded.add_done_callback(lambda _: jobs.put(None))
    for job, done in iter(jobs.get, None):
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(job())
            except BaseException as error:
                done.set_exception(error)
    if recorded.cancelled():
        # The future's own CancelledError is an Exception, which the node might catch.
        raise asyncio.CancelledError
    return recorded.result()


def _astream(original: Callable[..., Any]) -> Callable[..., Any]:
    """A try that fails halfway is made again, so a node is given only the whole reply."""

    async def whole(model: BaseChatModel, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        yield await model.ainvoke(*args, **kwargs)

    return lambda *args, **kwargs: (whole if current_run.get() else original)(*args, **kwargs)


def _stream(original: Callable[..., Any]) -> Callable[..., Any]:
    def whole(model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        yield model.invoke(*args, **kwargs)

    return lambda *args, **kwargs: (whole if current_run.get() else original)(*args, **kwargs)


def _events(original: Callable[..., Any]) -> Callable[..., Any]:
    """Version 3 goes through none of the other methods."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("version") == "v3" and current_run.get():
            raise RuntimeError(f'a model\'s {original.__name__}(version="v3") cannot be recorded; use invoke')
        return original(*args, **kwargs)

    return wrapper
