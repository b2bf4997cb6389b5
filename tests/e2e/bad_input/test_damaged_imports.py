"""A damaged export is refused whole, by line, or else leaves a store that verifies."""

import asyncio
import io
import json
import re
import tempfile
from pathlib import Path

from hypothesis import given

from noeta_client import Client, NoetaError
from noeta_client.errors import InvalidRequest, TaskNotFound, TooLarge
from noeta_server.rpc.server import StoreSettings, serve_store
from tests.e2e.bad_input.mutations import RANDOMS, VALUES, garbled, mutated, sizes
from tests.support.data import exported


def damaged(random, lines, arbitrary):
    """The file, and a note of what was done to it."""
    lines, at = list(lines), random.randrange(len(lines))
    move = random.choice(["drop", "repeat", "cut", "garble", *["mutate"] * 12])
    before = lines[at]
    if move == "drop":
        del lines[at]
    elif move == "repeat":
        lines.insert(random.randrange(len(lines)), before)
    elif move == "cut":
        del lines[at + 1 :]
    elif move == "garble":
        lines[at] = garbled(random, before)
    else:
        lines[at] = json.dumps(mutated(random, json.loads(before), arbitrary)).encode()
    return b"\n".join(lines), f"{move} line {at + 1}: {before} -> {lines[at : at + 1]}"


async def import_until_one_is_taken(files, home):
    """Returns whether each was taken."""
    async with (
        serve_store(StoreSettings(home=home, listen="127.0.0.1:0")) as store,
        Client(store.address, token=store.token) as client,
    ):
        empty, taken = await exported(client), []
        for data, note in files:
            try:
                await client.import_file(io.BytesIO(data))
            except NoetaError as error:
                assert isinstance(error, InvalidRequest | TooLarge | TaskNotFound), note
                named = re.search(r"[Ll]ine (\d+)", str(error))
                assert named and 1 <= int(named[1]) <= data.count(b"\n") + 2, note
                assert await exported(client) == empty, note
                taken.append(False)
                continue
            assert [problem async for step in client.verify() for problem in step.problems] == [], note
            for task in await client.tasks():
                await client.explain(task.id)
                await client.usage(task.id)
            assert (await client.import_file(io.BytesIO(await exported(client)))).tasks == 0, note
            return [*taken, True]
        return taken


@sizes(2, 15)
def test_a_damaged_export_imports_nothing_or_verifies(examples, archive, tmp_path):
    seen = set()

    @examples
    @given(RANDOMS, VALUES)
    def check(random, arbitrary):
        files = (damaged(random, archive, arbitrary) for _ in range(10))
        with tempfile.TemporaryDirectory(dir=tmp_path) as home:
            seen.update(asyncio.run(import_until_one_is_taken(files, Path(home))))

    check()
    assert seen == {True, False}
