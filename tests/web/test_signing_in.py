"""Sign-in links, and the sessions that they become."""

import pytest

from noeta_client import BadToken, Client, Forbidden
from noeta_client.connection import Target
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.store.access import sessions
from noeta_server.web import serve_http
from tests.support.stores import Clock


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"}


async def sign_in(http, client):
    link = (await client.create_sign_in_link()).secret
    return (await http.post("/v1/session", headers=bearing(link))).json()["secret"]


def assert_names_the_command(response):
    assert response.status_code == 401 and "`noeta console`" in response.json()["error"]["message"]


async def test_a_link_signs_in_once_and_can_do_nothing_else(http, client):
    link = (await client.create_sign_in_link()).secret
    for path in (f"/#link={link}", "/v1/session", "/v1/tasks"):
        previewed = await http.get(path, headers=bearing(link))
        assert previewed.status_code == (403 if path.startswith("/v1") else 200)
    session = (await http.post("/v1/session", headers=bearing(link))).json()["secret"]
    caller = await http.get("/v1/session", headers=bearing(session))
    assert caller.json() == {"name": "admin", "namespace": "default", "role": "admin"}
    assert_names_the_command(await http.post("/v1/session", headers=bearing(link)))
    assert (await http.post("/v1/session", headers=bearing(session))).status_code == 403


async def test_a_session_has_its_tokens_rights_and_ends_with_it(http, server, client):
    token = (await client.create_token("viewer", "read", namespace="acme")).secret
    async with Client(server.address, token=token) as viewer:
        session = bearing(await sign_in(http, viewer))
        unused = (await viewer.create_sign_in_link()).secret
    caller = await http.get("/v1/session", headers=session)
    assert caller.json() == {"name": "viewer", "namespace": "acme", "role": "read"}
    assert (await http.post("/v1/tasks", json={"agent": "a"}, headers=session)).status_code == 403
    await client.revoke_token("viewer", namespace="acme")
    await client.create_token("viewer", "admin", namespace="acme")
    assert_names_the_command(await http.get("/v1/tasks", headers=session))
    assert_names_the_command(await http.post("/v1/session", headers=bearing(unused)))


async def test_a_session_makes_nothing_that_would_outlast_it(http, server, client):
    async with Client(server.address, token=await sign_in(http, client)) as session:
        for making in (session.create_sign_in_link, lambda: session.create_token("mine", "admin")):
            with pytest.raises(Forbidden, match="session"):
                await making()


async def test_signing_out_ends_that_session_alone(http, client):
    first, second = [bearing(await sign_in(http, client)) for _ in range(2)]
    for headers in (first, {}):
        assert (await http.delete("/v1/session", headers=headers)).status_code == 200
    assert_names_the_command(await http.get("/v1/tasks", headers=first))
    for headers in (second, {}):
        assert (await http.get("/v1/tasks", headers=headers)).status_code == 200


@pytest.mark.parametrize("store_settings", [{"clock": Clock()}])
async def test_links_and_sessions_expire(http, client, store_settings):
    link, session = (await client.create_sign_in_link()).secret, await sign_in(http, client)
    # This puts the link among those that the store remembers.
    await http.get("/v1/session", headers=bearing(link))
    store_settings["clock"].now += 5 * 60
    assert_names_the_command(await http.post("/v1/session", headers=bearing(link)))
    store_settings["clock"].now += 30 * 24 * 3600
    assert_names_the_command(await http.get("/v1/tasks", headers=bearing(session)))


async def test_a_token_keeps_only_its_newest_sessions(http, client, monkeypatch):
    monkeypatch.setattr(sessions, "_MOST_PER_TOKEN", 2)
    made = [await sign_in(http, client) for _ in range(3)]
    statuses = [(await http.get("/v1/tasks", headers=bearing(each))).status_code for each in made]
    assert statuses == [401, 200, 200]


async def test_a_session_outlasts_a_restart_but_not_a_new_root_token(http, tmp_path):
    def store(token):
        return serve_store(StoreSettings(home=tmp_path, listen="127.0.0.1:0", token=token))

    async with store("old") as running, serve_http("127.0.0.1:0", Target(running.address)) as web:
        link = (await running.create_sign_in_link()).secret
        session = (await http.post(f"{web.url}/v1/session", headers=bearing(link))).json()["secret"]
    async with store("old") as running, Client(running.address, token=session) as signed_in:
        assert await signed_in.tasks() == []
    async with store("new") as running, Client(running.address, token=session) as signed_in:
        with pytest.raises(BadToken):
            await signed_in.tasks()
    assert session.encode() not in (tmp_path / "noeta.db").read_bytes()
