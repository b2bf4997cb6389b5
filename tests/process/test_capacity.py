"""A runner's process is not held below its concurrency by limits that it can lift."""

import pytest

from tests.support.tools import require

APP = """
import asyncio, os, threading
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call

together = threading.Barrier(40, timeout=30)


async def crowd() -> str:
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1000)]
    await asyncio.gather(*(asyncio.to_thread(together.wait) for _ in range(40)))
    return f"Opened {len(files)}."


def reply(request):
    return request.messages[-1].content[0].tool_result.content[0].text if request.replies else call("crowd")


agent = Agent("a", ScriptedModel(reply), tools=[tool(crowd)])
"""


def runner_with_limit(cluster, ulimit):
    (cluster.workspace / "app.py").write_text(APP)
    cluster.store()
    shell = [require("bash"), "-c", f'ulimit {ulimit} && exec "$@"', "bash"]
    return cluster.start("runner", "app.py", through=shell).ready()


@pytest.mark.long
def test_a_runner_lifts_its_limits_on_files_and_threads(cluster):
    runner_with_limit(cluster, "-Sn 256")
    assert cluster.client().run("a", "Go").answer == "Opened 1000."


@pytest.mark.long
def test_a_hard_limit_that_is_too_low_is_reported(cluster):
    assert "only 256 files, too few for 256 model calls" in runner_with_limit(cluster, "-n 256").output
