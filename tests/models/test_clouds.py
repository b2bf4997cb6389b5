"""Bedrock, Vertex AI and Azure. Every credential is given, and every address is on loopback."""

import asyncio
import base64
import json
import os
import sys
import threading
import time
import uuid

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from noeta_client.content import text_message, text_of
from noeta_server import Agent, tool
from noeta_server.models import AnthropicModel, ModelError, OpenAIChatModel, OpenAIModel, resolve_model
from tests.support.providers import KEY, Call, Raw, Reply, Status, Think
from tests.support.providers.clouds import AWS_KEY_ID, AWS_SECRET, AWS_SESSION, MockCloud

pytestmark = pytest.mark.long

ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1"
NAMES = [f"bedrock:{ARN}", "vertex:claude-sonnet-4-5@20250929", "azure:prod"]


def new_private_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="module")
def private_key():
    return new_private_key()


def write_service_account(path, cloud, key):
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "runner@shop.test"}
    path.write_text(json.dumps(account | {"private_key": pem.decode(), "token_uri": f"{cloud.url}/token"}))


@pytest.fixture
def cloud(monkeypatch, tmp_path, private_key):
    """The mock, with the variables that lead all three names to it."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_")):
            monkeypatch.delenv(name)
    with MockCloud() as cloud:
        cloud.public_key = private_key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        write_service_account(tmp_path / "google.json", cloud, private_key)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": tmp_path / "aws",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
            # The SDK keeps each region's credentials for the life of the process.
            "AWS_REGION": f"test-{uuid.uuid4().hex}",
            "AWS_ACCESS_KEY_ID": AWS_KEY_ID,
            "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
            "AWS_SESSION_TOKEN": AWS_SESSION,
            "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
            "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "google.json",
            "CLOUD_ML_REGION": "us-east5",
            "ANTHROPIC_VERTEX_BASE_URL": f"{cloud.url}/v1",
            "AZURE_OPENAI_ENDPOINT": f"{cloud.url}/",
            "AZURE_OPENAI_API_KEY": KEY,
            "ANTHROPIC_API_KEY": "secret-for-anthropic",
            "OPENAI_API_KEY": "secret-for-openai",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield cloud
        assert "secret-for" not in repr(cloud.sent)
    resolve_model.cache_clear()


async def fault_of(asking, saying=""):
    with pytest.raises(ModelError, match=saying or None) as raised:
        await asking
    assert "secret" not in str(raised.value)
    return raised.value.fault


def bedrock_client(cloud, **options):
    from anthropic import AsyncAnthropicBedrock

    return AsyncAnthropicBedrock(AWS_SECRET, AWS_KEY_ID, "us-east-1", base_url=cloud.url, **options)


def vertex_client(cloud, **options):
    from anthropic import AsyncAnthropicVertex

    place = {"region": "us-east5", "project_id": "shop", "base_url": f"{cloud.url}/v1"}
    return AsyncAnthropicVertex(access_token=KEY, **place, **options)


def azure_client(cloud, **options):
    from openai import AsyncAzureOpenAI

    return AsyncAzureOpenAI(azure_endpoint=cloud.url, api_version="2025-04-01-preview", **options)


def jwt(expires):
    return f"secret.{base64.urlsafe_b64encode(json.dumps({'exp': expires}).encode()).decode().strip('=')}.x"


@pytest.mark.parametrize("name", NAMES)
async def test_a_named_model_thinks_calls_a_tool_and_answers(cloud, name, host, client):
    async def add(a: int) -> int:
        return a + 1

    await host(Agent("a", name, tools=[tool(add)]))
    cloud.script([Think("Hm."), Call("add", '{"a":9007199254740992}')], "Done 😀")
    outcome = await client.run("a", "Add")
    assert (outcome.answer, cloud.refusals) == ("Done 😀", [])
    assert "9007199254740993" in cloud.requests[1].text and "Hm." in cloud.requests[1].text
    assert {r.event.model_called.model for r in await client.events(outcome.task_id)} == {"", name}


@pytest.mark.parametrize(("make", "id"), [(bedrock_client, ARN), (vertex_client, "claude@1")])
async def test_a_request_is_the_one_that_the_sdk_would_send(cloud, ask, make, id):
    client, beta = make(cloud), {"anthropic-beta": "one,two"}
    cloud.script("Ours.", "Theirs.")
    await ask(AnthropicModel(id, client=client, max_tokens=9, cache_ttl=None, extra_headers=beta))
    stream = await client.messages.create(
        model=id, max_tokens=9, stream=True, messages=cloud.sent[0][2]["messages"], extra_headers=beta
    )
    assert [event.type async for event in stream][-1] == "message_stop"
    ours, theirs = ((path, headers.get("anthropic-beta"), body) for path, headers, body in cloud.sent)
    assert ours == theirs


async def test_a_users_client_names_its_cloud_and_does_not_retry(cloud, ask):
    async def middleware(request, call_next):
        return await call_next(request)

    for model, name in [
        (AnthropicModel("m", client=bedrock_client(cloud)), "bedrock:m"),
        (AnthropicModel("m", client=bedrock_client(cloud, middleware=[middleware])), "bedrock:m"),
        (AnthropicModel("m", client=vertex_client(cloud)), "vertex:m"),
        (OpenAIModel("m", client=azure_client(cloud, api_key=KEY)), "azure:m"),
        (OpenAIChatModel("m", client=azure_client(cloud, api_key=KEY)), "azure:m"),
        (OpenAIChatModel("m", client=azure_client(cloud, api_key=KEY, azure_deployment="d")), "azure:m"),
        (OpenAIChatModel("m", cloud="azure"), "azure:m"),
    ]:
        cloud.script(Status(429), "Hello.")
        assert await fault_of(ask(model), f"{name}: HTTP 429") == "transient"
        assert text_of((await ask(model)).message.content) == "Hello."


async def test_thinking_crosses_claudes_clouds_but_not_from_azure_to_openai(cloud, provider, ask):
    for first, api, crosses in ("bedrock:test", "anthropic", True), ("azure:test", "openai", False):
        cloud.script([Think("Pondering."), "One."])
        provider.script("Two.")
        reply = await ask(resolve_model(first))
        await ask(provider.model(api), text_message("Hi"), reply.message, text_message("More"))
        assert ("Pondering." in provider.requests[-1].text) == crosses


async def test_a_cloud_has_its_own_prices(cloud, ask):
    cloud.script("One.", "Two.")
    names = "bedrock:us.anthropic.claude-sonnet-4-6", "vertex:claude-sonnet-4-6"
    regional, plain = [(await ask(resolve_model(name))).usage.list_nano_usd for name in names]
    assert regional > plain > 0


async def test_bedrocks_failures_are_classified(cloud, ask):
    def exception(kind, message):
        return Raw([{"type": "error", "error": {"type": kind, "message": message}}])

    for entry, fault in [
        (exception("throttlingException", "Too many tokens"), "transient"),
        (exception("validationException", "No such field"), "fatal"),
        (exception("validationException", "Input is too long for requested model."), "overflow"),
        (Reply(["Half"], end="close"), "transient"),
        (Status(424), "transient"),
    ]:
        cloud.script(entry)
        assert await fault_of(ask(resolve_model("bedrock:m"))) == fault, entry


async def test_a_wrong_aws_key_fails_without_showing_the_session_token(cloud, ask, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert await fault_of(ask(resolve_model("bedrock:m")), "signature does not match") == "fatal"


async def test_aws_credentials_are_renewed_and_their_trouble_passes(cloud, ask, monkeypatch, tmp_path):
    def issue(token):
        soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 500))
        keys = {"AccessKeyId": AWS_KEY_ID, "SecretAccessKey": AWS_SECRET, "SessionToken": token}
        (tmp_path / "secret").write_text(json.dumps({"Version": 1, "Expiration": soon} | keys))

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = cat {tmp_path / 'secret'}\n")
    model = resolve_model("bedrock:m")
    assert await fault_of(ask(model), "could not get credentials") == "transient"
    issue("secret-first")
    cloud.expired.add("secret-first")
    assert await fault_of(ask(model), "is expired") == "transient"
    issue("secret-second")
    cloud.script("Hello.")
    await ask(model)
    assert cloud.sent[-1][1]["x-amz-security-token"] == "secret-second"


async def test_google_is_asked_for_one_token_and_again_when_it_expires(cloud, ask):
    model = resolve_model("vertex:m")
    cloud.token_failures.append((404, {"error": "secret-trouble"}))
    assert await fault_of(ask(model), "could not get credentials") == "transient"
    cloud.script(*["Hello."] * 6)
    await asyncio.gather(*(ask(model) for _ in range(5)))
    assert len(cloud.minted) == 1
    cloud.expired.update(cloud.minted)
    assert await fault_of(ask(model), "HTTP 401: ACCESS_TOKEN_EXPIRED") == "transient"
    await ask(model)
    assert len(cloud.minted) == 2


async def test_a_wrong_service_account_key_fails(cloud, ask, tmp_path):
    write_service_account(tmp_path / "google.json", cloud, new_private_key())
    assert await fault_of(ask(resolve_model("vertex:m")), "invalid_grant") == "fatal"


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
async def test_a_function_gives_a_token_for_each_call(cloud, ask, name, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "shop")
    keys = iter([KEY, "secret-wrong"])
    model = AnthropicModel("m", cloud=name, api_key=lambda: next(keys))
    cloud.script("Hello.")
    await ask(model)
    assert await fault_of(ask(model), "Invalid credentials") == "fatal"


async def test_an_azure_token_provider_runs_off_the_loop_and_only_expiry_passes(cloud, ask):
    tokens = [KEY, jwt(time.time() + 3000), jwt(time.time() - 1)]

    def provide():
        assert threading.current_thread() is not threading.main_thread()
        return tokens.pop()

    model = OpenAIModel("m", client=azure_client(cloud, azure_ad_token_provider=provide))
    assert [await fault_of(ask(model), "HTTP 401") for _ in range(2)] == ["transient", "fatal"]
    cloud.script("Hello.")
    await ask(model)
    assert await fault_of(ask(model), r"could not get credentials \(IndexError") == "transient"


async def test_azure_without_a_key_uses_the_machines_identity(cloud, ask, monkeypatch):
    from azure.core.credentials import AccessToken

    scopes = []

    class Identity:
        def get_token(self, scope, **_):
            scopes.append(scope)
            return AccessToken(KEY, int(time.time()) + 3600)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Identity)
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    cloud.script("One.", "Two.")
    for _ in range(2):
        await ask(resolve_model("azure:m"))
    assert scopes == ["https://cognitiveservices.azure.com/.default"]


@pytest.mark.parametrize(
    ("name", "module"), [("bedrock", "boto3"), ("vertex", "google.auth"), ("azure", "azure.identity")]
)
async def test_a_missing_extra_is_named(cloud, ask, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    assert await fault_of(ask(resolve_model(f"{name}:m")), rf"noeta-grpc\[{name}\]") == "fatal"


@pytest.mark.parametrize(
    ("name", "variable", "saying"),
    [
        ("bedrock", "AWS_REGION", "AWS_REGION"),
        ("vertex", "CLOUD_ML_REGION", "CLOUD_ML_REGION"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_ENDPOINT"),
    ],
)
async def test_a_missing_setting_is_named(cloud, ask, monkeypatch, name, variable, saying):
    monkeypatch.delenv(variable)
    assert await fault_of(ask(resolve_model(f"{name}:m")), saying) == "fatal"


def test_options_that_do_not_fit_together_are_refused(cloud):
    from anthropic import Anthropic

    for options, saying in [
        ({"client": Anthropic(api_key=KEY, base_url=cloud.url)}, "async client of the anthropic"),
        ({"client": azure_client(cloud, api_key=KEY)}, "async client of the anthropic"),
        ({"client": vertex_client(cloud), "api_key": KEY}, "leave out"),
        ({"client": vertex_client(cloud), "cloud": "bedrock"}, "not a client for"),
        ({"cloud": "azure"}, "'bedrock' or 'vertex'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=saying):
            AnthropicModel("m", **options)


@pytest.mark.parametrize("name", ["bedrock:m", "vertex:m"])
async def test_finding_no_credentials_is_trouble_that_passes(cloud, ask, monkeypatch, tmp_path, name):
    model = resolve_model(name)
    with monkeypatch.context() as bare:
        for variable in ("AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS"):
            bare.delenv(variable)
        bare.setenv("CLOUDSDK_CONFIG", str(tmp_path))
        # This stands in for Google's metadata service when it is down. The fixture turns off AWS's.
        bare.setattr("google.auth._default._get_gce_credentials", lambda *_, **__: (None, None))
        assert await fault_of(ask(model), "no credentials were found") == "transient"
    cloud.script("Hello.")
    assert text_of((await ask(model)).message.content) == "Hello."
