"""The task that every system runs.

A 200 B message; then rounds of a model step (300 B and one call) and a tool step (1 KB); then a last model
step. No step has any latency, and each is durable before the next begins.
"""

import asyncio
import base64
import os

MESSAGE_BYTES = 200
REPLY_BYTES = 300
RESULT_BYTES = 1024
# Set only in the crash trial, where each tool call is written here and every step takes 20 ms.
JOURNAL = os.environ.get("BENCH_JOURNAL")


def noise(size: int) -> str:
    """Random text, which no store can deduplicate."""
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


def steps(rounds: int) -> int:
    return 2 * rounds + 1


def payload_bytes(rounds: int) -> int:
    return MESSAGE_BYTES + REPLY_BYTES + rounds * (REPLY_BYTES + RESULT_BYTES)


async def slow_step(effect: str = "") -> None:
    """The effect comes first, so that a kill can fall between it and its result."""
    if effect:
        with open(JOURNAL or "", "a") as journal:
            journal.write(effect + "\n")
    await asyncio.sleep(0.02)


# The same task for systems that have no agent loop of their own.


def opening() -> dict[str, str]:
    return {"role": "user", "text": noise(MESSAGE_BYTES)}


def model_step(history: list[dict[str, str]], rounds: int) -> dict[str, str]:
    finished = len(history) // 2
    return {"role": "assistant", "text": noise(REPLY_BYTES), "call": f"c{finished}" * (finished < rounds)}


def tool_step(call: str) -> dict[str, str]:
    return {"role": "tool", "text": noise(RESULT_BYTES)}
