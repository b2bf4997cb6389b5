"""A store and a real primary with a synchronous standby."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest

from noeta_client import Unavailable
from noeta_client import v1 as pb
from noeta_server.store import open_store
from noeta_server.store.db.database import CannotOpen
from noeta_server.store.live_text import SharedText
from tests.support.servers.launching import POLL_S, free_ports
from tests.support.servers.postgres import pgbouncer
from tests.support.servers.standby import start_pair
from tests.support.stores import User, Worker

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def pair():
    with start_pair() as started:
        yield started


async def resent(call):
    while True:
        with suppress(Unavailable):
            return await call()
        await asyncio.sleep(POLL_S)


async def until(condition):
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(POLL_S)


async def fail_over(pair):
    await asyncio.to_thread(pair.promote)
    await asyncio.to_thread(pair.rebuild_standby)


@asynccontextmanager
async def serving(url):
    async with open_store(url) as store:
        worker = await Worker(store).start()
        yield User(store), worker


@pytest.mark.parametrize("form", ["{hosts}/{name}", "/{name}?host={names}&port={ports}"])
@pytest.mark.long
async def test_hosts_that_are_down_or_hang_do_not_hide_the_primary(postgres, form):
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        ports = [str(port) for port in (*free_ports(1), hanging.getsockname()[1], postgres.port)]
        rest = form.format(
            hosts=",".join(f"127.0.0.1:{port}" for port in ports),
            names=",".join(["127.0.0.1"] * 3),
            ports=",".join(ports),
            name=postgres.new_database(),
        )
        async with open_store(f"postgresql://postgres@{rest}") as store:
            assert (await Worker(store).start()).identity.incarnation == 1


async def test_a_store_that_reaches_no_host_names_each_cause_and_not_the_password(postgres):
    (down,) = free_ports(1)
    with pytest.raises(CannotOpen) as refusal:
        async with open_store(f"postgresql://postgres:hunter2@127.0.0.1:{down},127.0.0.1:{postgres.port}/no"):
            pass
    assert f"127.0.0.1:{down}: the connection was refused" in str(refusal.value)
    assert f'127.0.0.1:{postgres.port}: database "no" does not exist' in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.long
async def test_a_store_leaves_a_frozen_primary_and_the_runner_keeps_its_claim(pair):
    async with serving(pair.url()) as (user, worker):
        task_id = await user.create()
        held = await worker.one()
        pair.freeze_primary()
        with pytest.raises(Unavailable):
            # The statement's own timeout is a minute.
            await asyncio.wait_for(user.create(dedupe_key="once"), 30)
        await asyncio.to_thread(pair.promote)
        # The host that is listed first comes back as the standby.
        await asyncio.to_thread(pair.rebuild_standby)
        assert await resent(lambda: user.create(dedupe_key="once")) != task_id
        assert (await held.append()).last_seq > held.claimed.last_seq
        assert await resent(user.problems) == []


@pytest.mark.long
async def test_a_replaced_primary_that_still_runs_is_not_used(pair):
    async with serving(pair.url()) as (user, _):
        await asyncio.to_thread(pair.promote)
        pair.primary.sql("ALTER SYSTEM SET synchronous_standby_names = ''")
        pair.primary.sql("SELECT pg_reload_conf()")
        await resent(lambda: user.create(dedupe_key="moved"))
        async with serving(pair.url()) as (newcomer, _):
            await newcomer.create()
        assert pair.primary.sql("SELECT count(*) FROM tasks") == "2"
        pair.primary.kill()
        while "former primary" not in str((await asyncio.gather(user.create(), return_exceptions=True))[0]):
            await asyncio.sleep(POLL_S)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
async def test_a_commit_that_the_standby_lacks_is_never_acknowledged(pair, ending):
    async with serving(pair.primary.url("postgres")) as (user, _):
        task_id = await user.create()
        pair.standby.control("stop")

        async def fails(call):
            """End each wait for the standby, which makes its commit visible, until the call returns."""
            calling = asyncio.create_task(call)
            while not calling.done():
                await asyncio.to_thread(pair.primary.sql, f"SELECT {ending}(pid) {WAITING}")
            return isinstance(calling.exception(), Unavailable)

        while pair.primary.sql("SELECT count(*) FROM tasks") == "1":
            assert await fails(user.create(dedupe_key="once"))
        for _ in range(3):
            assert await fails(user.create(dedupe_key="once"))
            assert await fails(user.get(task_id))
            assert await fails(user.get("absent"))
        pair.standby.control("start")
        await resent(lambda: user.create(dedupe_key="once"))
        pair.primary.kill()
        pair.promote()
        assert pair.primary.sql("SELECT count(*) FROM tasks") == "2"


@pytest.mark.long
async def test_a_store_that_starts_during_a_failover_waits_for_the_primary(pair, caplog):
    pair.primary.kill()

    async def start():
        async with serving(pair.url()) as (user, _):
            return await user.create()

    starting = asyncio.create_task(start())
    await until(lambda: starting.done() or "it is a standby" in caplog.text)
    await fail_over(pair)
    assert await starting == pair.primary.sql("SELECT id FROM tasks")


@pytest.mark.long
async def test_a_store_follows_a_failover_through_a_pooler_on_each_host(pair):
    with pgbouncer(pair.standby) as first, pgbouncer(pair.primary) as second:
        async with serving(f"postgresql://postgres@127.0.0.1:{first},127.0.0.1:{second}/postgres") as (
            user,
            _,
        ):
            task_id = await user.create(dedupe_key="once")
            pair.primary.kill()
            await fail_over(pair)
            assert await resent(lambda: user.create(dedupe_key="once")) == task_id
            assert (await resent(lambda: user.get(task_id))).id == task_id


async def test_live_text_goes_on_when_its_table_starts_again(postgres):
    name, heard = postgres.new_database(), asyncio.Queue()
    async with (
        open_store(postgres.url(name)) as store,
        SharedText(
            store.postgres, lambda: {("default", "t"): 1}, lambda _, text: heard.put_nowait(text.text)
        ),
    ):
        sender = SharedText(store.postgres, dict, print)
        for text in ("before", "after"):
            await sender.share("default", [pb.LiveText(task_id="t", text=text)])
            assert await heard.get() == text
            # A promotion or a crash does this to an unlogged table.
            await asyncio.to_thread(postgres.sql, "TRUNCATE live_text RESTART IDENTITY", name)
