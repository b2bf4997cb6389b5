"""A step's arguments, its result and its retries."""

import contextvars
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import pytest

from noeta_server import Retry, workflow
from noeta_server.testing import stack
from tests.support.workflows import parked, records

TENANT = contextvars.ContextVar("tenant")


@dataclass
class Receipt:
    lines: dict[int, str]


@dataclass
class Job:
    connection: object
    path: Path


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: {7: "ann", "b": None},
        lambda: sqlite3.connect(":memory:"),
        lambda: Job(object(), Path("a")),
        lambda: {1, "a", (2, 3.5), float("inf")},
        lambda: (number for number in range(3)),
        lambda: lambda: 1,
        lambda: range(3),
        cyclic,
    ],
)
async def test_a_step_takes_any_argument_and_is_matched_on_replay(client, deploy, make):
    calls = []

    @workflow
    async def flow(ctx):
        await ctx.step("save", lambda value: calls.append(1), make())
        await ctx.signal("go")

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "go")
    assert ((await client.wait(task_id)).status, calls) == ("done", [1])


@pytest.mark.parametrize(
    "values",
    [
        ({7: "ann"}, {7: "bob"}),
        (Job(object(), Path("a")), Job(object(), Path("b"))),
        (range(2), range(3)),
        (None, float("nan")),
    ],
)
async def test_arguments_with_no_json_form_are_still_compared_by_value(client, host, values):
    @workflow
    async def flow(ctx):
        for value in values:
            await ctx.step("save", lambda value: None, value)

    await host(flow)
    first, second = records(await client.events((await client.run("flow", "Go")).task_id), "step_started")
    assert first.digest != second.digest


async def test_a_function_keeps_its_own_timeout_sees_context_variables_and_returns_its_type(client, host):
    def fetch(url, timeout=None) -> Receipt:
        return Receipt({timeout: f"{TENANT.get()} {url}"})

    @workflow
    async def flow(ctx):
        TENANT.set("ann")
        return (await ctx.step("get", fetch, "/a", timeout=5, read_only=True)) == Receipt({5: "ann /a"})

    await host(flow)
    assert (await client.run("flow", "Go")).answer == "true"


async def test_a_large_result_is_kept_as_a_blob(client, deploy):
    @workflow
    async def flow(ctx):
        text = await ctx.step("read", lambda: "é" * 4_000_000)
        await ctx.signal("go")
        return len(text)

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "go")
    assert (await client.wait(task_id)).answer == "4000000"
    assert sum(each.ByteSize() for each in await client.events(task_id)) < 10_000


def failing(times, keys, ctx, kind=ConnectionError):
    def send():
        keys.append(ctx.idempotency_key)
        if len(keys) <= times:
            raise kind("down")
        return "sent"

    return send


@pytest.mark.parametrize(
    ("times", "retry", "starts", "status"),
    [
        (2, Retry(attempts=3, first_delay=0), 3, "done"),
        (3, Retry(attempts=3, first_delay=0), 3, "failed"),
        (6, Retry(within=3600, first_delay=0), 7, "done"),
        (1, Retry(within=0), 1, "failed"),
        (1, Retry(first_delay=0, on=KeyError), 1, "failed"),
        (1, Retry(first_delay=0, on=[KeyError, OSError]), 2, "done"),
        (1, None, 1, "failed"),
    ],
)
async def test_a_step_that_raises_is_tried_again_as_its_policy_says(
    client, host, times, retry, starts, status
):
    keys = []

    @workflow
    async def flow(ctx):
        await ctx.step("send", failing(times, keys, ctx), retry=retry)

    await host(flow)
    assert ((await client.run("flow", "Go")).status, keys) == (status, keys[:1] * starts)


async def test_the_wait_between_tries_holds_no_runner_and_is_resumed_from_the_log():
    keys = []

    @workflow
    async def flow(ctx):
        return await ctx.step("send", failing(1, keys, ctx), retry=Retry(first_delay=600))

    async with stack(flow) as client:
        task_id = await client.create("flow", "Go")
        await client.advance(250)
        assert (await client.get(task_id)).runner_id == "" and len(keys) == 1
        assert (await client.wait(task_id)).answer == "sent"


async def test_a_fork_of_a_run_whose_step_raised_gives_the_true_error(client, host):
    keys = []

    @workflow
    async def flow(ctx):
        await ctx.step("send", failing(1, keys, ctx))

    await host(flow)
    failed = await client.run("flow", "Go")
    assert ((await client.wait(await client.fork(failed.task_id))).error, len(keys)) == (failed.error, 1)


@pytest.mark.parametrize(
    "arguments", [{"attempts": 0}, {"within": -1}, {"first_delay": "1"}, {"on": "OSError"}]
)
def test_a_wrong_policy_is_refused_where_it_is_written(arguments):
    with pytest.raises((ValueError, TypeError), match="Retry's"):
        Retry(**arguments)
