"""One agent, written with each framework, and the mock provider's side of its conversations.

Each framework's module has `build(url, tools, output_type=None)`. It returns that framework's own agent,
which calls the model "test" over Chat Completions at `url`, with no retries of the SDK's, and has these plain
functions as tools.
"""

import asyncio
import importlib
import json
from collections import Counter

from tests.support.providers import Call

FRAMEWORKS = ["pydantic_ai", "openai_agents", "langgraph"]


def build(framework, provider, tools, **options):
    return importlib.import_module(f"{__name__}.{framework}").build(f"{provider.url}/v1", tools, **options)


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def said(received, role="user"):
    return [_text(each) for each in received.body["messages"] if each["role"] == role]


def obey(received):
    """Do as the newest message says. "look:1 pay:2 | pay:3" is two rounds of calls, each with its `n`.

    The answer is the number of the user's messages, and then the results that this one led to.
    """
    messages = received.body["messages"]
    start = max(at for at, each in enumerate(messages) if each["role"] == "user")
    order, since = _text(messages[start]).splitlines()[-1], messages[start:]
    rounds = [[word.split(":") for word in part.split()] for part in order.split("|")] if ":" in order else []
    if (done := sum(each["role"] == "assistant" for each in since)) < len(rounds):
        return [Call(name, json.dumps({"n": int(n)})) for name, n in rounds[done]]
    results = [_text(each) for each in since if each["role"] == "tool"]
    return f"{len(said(received))}: " + ("; ".join(results) or order)


class Shop:
    """Tools that count their starts. `point` is awaited on each side of an effect."""

    def __init__(self, point=lambda: asyncio.sleep(0)):
        self.starts, self.entered, self.open = Counter(), asyncio.Event(), asyncio.Event()
        meeting = asyncio.Barrier(2)

        async def act(name, n):
            await point()
            self.starts[name, n] += 1
            await point()

        async def pay(n: int) -> str:
            """Pay."""
            await act("pay", n)
            return f"paid {n}"

        async def look(n: int) -> str:
            """Look."""
            await act("look", n)
            return f"saw {n}"

        async def hold(n: int) -> str:
            """Wait until the test opens the gate."""
            await act("hold", n)
            self.entered.set()
            await self.open.wait()
            return f"held {n}"

        async def meet(n: int) -> str:
            """Wait until another call of this tool is running."""
            await meeting.wait()
            return f"met {n}"

        async def dump(n: int) -> str:
            """Return that many letters."""
            return "x" * n

        self.tools = [pay, look, hold, meet, dump]
