"""Two stores in this process on one database. Clients talk to one, and the runner to the other."""

import asyncio
from contextlib import AsyncExitStack

import grpc
import pytest

from noeta_client import Client, Unavailable
from noeta_client import v1 as pb
from noeta_client.v1.session_service_pb2_grpc import SessionServiceStub
from noeta_server import Agent, Runner, RunnerSettings, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.startup import StartupError
from noeta_server.store import open_store
from tests.support.agents import Dictating, Gate, Stalling, live_text_of, read_text
from tests.support.stores import ME, Clock

TOKEN = "one-token-for-both"


class Pair:
    def __init__(self, stack, url, home):
        self._stack, self._url, self._home = stack, url, home

    async def start(self, **settings):
        store = StoreSettings(self._home, self._url, "127.0.0.1:0", TOKEN, **settings)
        # Together, so that they race to migrate.
        stores = await asyncio.gather(
            *(self._stack.enter_async_context(serve_store(store)) for _ in range(2))
        )
        self.clients = [
            await self._stack.enter_async_context(Client(each.address, token=TOKEN)) for each in stores
        ]
        return self.clients

    async def host(self, number, *agents):
        settings = RunnerSettings(address=self.clients[number].address, token=TOKEN, home=self._home)
        await self._stack.enter_async_context(Runner(agents, settings))


@pytest.fixture
async def pair(shared_url, home):
    async with AsyncExitStack() as stack:
        yield Pair(stack, shared_url, home)


@pytest.mark.long
async def test_live_text_a_cancel_and_a_descendants_request_cross_between_stores(pair):
    here, _ = await pair.start()
    model, gate = Stalling("Once \0 upon"), Gate(approval=True)
    gate.open()
    child = Agent("child", ScriptedModel([call("hold"), "Held."]), tools=[gate.tool])
    parent = Agent(
        "parent", ScriptedModel([call("delegate", agent="child", task="Go"), "Done."]), subagents=[child]
    )
    await pair.host(1, Agent("teller", model), parent)
    task_id = await here.create("teller")
    async for update in here.watch(task_id, live_text=True):
        if isinstance(update, pb.LiveText):
            assert update.text == "Once \0 upon"
            await here.cancel(task_id)
        elif update.seq == 1:
            await here.send(task_id, "A story")
    assert model.interrupted.is_set()
    outcome = await here.run("parent", "Go")
    await here.answer(outcome.pending[0].task_id, outcome.pending[0].request_id, decision="allow")
    assert (await here.wait(outcome.task_id)).answer == "Done."


@pytest.mark.long
async def test_watchers_who_join_late_on_either_store_get_the_reply_from_its_start(pair):
    here, there = await pair.start()
    await pair.host(1, Agent("a", model := Dictating()))
    task_id, said = await here.create("a", "Hi"), ""
    for client in (here, here, there, here):
        await model.say("Once ")
        async with live_text_of(client, task_id) as updates:
            await read_text(updates, said + "Once ")
            await model.say("more ")
            await read_text(updates, "more ")
        said += "Once more "


@pytest.mark.long
async def test_racing_creates_and_trees_split_between_stores_leave_every_row_right(pair, postgres):
    @workflow
    async def flow(ctx, text):
        return len(await ctx.wave("all", [ctx.task("quick", f"{text} {number}") for number in range(10)]))

    clients = await pair.start()
    for number in range(2):
        await pair.host(number, flow, Agent("quick", ScriptedModel(["Ok."])))
    config = {"budget": {"tokens": 10**9}}
    runs = [
        each.run("flow", "Go", dedupe_key=f"key {n}", config=config) for n in range(10) for each in clients
    ]
    outcomes = await asyncio.gather(*runs)
    assert {each.answer for each in outcomes} == {"10"} and len({each.task_id for each in outcomes}) == 10
    assert len(await clients[0].tasks(limit=None)) == 110
    assert [problem async for progress in clients[1].verify() for problem in progress.problems] == []


@pytest.mark.long
async def test_a_schedule_fires_once_however_many_stores_are_up(pair):
    clock, fired = Clock(), asyncio.Queue()
    here, there = await pair.start(clock=clock)
    await pair.host(1, Agent("a", ScriptedModel(lambda request: fired.put_nowait(request.task_id) or "Ok.")))
    await asyncio.gather(*(each.put_schedule("hourly", "0 * * * *", "a", "Go") for each in (here, there)))
    for count in (1, 2):
        clock.now += 3600
        await here.wait(await fired.get())
        assert len(await here.tasks()) == count


async def test_a_database_that_cannot_be_used_is_one_line_without_the_password(postgres, home):
    newer = postgres.new_database()
    postgres.sql("UPDATE noeta_version SET version_num = '9999'", newer)
    for name, complaint in (("absent", "does not exist"), (newer, "newer release")):
        url = postgres.url(name).replace("postgres@", "postgres:hunter2@")
        with pytest.raises(StartupError, match=complaint) as refusal:
            async with serve_store(StoreSettings(home, url, "127.0.0.1:0")):
                pass
        assert "hunter2" not in str(refusal.value) and "\n" not in str(refusal.value)
    assert postgres.sql("SELECT version_num FROM noeta_version", newer) == "9999"


async def test_reads_that_queue_while_the_database_is_down_all_get_an_answer(postgres, postgres_url):
    async with open_store(postgres_url) as store:
        postgres.control("stop")
        try:
            for _ in range(3):
                reads = [store.list_agents(ME) for _ in range(50)]
                failures = await asyncio.gather(*reads, return_exceptions=True)
                assert all(isinstance(failure, Unavailable) for failure in failures)
        finally:
            postgres.control("start")
        assert not (await store.list_agents(ME)).agents


async def test_a_sign_in_link_works_at_either_store_and_only_once(pair):
    here, there = await pair.start()

    async def sign_in(client, link):
        async with grpc.aio.insecure_channel(client.address) as channel:
            metadata = [("authorization", f"Bearer {link.secret}")]
            return await SessionServiceStub(channel).SignIn(pb.SignInRequest(), metadata=metadata)

    session = await sign_in(there, await here.create_sign_in_link())
    async with Client(here.address, token=session.secret) as signed_in:
        assert await signed_in.tasks() == []
    link = await here.create_sign_in_link()
    racers = await asyncio.gather(*(sign_in(c, link) for c in (here, there) * 4), return_exceptions=True)
    losers = [each for each in racers if isinstance(each, grpc.RpcError)]
    assert len(losers) == 7 and all("noeta console" in each.details() for each in losers)
