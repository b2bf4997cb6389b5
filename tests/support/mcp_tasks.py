"""Tasks that each make one call to an MCP server."""

import json

from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import call
from noeta_server.plugins.mcp import McpServer
from tests.support.agents import Recording, results


def _script(request):
    """It makes the call that the message spells out, or none, and then answers."""
    text = request.messages[-1].content[0].text
    if not text.startswith("["):
        return "Done."
    name, arguments = json.loads(text)
    return call(name, **arguments)


def caller(site, **options):
    plugin = McpServer("s", url=site.url, **{"approval": False} | options)
    return Agent("a", Recording(_script), prompt="Be brief.", plugins=[plugin])


async def begin(client, name, *, secrets=None, **arguments):
    return await client.create("a", json.dumps([f"s__{name}", arguments]), secrets=secrets)


async def result_of(client, task_id):
    await client.wait(task_id)
    [finished] = results(await client.events(task_id))
    return finished


async def use(client, name, **arguments):
    return await result_of(client, await begin(client, name, **arguments))


async def offered(client, agent):
    """The names of the server's tools that a new task's model is sent."""
    await client.wait(await client.create("a", "Hello"))
    return [spec.name for spec in agent.model.requests[-1].tools if spec.name.startswith("s__")]


def text(finished):
    return text_of(finished.result.content)


def is_unknown(finished):
    return json.loads(finished.meta_json or "{}").get("outcome") == "unknown"
