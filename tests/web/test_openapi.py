"""The OpenAPI document is true of the server, and no request made from it is a server error."""

import asyncio
import json
import sys

import pytest

from noeta_server import Agent
from noeta_server.models import ScriptedModel

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.long
async def test_schemathesis_finds_no_fault(http, web, server, client, host, tmp_path):
    await host(Agent("echo", model=ScriptedModel(["Heard."])))
    # It has ended, so a watch of it ends too.
    task = (await client.run("echo", "Hi")).task_id
    await client.put_schedule("daily", "0 9 1 1 *", "echo", "Hi")
    # With real names, requests get past "not found".
    document = (await http.get("/openapi.json")).json()
    document["components"]["schemas"]["NewTask"]["properties"]["agent"] = {"const": "echo"}
    # The store would post to whatever URL was made up.
    del document["paths"]["/v1/webhooks"]["post"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    names = {"task_id": task, "name": "daily", "blob_id": await client.put_blob(b"data")}
    settings = "".join(f'"path.{key}" = "{value}"\n' for key, value in names.items())
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{settings}")
    flags = f"--url={web.url} --checks={CHECKS} --phases=fuzzing --seed=1 --max-examples=8 --no-shrink"
    run = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *flags.split()),
        f"--header=Authorization: Bearer {server.token}",
        "--suppress-health-check=all",
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    output = (await run.communicate())[0].decode()
    assert run.returncode == 0, output
    assert f"Tested: {sum(map(len, document['paths'].values()))}" in output
