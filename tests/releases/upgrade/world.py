"""The world outside the app: a journal of the effects that have started."""

import asyncio

# Each entry has an `effect`, which names its task, and the idempotency `key` if it may start again.
journal = []
# True while the data is being written, when some effects never return.
freezing = False


def start(effect, key=None):
    journal.append({"effect": effect, "key": key})


def count(prefix):
    return sum(entry["effect"].startswith(prefix) for entry in journal)


async def hang_while_freezing():
    if freezing:
        await asyncio.Event().wait()
