"""Each command that Explain prints is run as it is printed, and must move the task."""

import asyncio
import os
import re
import shlex
import sys
from dataclasses import dataclass
from subprocess import DEVNULL

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from tests.e2e.remedies import app
from tests.support.agents import crash, until
from tests.support.stores import Clock
from tests.support.workflows import parked

# A command runs on until the first ordinary word. What a person fills in is in capitals.
COMMAND = re.compile(r"noeta (?:limit set --\w+ \S+|\w+)(?: (?:--[\w-]+|[A-Z]+\b|'[^']*'|[\w.]*\d[\w]*))*")
FILLED_IN = {"APP": app.__file__, "TEXT": "Go on", "ANSWER": "This", "JSON": '"paid"', "N": "100000"}


@dataclass
class Case:
    kind: str
    produce: object
    # How many commands its remedy has.
    commands: int


CASES = {}


def case(kind, commands=1):
    """The function returns the id of a task whose first finding of that kind is the one to try."""
    return lambda produce: CASES.setdefault(produce.__name__, Case(kind, produce, commands))


@dataclass
class Scene:
    client: object
    deploy: object
    clock: Clock
    runner: object

    async def stuck(self, agent, text="Go", *, broken=(), **config):
        """Start a task, and wait for its outcome. What was broken is mended by then."""
        app.broken.update(broken)
        outcome = await self.client.run(agent, text, config=config)
        app.broken.clear()
        return outcome.task_id

    async def reaching(self, event, agent, text="Go", *, broken=()):
        app.broken.update(broken)
        await until(self.client, task := await self.client.create(agent, text), event)
        return task

    async def lose_runner(self):
        await crash(self.runner)
        self.clock.now += 60

    async def blocked_by(self, fault):
        await parked(self.client, task := await self.client.create("edited", "Go"))
        app.broken.add(fault)
        await self.deploy(app.edited)
        await self.client.signal(task, "go")
        await self.client.wait(task)
        return task


@case("APPROVAL", 2)
async def approval(scene):
    return await scene.stuck("payer")


@case("QUESTION")
async def question(scene):
    return await scene.stuck("asker")


@case("BUDGET")
async def budget(scene):
    return await scene.stuck("hasty", budget={"tokens": 1})


@case("NO_RUNNER")
async def unserved_queue(scene):
    return await scene.client.create("plain", "Go", queue="far away")


@case("NO_RUNNER", 2)
async def clean_up_with_no_runner(scene):
    task = await scene.reaching("Waiting", "flow", "signal")
    await scene.lose_runner()
    await scene.client.cancel(task)
    return task


@case("NO_RUNNER", 2)
async def pinned_version(scene):
    task = await scene.stuck("pinned", one_shot=False)
    await scene.lose_runner()
    await scene.deploy(Agent("pinned", ScriptedModel(app.answer), prompt="Edited", on_edit="pin"))
    await scene.client.send(task, "More")
    return task


@case("NO_RUNNER")
async def newer_version(scene):
    await scene.deploy(old := Agent("latest", ScriptedModel(app.answer), prompt="Old"))
    await scene.deploy(app.latest)
    task = await scene.stuck("latest", one_shot=False)
    await crash(scene.runner)
    scene.clock.now += 11
    await scene.deploy(old)
    await scene.client.send(task, "More")
    return task


@case("QUEUED")
async def full_runner(scene):
    await scene.reaching("ModelCalled", "plain", broken=["model hangs"])
    return await scene.client.create("plain", "Go")


@case("LIMIT")
async def full_limit(scene):
    [model] = {each.model for each in await scene.client.agents() if each.name == "plain"}
    await scene.client.set_limit(model=model, tpm=1_000_000, rpm=1)
    await scene.stuck("plain")
    task = await scene.client.create("plain", "Go")
    while not (finding := await first_finding(scene.client, task, "LIMIT")):
        await asyncio.sleep(0.01)
    assert "holds it is --rpm" in finding.text
    return task


@case("UNKNOWN_OUTCOME")
async def unknown_call(scene):
    return await scene.stuck("hasty", broken=["pay hangs"])


@case("UNKNOWN_OUTCOME", 2)
async def unknown_step(scene):
    return await scene.stuck("flow", broken=["pay hangs"])


@case("SIGNAL")
async def signal(scene):
    return await scene.reaching("Waiting", "flow", "signal")


@case("INPUT")
async def idle(scene):
    return await scene.stuck("plain", one_shot=False)


@case("INPUT", 2)
async def failed_turn(scene):
    return await scene.stuck("plain", broken=["model"], one_shot=False)


@case("ENDED")
async def failed_task(scene):
    return await scene.stuck("plain", broken=["model"])


@case("ENDED")
async def failed_run(scene):
    return await scene.stuck("flow", broken=["pay"])


@case("ENDED")
async def failed_child(scene):
    [child] = await scene.client.tasks(parent_id=await scene.stuck("flow", "nested", broken=["pay"]))
    return child.id


@case("ENDED")
async def child_of_a_run_that_is_done(scene):
    [child] = await scene.client.tasks(parent_id=await scene.stuck("flow", "collect", broken=["pay"]))
    return child.id


@case("ENDED", 2)
async def run_that_failed_on_an_unknown_outcome(scene):
    return await scene.stuck("flow", broken=["pay hangs"])


@case("ENDED", 3)
async def run_that_compensated(scene):
    return await scene.stuck("flow", "saga", broken=["pay"])


@case("BLOCKED", 2)
async def conflict(scene):
    return await scene.blocked_by("edit")


@case("BLOCKED")
async def replay_error(scene):
    task = await scene.blocked_by("typo")
    app.broken.clear()
    return task


@case("RUNNING", 0)
async def running(scene):
    return await scene.reaching("ModelCalled", "plain", broken=["model hangs"])


@case("RUNNER_LOST", 0)
async def runner_lost(scene):
    task = await scene.reaching("ModelCalled", "plain", broken=["model hangs"])
    await scene.lose_runner()
    return task


@case("RETRY", 0)
async def outage(scene):
    return await scene.reaching("core/retry", "plain", broken=["outage"])


@case("TIMER", 0)
async def timer(scene):
    return await scene.reaching("Waiting", "flow", "sleep")


@case("CHILDREN", 0)
async def children(scene):
    return await scene.reaching("Waiting", "flow", "child")


def test_every_kind_of_finding_has_a_case():
    kinds = {name.removeprefix("FINDING_KIND_") for name in pb.FindingKind.keys()[1:]}
    assert kinds == {each.kind for each in CASES.values()}


@pytest.fixture
def store_settings():
    return {"clock": Clock()}


@pytest.fixture
async def scene(client, host, store_settings):
    async def deploy(*agents):
        if scene.runner is not None:
            await crash(scene.runner)
        scene.runner = await host(*agents, concurrency=1)

    app.broken.clear()
    scene = Scene(client, deploy, store_settings["clock"], None)
    # Versions are ordered by their first registration, and one case needs an older `latest`.
    await deploy(*(each for each in app.agents if each is not app.latest))
    return scene


@pytest.fixture
async def run(noeta, server, tmp_path):
    """Run a command, and return what it printed. A runner is left running."""
    runners = []

    async def run(command):
        arguments = [FILLED_IN.get(word, word) for word in shlex.split(command)[1:]]
        if arguments[0] != "runner":
            code, output = await noeta(*arguments)
            assert code == 0, output
            return output.strip()
        settings = os.environ | {"NOETA_STORE": server.address, "NOETA_TOKEN": server.token}
        program = sys.executable, "-m", "noeta_server", *arguments
        runners.append(
            await asyncio.create_subprocess_exec(*program, env=settings, cwd=tmp_path, stdin=DEVNULL)
        )
        return ""

    yield run
    for runner in runners:
        runner.kill()
        await runner.wait()


async def first_finding(client, task, kind):
    wanted = pb.FindingKind.Value(f"FINDING_KIND_{kind}")
    return next((each for each in await client.explain(task) if each.kind == wanted), None)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "choice"), [(name, n) for name, each in CASES.items() for n in range(each.commands or 1)]
)
async def test_the_remedy_moves_the_task(client, scene, run, name, choice):
    tried = CASES[name]
    task = await tried.produce(scene)
    finding, before = await first_finding(client, task, tried.kind), await client.get(task)
    commands = COMMAND.findall(finding.remedy)
    assert len(commands) == tried.commands and bool(finding.remedy) == bool(commands), finding.remedy
    if not commands:
        return
    command = commands[choice]
    printed = await run(command)
    if command.startswith("noeta resolve"):
        assert await first_finding(client, task, "UNKNOWN_OUTCOME") is None
        if before.status != pb.TASK_STATUS_FAILED:
            return
        printed = await run(command := (await first_finding(client, task, "ENDED")).remedy)
    moved = printed if command.startswith(("noeta retry", "noeta fork")) else task
    outcome = await client.wait(moved)
    assert not (outcome.reason or outcome.pending or outcome.blocked or outcome.over_budget), outcome
    assert moved != task or (await client.get(task)).last_seq > before.last_seq
