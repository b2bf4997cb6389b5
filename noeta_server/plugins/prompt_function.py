"""A system prompt that is worked out for each turn."""

import inspect
from collections.abc import Awaitable
from functools import partial

from noeta_client import v1 as pb
from noeta_client.contract.text import clean
from noeta_server.kernel.task import events
from noeta_server.sdk.agent import PromptFunction
from noeta_server.sdk.context import TaskView, backend_of, hold
from noeta_server.sdk.plugin import Plugin
from noeta_server.threads import in_thread


class PromptFromFunction(Plugin):
    """What `Agent(prompt=function)` installs. The text commits with the turn's first model call."""

    name = "prompt_function"

    def __init__(self, function: PromptFunction) -> None:
        self._function = function

    def before_model(self, view: TaskView) -> Awaitable[None] | None:
        state = backend_of(view).state
        # A task that was forked or handed off in the middle of a turn has no system prompt yet.
        return None if state.turn.model_calls and "system" in state.history.prompts else self._record(view)

    async def _record(self, view: TaskView) -> None:
        call = partial(self._function, view)
        try:
            text = call() if inspect.iscoroutinefunction(self._function) else await in_thread(call)
            text = await text if inspect.isawaitable(text) else text
        except KeyError as missing:
            given = ", ".join(view.context) or "none"
            raise LookupError(
                f"no key {missing}; the keys of the message's context are: {given}"
            ) from missing
        if not isinstance(text, str):
            raise TypeError(f"the prompt function must return text, not {type(text).__name__}")
        prompts = backend_of(view).state.history.prompts
        if prompts.get("system") != (text := clean(text)):
            hold(view, events.core(prompts=pb.Prompts(texts=prompts | {"system": text})))
