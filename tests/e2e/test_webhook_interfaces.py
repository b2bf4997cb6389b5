"""Webhooks through each interface, over TLS, and across a kill."""

import asyncio
import base64
import json
import ssl

import httpx2
import pytest

from noeta_client import Client
from noeta_client.errors import InvalidRequest
from tests.support.servers.launching import free_ports
from tests.support.servers.receiver import receiving


async def test_webhooks_are_kept_over_http_and_their_secret_is_shown_once(server, client, web):
    bearer = {"Authorization": f"Bearer {server.token}"}
    async with (
        httpx2.AsyncClient(base_url=web.url, headers=bearer, trust_env=False, timeout=None) as http,
        receiving() as to,
    ):
        body = {"url": to.url, "request_id": "resent"}
        _, added = [(await http.post("/v1/webhooks", json=body)).json() for _ in range(2)]
        listed = await http.get("/v1/webhooks")
        assert [each["id"] for each in listed.json()["webhooks"]] == [added["webhook"]["id"]]
        key = added["secret"].removeprefix("whsec_")
        shown = b"".join([chunk async for chunk in client.export()]) + listed.content
        assert key.encode() not in shown and base64.b64decode(key) not in shown
        assert (await http.delete(f"/v1/webhooks/{added['webhook']['id']}")).json() == {"existed": True}
        assert await client.webhooks() == []


async def test_a_private_address_an_unknown_event_and_one_too_many_are_refused(server, client):
    token = (await client.create_token("boss", "admin", namespace="acme")).secret
    async with Client(server.address, token=token) as tenant, receiving() as to:
        with pytest.raises(InvalidRequest, match="only the root token"):
            await tenant.add_webhook(to.url)
        with pytest.raises(InvalidRequest, match="no event 'ended'"):
            await client.add_webhook(to.url, events=["ended"])
        await asyncio.gather(*(client.add_webhook(to.url, namespace="acme") for _ in range(20)))
        with pytest.raises(InvalidRequest, match="20 webhooks"):
            await client.add_webhook(to.url, namespace="acme")
        assert (len(await tenant.webhooks()), await client.webhooks()) == (20, [])


@pytest.mark.long
async def test_a_message_survives_a_kill_and_a_receiver_that_is_down(cluster, ours):
    (cluster.workspace / "app.py").write_text(
        "from noeta_server import Agent\nfrom noeta_server.models import ScriptedModel\n"
        "desk = Agent('desk', ScriptedModel(['Done.']))\n"
    )
    cluster.env["SSL_CERT_FILE"] = str(ours.ca)
    store, (port,) = cluster.store(), free_ports(1)
    cluster.runner("app.py")
    secret = cluster.run("webhook", "add", f"https://127.0.0.1:{port}/hook").stdout.strip()
    client = cluster.client()
    task = client.run("desk", "Go").task_id
    while not client.webhooks()[0].last_error:
        pass
    store.kill()
    cluster.store()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(ours.cert, ours.key)
    async with receiving(port=port, tls=tls) as receiver:
        message = await receiver.next(secret)
    assert (message["type"], message["data"]["task_id"]) == ("task.ended", task)
    webhook = json.loads(cluster.run("webhook", "list", "--json").stdout)
    assert webhook["last_error"] in cluster.run("webhook", "list").stdout
    assert [cluster.run("webhook", "remove", webhook["id"]).returncode for _ in range(2)] == [0, 1]
