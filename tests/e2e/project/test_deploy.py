"""The files under deploy/ use only commands, flags, variables, ports and files that exist."""

import asyncio
import re
import subprocess
import sys

import pytest
import typer
import yaml

from noeta_server.cli.serve import servers
from noeta_server.process.app import load_app
from noeta_server.store import KEY_VARIABLE
from noeta_server.transport.health import LIVENESS
from tests.support.tools import ROOT

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
PODS = [
    container
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
    if document["kind"] == "Deployment"
    for container in document["spec"]["template"]["spec"]["containers"]
]
STARTS = [(each["command"], list(each["environment"])) for each in SERVICES.values() if "build" in each]
STARTS += [(each["args"], [variable["name"] for variable in each["env"]]) for each in PODS]


def parse(name, *arguments):
    app = typer.Typer()
    app.command()(getattr(servers, name))
    return typer.main.get_command(app).make_context(name, list(arguments))


@pytest.mark.parametrize(("arguments", "variables"), STARTS)
def test_each_container_starts_a_real_command_with_variables_that_it_reads(arguments, variables):
    context = parse(*arguments)
    known = {parameter.envvar for parameter in context.command.params} | {KEY_VARIABLE}
    assert {*variables, *re.findall(r"NOETA_\w+", DOCKERFILE)} <= known
    if app := context.params.get("app"):
        assert f"deploy/{app.removeprefix('/app/')}" in DOCKERFILE


def test_every_store_and_no_runner_is_given_the_key_for_secrets():
    given = {(arguments[0], KEY_VARIABLE in variables) for arguments, variables in STARTS}
    assert given == {("store", True), ("runner", False)}


def test_probes_ask_the_port_that_is_served():
    assert [pod["name"] for pod in PODS] == ["runner", "store"]
    for pod in PODS:
        port = int(parse(*pod["args"]).params["listen"].rpartition(":")[2])
        assert pod["readinessProbe"]["grpc"] == {"port": port}
        assert (
            pod["livenessProbe"]["grpc"] == pod["startupProbe"]["grpc"] == {"port": port, "service": LIVENESS}
        )


def test_the_image_copies_files_that_exist_and_are_not_ignored():
    sources = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.M)).split()
    assert set(sources) == set(re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    assert [source for source in sources if not (ROOT / source).exists()] == []


async def test_the_sample_app_answers_and_the_probe_passes(server, client, host, monkeypatch):
    # Loading an app imports it by its file's name.
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "app", raising=False)
    await host(*load_app(str(DEPLOY / "app.py")))
    sys.modules.pop("app", None)
    assert (await client.run("hello", "Hi")).status == "done"
    probe = await asyncio.create_subprocess_exec(sys.executable, DEPLOY / "probe.py", server.address)
    assert await probe.wait() == 0


def test_the_mesh_retries_only_requests_that_no_store_saw():
    files = [(DEPLOY / "kubernetes" / name).read_text() for name in ("store.yaml", "istio.yaml")]
    documents = list(yaml.safe_load_all("---\n".join(files)))
    services = {each["metadata"]["name"] for each in documents if each["kind"] == "Service"}
    retries = {
        each["spec"]["hosts"][0]: {route["retries"]["retryOn"] for route in each["spec"]["http"]}
        for each in documents
        if each["kind"] == "VirtualService"
    }
    assert retries == {name: {"connect-failure,refused-stream"} for name in services}


@pytest.mark.parametrize(("extras", "installed"), [("", "."), ("bedrock,azure", ".[bedrock,azure]")])
def test_the_image_installs_the_extras_that_it_is_given(extras, installed):
    [target] = re.findall(r"^ARG EXTRAS=.*\nRUN .*pip install .* (\S+)$", DOCKERFILE, re.M)
    shown = subprocess.check_output(
        ["/bin/sh", "-c", f"printf %s {target}"], env={"EXTRAS": extras}, text=True
    )
    assert shown == installed
