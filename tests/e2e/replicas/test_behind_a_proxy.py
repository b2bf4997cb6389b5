"""Two stores behind Traefik and two runners, all processes, through a killed store and a database crash."""

import asyncio
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from noeta_client import Client, NoetaError
from tests.support.servers.launching import free_ports
from tests.support.servers.processes import open_cluster
from tests.support.tools import require

TASKS = 500
APP = Path(__file__).with_name("app.py")
TOKEN = "one-token-for-all"


@contextmanager
def traefik(folder, backends):
    (port,) = free_ports(1)
    balancer = {
        "servers": [{"url": f"h2c://{address}"} for address in backends],
        "healthCheck": {"mode": "grpc", "interval": "500ms", "timeout": "400ms"},
    }
    routes = {
        "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "stores"}},
        "services": {"stores": {"loadBalancer": balancer}},
    }
    (config := folder / "traefik.yaml").write_text(json.dumps({"http": routes}))
    flags = [
        f"--entrypoints.grpc.address=127.0.0.1:{port}",
        "--entrypoints.grpc.http2.maxconcurrentstreams=1000",
        f"--providers.file.filename={config}",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ]
    with subprocess.Popen([require("traefik"), *flags], stdout=subprocess.DEVNULL) as process:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


async def until_routed(address):
    """Traefik listens a moment before it has read its routes, and answers 404 until then."""
    async with Client(address, token=TOKEN, connect_timeout=30) as client:
        while True:
            try:
                return await client.agents()
            except NoetaError:
                await asyncio.sleep(0.02)


@pytest.mark.long
async def test_500_tasks_finish_while_a_store_is_killed_and_the_database_restarts(
    tmp_path, postgres, shared_url
):
    journal = tmp_path / "journal"
    with open_cluster(tmp_path) as cluster:
        cluster.env |= {"NOETA_DB": shared_url, "NOETA_TOKEN": TOKEN, "JOURNAL": str(journal)}
        stores = [cluster.start("store", "--listen", "127.0.0.1:0") for _ in range(2)]
        with traefik(tmp_path, [store.ready().address for store in stores]) as address:
            await until_routed(address)
            cluster.env["NOETA_STORE"] = address
            for runner in [cluster.start("runner", APP, "--concurrency", "40") for _ in range(2)]:
                runner.ready()
            async with Client(address, token=TOKEN) as client:
                watched = await client.create("talker")
                watching = asyncio.ensure_future(seqs_of(client, watched))
                runs = [client.run("worker", f"Task {number}") for number in range(TASKS)]
                for count, run in enumerate(asyncio.as_completed(runs)):
                    assert (await run).answer == "Finished."
                    if count == 50:
                        stores[0].kill()
                    elif count == 200:
                        postgres.control("restart")
                    if count % 50 == 0:
                        await client.send(watched, "Still there?")
                await client.cancel(watched)
                assert await watching == list(range(1, len(await client.events(watched)) + 1))
                assert len(await client.tasks(limit=None)) == TASKS + 1
            verified = cluster.run("verify")
            assert verified.returncode == 0, verified.stdout + verified.stderr
    effects = journal.read_text().split()
    assert len(effects) == len(set(effects)) == TASKS * 3


async def seqs_of(client, task_id):
    return [recorded.seq async for recorded in client.watch(task_id)]
