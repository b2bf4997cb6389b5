import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from noeta_server.tools import ToolError, tool


async def test_blocked_tools_never_wait_for_a_thread():
    everyone = threading.Barrier(300)

    @tool
    def meet():
        return everyone.wait()

    assert sorted(await asyncio.gather(*(meet.run(None, {}) for _ in range(300)))) == list(range(300))


async def test_a_blocking_tool_sees_context_variables():
    user = contextvars.ContextVar("user")
    user.set("root")
    assert await tool(lambda: user.get(), name="who").run(None, {}) == "root"


async def test_the_late_result_of_a_cancelled_tool_is_dropped(monkeypatch):
    loop, errors = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    release, delivered = threading.Event(), asyncio.Event()
    running = asyncio.create_task(tool(lambda: release.wait(), name="slow").run(None, {}))
    await asyncio.sleep(0)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running

    deliver = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *call: (deliver(*call), deliver(delivered.set)))
    release.set()
    await delivered.wait()
    assert errors == []


@pytest.mark.parametrize(
    ("body", "raised"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: next(iter(())), RuntimeError),
        (lambda: sys.exit(3), ToolError),
    ],
)
async def test_whatever_a_tool_raises_is_an_ordinary_error(body, raised):
    with pytest.raises(raised):
        await tool(body, name="broken").run(None, {})


def test_a_hung_tool_does_not_keep_the_process_alive():
    program = """
import asyncio, threading
from noeta_server.tools import tool
async def main():
    asyncio.create_task(tool(lambda: threading.Event().wait(), name="hang").run(None, {}))
    await asyncio.sleep(0)
    print(threading.active_count())
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2\n"
