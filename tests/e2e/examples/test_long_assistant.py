"""examples/long_assistant, against providers that refuse any request that the real ones would."""

import asyncio
import json
import os
from collections import Counter

import pytest

from noeta_client import TaskNotFound
from noeta_client.content import text_of
from tests.support.agents import results
from tests.support.logs import names
from tests.support.providers import Call, Reply, Status, Think

pytestmark = pytest.mark.long

BIG = "0123456789 \n" * 1_000_000 + "The last line."
BATCH = [
    Call("add_todo", '{"text":"first"}'),
    Call("read_document", '{"name":"slow"}'),
    Call("add_todo", '{"text":"last"}'),
]


class Provider:
    """Answers with `planned` replies, or else a short one. It counts tokens and has a window."""

    def __init__(self, provide):
        self.mock, self.planned, self.seen = provide(self._respond), [], Counter()
        self.window = self.last = None

    def _respond(self, received):
        self.mock.requests.clear()
        tokens = len(received.text) // 4
        if tokens > self.window:
            self.mock.refusals.append(f"prompt is too long: {tokens} tokens")
            return Status(400, self.mock.refusals[-1], "invalid_request_error")
        if "Now write the summary." in received.text:
            return Reply([Think("Hm."), "A busy week."], uncached=tokens)
        self.last = received.text
        self.seen[received.path] += 1
        if '"signature"' in received.text or '"encrypted_content"' in received.text:
            self.seen[received.path, "thinking sent back"] += 1
        if self.planned:
            return Reply([Think("Hm."), *self.planned.pop(0)], uncached=tokens)
        # The mock digests the whole prefix for each thought, so long conversations get few.
        thinks = self.seen[received.path] % 20 == 1
        return Reply([Think("Hm."), "Noted."] if thinks else ["Noted."], uncached=tokens)


async def say(client, task_id, text):
    await client.send(task_id, text)
    outcome = await client.wait(task_id)
    assert (outcome.answer, outcome.error) == ("Noted.", ""), outcome


async def read_big(client, task_id, provider):
    provider.planned = [[Call("read_document", '{"name":"big"}', "big_call")]]
    await say(client, task_id, "Read the big one.")
    assert "0123456789" in provider.last


async def steer_and_fork(client, task_id, provider, slow):
    """Both happen while the second of three calls is reading from a pipe. Returns the fork."""
    provider.planned = [BATCH]
    await client.send(task_id, "Do three things.")
    with await asyncio.to_thread(open, slow, "w") as pipe:
        fork = await client.fork(task_id, through=(await client.get(task_id)).last_seq)
        assert (await client.wait(fork)).answer == "Noted."
        await client.send(task_id, "And hurry.", when="now")
        pipe.write("Slow words.")
    assert (await client.wait(task_id)).answer == "Noted."
    assert (
        provider.last.index("Slow words.")
        < provider.last.rindex("Added.")
        < provider.last.index("And hurry.")
    )
    closed = [json.loads(each.meta_json)["outcome"] for each in results(await client.events(fork))]
    assert closed == ["unknown", "not_started"]
    return fork


@pytest.mark.parametrize(
    ("turns", "words"),
    [(40, 2600), pytest.param(2000, 120, marks=[pytest.mark.long, pytest.mark.timeout(600)])],
)
async def test_a_long_conversation_is_never_refused(client, host, load, provide, tmp_path, turns, words):
    provider, documents = Provider(provide), tmp_path / "documents"
    app = load("long_assistant/app.py")
    provider.window = app.WINDOW
    documents.mkdir()
    (documents / "big").write_text(BIG)
    os.mkfifo(documents / "slow")
    await host(app.assistant)
    task_id = await client.create("companion")

    for turn in range(turns):
        await say(client, task_id, f"Note {turn}: " + "word " * words)
        if turn == turns // 4:
            await read_big(client, task_id, provider)
        elif turn == turns // 2:
            fork = await steer_and_fork(client, task_id, provider, documents / "slow")
        elif turn == turns * 3 // 4:
            await client.signal(task_id, "config", {"model": "openai:gpt-5"})
    log = names(await client.events(task_id))
    assert log.count("Compacted") >= 5 and "core/retry" not in log
    assert provider.seen["/v1/responses"] == turns - turns * 3 // 4 - 1
    assert all(provider.seen[path, "thinking sent back"] for path in ("/v1/messages", "/v1/responses"))

    await client.cancel(task_id)
    assert (await client.wait(task_id)).status == "cancelled"
    assert await client.delete(task_id) == 1
    with pytest.raises(TaskNotFound):
        await client.get(task_id)

    # The fork still has the whole result, from a log that is deleted and a turn that is summarized.
    provider.planned = [[Call("read_result", json.dumps({"call_id": "big_call", "offset": len(BIG) - 14}))]]
    await say(client, fork, "How did the big one end?")
    assert text_of(results(await client.events(fork))[-1].result.content) == "The last line."
    assert (tmp_path / "todo.txt").read_text() == "first\nlast\n"
    assert not provider.mock.refusals
