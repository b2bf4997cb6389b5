"""What a card claims, and the addresses that it gives."""

import json
import ssl

import grpc
import httpx2
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc

from noeta_client.connection import Target
from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel
from noeta_server.startup import StartupError
from noeta_server.web import Public, serve_http
from noeta_server.web.a2a.addresses import Addresses
from tests.support.a2a_clients import saying
from tests.support.agents import Gate

CARD = "/a2a/{}/.well-known/agent-card.json"


@pytest.fixture
async def desk(host):
    @workflow
    async def flow(ctx, text):
        return text

    tools = [Gate("refund").tool]
    await host(
        Agent("desk", ScriptedModel(["Hi."]), description="Orders", prompt="Be sly", tools=tools), flow
    )


async def test_a_card_claims_only_what_works_and_shows_no_insides(desk, http, web, server, client):
    card = (await http.get(CARD.format("desk"))).json()
    assert (card["name"], card["description"]) == ("desk", "Orders")
    assert card["version"] == (await client.agents())[0].version
    assert [each["uri"] for each in card["capabilities"].pop("extensions")] == [
        "urn:noeta:a2a:safe-resend:v1"
    ]
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": False}
    assert card["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    assert card["securityRequirements"] == [{"schemes": {"bearer": {}}}]
    assert card["supportedInterfaces"] == [
        {"url": f"{web.url}/a2a/desk", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
        {"url": server.address, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "desk"},
    ]
    assert {"image/png", "application/pdf"} < set(card["defaultInputModes"])
    assert not [word for word in ("refund", "sly", "scripted") if word in json.dumps(card)]
    flow = (await http.get(CARD.format("flow"))).json()
    assert flow["defaultInputModes"] == flow["defaultOutputModes"] == ["text/plain", "application/json"]


async def test_a_card_needs_a_reader_of_its_namespace(desk, http, client):
    for role, namespace, status in [("read", None, 200), ("runner", None, 403), ("admin", "other", 404)]:
        headers = {
            "Authorization": f"Bearer {(await client.create_token(role, role, namespace=namespace)).secret}"
        }
        assert (await http.get(CARD.format("desk"), headers=headers)).status_code == status
    for header in ("", "Bearer wrong"):
        response = await http.get(CARD.format("desk"), headers={"Authorization": header})
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


async def test_a_host_header_that_is_no_address_is_not_repeated(desk, http, web):
    for host in ('a"><b>', "user@elsewhere", "elsewhere/path?", "x" * 300):
        card = (await http.get(CARD.format("desk"), headers={"Host": host})).json()
        assert card["supportedInterfaces"][0]["url"] == f"{web.url}/a2a/desk"


async def test_a_card_gives_the_public_addresses(desk, server):
    public = Public("https://agents.test/noeta/", "grpc.test:443")
    async with (
        serve_http("127.0.0.1:0", Target(server.address), grpc=server.grpc, public=public) as web,
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {server.token}"}, trust_env=False) as http,
    ):
        card = (await http.get(web.url + CARD.format("desk"), timeout=60)).json()
    urls = [each["url"] for each in card["supportedInterfaces"]]
    assert urls == ["https://agents.test/noeta/a2a/desk", "grpc.test:443"]


@pytest.mark.parametrize(
    ("store", "host", "public", "expected"),
    [
        ("0.0.0.0:7470", "noeta.test:7471", Public(), "noeta.test:7470"),
        ("[::]:7470", "[fd00::1]:7471", Public(), "[fd00::1]:7470"),
        ("127.0.0.1:7470", "noeta.test:7471", Public(), "127.0.0.1:7470"),
        ("0.0.0.0:7470", "noeta.test", Public(), None),
        ("0.0.0.0:7470", "noeta.test:8080", Public(), None),
        ("0.0.0.0:7470", "noeta.test:7471", Public("https://agents.test"), None),
        ("0.0.0.0:7470", "noeta.test", Public(grpc="store.test:7470"), "store.test:7470"),
    ],
)
def test_the_grpc_address_of_a_store_that_listens_widely(store, host, public, expected):
    assert Addresses("http", "0.0.0.0:7471", store, public).grpc_address(host) == expected


async def test_a_public_address_that_is_none_stops_the_start(server):
    for public, flag in [(Public("agents.test"), "--a2a-url"), (Public(grpc="https://a.test"), "--a2a-grpc")]:
        with pytest.raises(StartupError, match=flag):
            async with serve_http("127.0.0.1:0", Target(server.address), public=public):
                pass


async def test_the_address_of_an_agent_with_an_odd_name_works(host, http):
    await host(Agent("billing/é 1?", ScriptedModel(["Hi."])))
    card = (await http.get(CARD.format("billing%2F%C3%A9%201%3F"))).json()
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": saying("Hi")}
    url = card["supportedInterfaces"][0]["url"]
    for address in (url, url + "/"):
        reply = (await http.post(address, json=body, params={"A2A-Version": "1.0"})).json()
        assert reply["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.long
async def test_the_addresses_of_a_store_with_tls_work(cluster, ours):
    store = cluster.start(
        "serve",
        "--listen=127.0.0.1:0",
        "--tls-cert",
        ours.cert,
        "--tls-key",
        ours.key,
        env={"NOETA_TLS_CA": str(ours.ca)},
    )
    url = store.expect(r"(https://[^/]+)/")[1]
    headers = {"authorization": f"Bearer {cluster.token}", "a2a-version": "1.0"}
    trust = ssl.create_default_context(cafile=ours.ca)
    async with httpx2.AsyncClient(headers=headers, verify=trust, trust_env=False, timeout=60) as http:
        (agent, *_) = (await http.get(f"{url}/v1/agents")).json()["agents"]
        over_http, over_grpc = (await http.get(url + CARD.format(agent["name"]))).json()[
            "supportedInterfaces"
        ]
        listed = await http.post(over_http["url"], json={"jsonrpc": "2.0", "id": 1, "method": "ListTasks"})
        assert listed.json()["result"]["tasks"] == []
    credentials = grpc.ssl_channel_credentials(ours.ca.read_bytes())
    async with grpc.aio.secure_channel(over_grpc["url"], credentials) as channel:
        request = a2a_pb2.ListTasksRequest(tenant=over_grpc["tenant"])
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        assert not (await stub.ListTasks(request, metadata=tuple(headers.items()))).tasks
    store.popen.terminate()
    assert store.wait() == 0 and "ERROR" not in store.output
