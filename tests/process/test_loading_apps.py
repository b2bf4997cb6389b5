"""An app loads in the layouts that people give to Python programs."""

import asyncio

import pytest

from tests.support.servers.processes import assert_one_line_error

AGENT = """
from noeta_server import Agent
from noeta_server.models import ScriptedModel
agent = Agent("shop", ScriptedModel([WORD]))
"""
WORDS = "WORD = 'Hello.'"
LAYOUTS = {
    "a package": {"shop/__init__.py": "", "shop/words.py": WORDS, "shop/main.py": "from .words import WORD"},
    "no __init__": {"shop/words.py": WORDS, "shop/main.py": "from .words import WORD"},
    "nested, by full names": {
        "src/shop/__init__.py": "",
        "src/shop/words.py": WORDS,
        "src/shop/api/__init__.py": "",
        "src/shop/api/email.py": "raise RuntimeError('this is not the standard library')",
        "src/shop/api/main.py": "from shop.words import WORD\nimport email.mime.audio",
    },
    "a bare neighbour": {
        "shop/__init__.py": "",
        "shop/words.py": WORDS,
        "shop/main.py": "from words import WORD",
    },
    "its own event loop": {"main.py": "import asyncio\nWORD = asyncio.run(asyncio.sleep(0, 'Hello.'))"},
}


def lay_out(cluster, files):
    """Returns the path of the last file, which gets the agent."""
    for name, text in files.items():
        (path := cluster.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    path.write_text(text + AGENT)
    return name


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_it_loads(cluster, server, client, layout):
    cluster.env |= {"NOETA_STORE": server.address, "NOETA_TOKEN": server.token}
    await asyncio.to_thread(cluster.runner, lay_out(cluster, LAYOUTS[layout]))
    assert (await client.run("shop", "Hi")).answer == "Hello."


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"main.py": "import sys\nsys.exit('no key')"}, r"SystemExit: no key \(main.py, line 2\)"),
        ({"os/__init__.py": "", "os/main.py": "from . import x"}, "the name of the module 'os'; rename"),
    ],
)
def test_one_that_cannot_load_says_why(cluster, files, words):
    assert_one_line_error(cluster.run("runner", lay_out(cluster, files)), words)
