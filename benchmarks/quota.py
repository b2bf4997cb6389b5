"""How much of a provider's quota of tokens a minute four runners use, and how often they are refused.

Run it with `python -m benchmarks.quota`. docs/limits.md describes the method.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from noeta_client import Client
from tests.support.servers.launching import free_ports
from tests.support.servers.processes import open_cluster

MINUTE_S, RUNNERS = 60.0, 4
APP = """
from noeta_server import Agent
from noeta_server.models import OpenAIChatModel

writer = Agent("writer", OpenAIChatModel("mock", base_url="http://127.0.0.1:{port}/v1", api_key="none"))
"""


class Provider:
    """Counts a call's input and output when it arrives, over a sliding minute."""

    def __init__(self, tpm: int) -> None:
        self.tpm, self.refused = tpm, 0
        self.accepted: list[tuple[float, int]] = []
        self._random = random.Random(1)

    async def complete(self, request: Request) -> Response:
        # This is a third more than Noeta's own estimate of four bytes a token.
        read, written = len(await request.body()) // 3, self._random.randint(50, 500)
        now = time.monotonic()
        if read + written + sum(tokens for at, tokens in self.accepted if at > now - MINUTE_S) > self.tpm:
            self.refused += 1
            return JSONResponse({"error": {"code": "rate_limit_exceeded"}}, 429, {"retry-after": "1"})
        self.accepted.append((now, read + written))
        return StreamingResponse(self._reply(read, written), media_type="text/event-stream")

    async def _reply(self, read: int, written: int) -> AsyncIterator[str]:
        await asyncio.sleep(written / 250)
        choice = {"index": 0, "delta": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        chunk = {"model": "mock", "choices": [choice], "usage": usage}
        yield f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"

    def share_used(self, minutes: int) -> float:
        """Tokens so far over quota so far, at its lowest in the last minute, since calls come in bursts."""
        began, seconds = self.accepted[0][0], range((minutes - 1) * 60, minutes * 60 + 1)
        return min(
            sum(tokens for at, tokens in self.accepted if at <= began + second)
            / (self.tpm * second / MINUTE_S)
            for second in seconds
        )


async def measure(tpm: int, minutes: int, limited: bool, folder: Path) -> str:
    provider, (port,), sizes = Provider(tpm), free_ports(1), random.Random(2)
    app = Starlette(routes=[Route("/v1/chat/completions", provider.complete, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="warning"))
    serving = asyncio.create_task(server.serve())
    with open_cluster(folder) as cluster:
        (cluster.workspace / "app.py").write_text(APP.format(port=port))
        cluster.store()
        for runner in [cluster.start("runner", "app.py") for _ in range(RUNNERS)]:
            runner.ready()
        async with Client(cluster.address, token=cluster.token) as client:
            if limited:
                await client.set_limit(model=(await client.agents())[0].model, tpm=tpm)
            # A call averages over 2,000 tokens, so tasks are still waiting when the time is up.
            for _ in range(tpm * (minutes + 2) // 2000):
                await client.create("writer", "word " * sizes.randint(200, 2000))
            while not provider.accepted or time.monotonic() < provider.accepted[0][0] + minutes * MINUTE_S:
                await asyncio.sleep(1)
    server.should_exit = True
    await serving
    calls, share = len(provider.accepted), provider.share_used(minutes)
    return f"{calls:,} calls used {share:.1%} of the quota, and {provider.refused:,} got a 429"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpm", type=int, default=300_000)
    parser.add_argument("--minutes", type=int, default=4, choices=range(2, 61), metavar="N")
    parser.add_argument("--no-limit", action="store_true", help="set no limit, for comparison")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(asyncio.run(measure(options.tpm, options.minutes, not options.no_limit, Path(folder))))


if __name__ == "__main__":
    main()
