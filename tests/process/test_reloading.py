"""`noeta serve --reload` replaces its runner when the app's files change."""

import signal

import pytest

from noeta_client import v1 as pb
from tests.support.servers.processes import assert_all_exit

pytestmark = pytest.mark.long

APP = """
from pathlib import Path
import helper
from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel

WORD = "one"
GREETING = Path("greeting.txt").read_text()
talk = Agent("talk", ScriptedModel(lambda request: WORD + GREETING), prompt=WORD, prompt_dir="../prompts")
pinned = Agent("pinned", ScriptedModel(lambda request: "pinned"), on_edit="pin")

@workflow
async def job(ctx, text):
    helper.check()
    await ctx.step("first", str, 1)
    return str((await ctx.approval("Go?")).allowed)
"""
HELPER = "def check():\n    pass\n"


def test_edits_reach_open_tasks_and_a_broken_app_does_not_end_the_server(cluster):
    folder, prompts = cluster.workspace, cluster.workspace.parent / "prompts"
    prompts.mkdir()
    (folder / "app.py").write_text(APP)
    (folder / "helper.py").write_text(HELPER)
    # With this lease, a task that waited for an earlier version would outlast the test.
    serve = cluster.start("serve", "app.py", "--reload", "--listen=127.0.0.1:0", "--http=off", "--lease=600")
    cluster.address = serve.ready().address
    serve.expect(r"cannot load app\.py: FileNotFoundError.*try again")

    def save(path, text):
        (folder / path).write_text(text)
        serve.expect("reloaded, hosting")

    def say(task_id):
        client.send(task_id, "Hello")
        return client.wait(task_id).answer

    save("greeting.txt", "!")
    client = cluster.client()
    talk, pinned, job = client.create("talk"), client.create("pinned"), client.run("job", "Go")
    assert (say(talk), say(pinned)) == ("one!", "pinned")

    (folder / "helper.py").write_text("def check():\n    1 / 0\n")
    save("app.py", APP.replace('"one"', '"two"'))
    assert say(talk) == "two!"
    client.answer(job.task_id, job.pending[0].request_id, "allow")
    assert client.wait(job.task_id).blocked.cause == pb.BLOCK_CAUSE_REPLAY_ERROR

    save("helper.py", HELPER)
    assert client.wait(job.task_id).answer == "True"

    (folder / "app.py").write_text("def (")
    serve.expect(r"cannot load app\.py: SyntaxError.*try again")
    save("app.py", APP)
    assert (say(talk), say(pinned)) == ("one!", "pinned")

    serve.children()[0].kill()
    serve.expect("killed by signal 9; save a file")
    save(prompts / "system.md", "Be brief.")
    children = serve.children()
    serve.signal(signal.SIGTERM)
    assert serve.wait() == 0
    assert_all_exit(children)
