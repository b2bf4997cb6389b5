"""TEMPORARY"""

import asyncio
import json

import openai

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.frameworks import agents
from noeta_server.frameworks.adapter import Adapter
from noeta_server.frameworks.models import AdaptedModel
from noeta_server.sdk.framework import Call, CallResult
from tests.support.providers import KEY


class Plain:
    def __init__(self, url, tools):
        self.client, self.tools = (
            openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0),
            {t.__name__: t for t in tools},
        )


def build(url, tools, output_type=None):
    return Plain(url, tools)


class M(AdaptedModel):
    def __init__(self, agent, messages):
        super().__init__("openai", "test", str(agent.client.base_url))
        self.agent, self.messages = agent, list(messages)

    def input_tokens(self):
        return len(json.dumps(self.messages)) // 4

    async def ask(self, stream):
        tools = [
            {
                "type": "function",
                "function": {
                    "name": n,
                    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
                },
            }
            for n in self.agent.tools
        ]
        async with self.agent.client.chat.completions.stream(
            model="test", messages=self.messages, tools=tools, stream_options={"include_usage": True}
        ) as s:
            async for e in s:
                if e.type == "content.delta":
                    stream.write(e.delta)
            done = await s.get_final_completion()
        m = done.choices[0].message
        r = pb.ModelResponse(usage=pb.Usage(uncached=15, cache_read=20, output=done.usage.completion_tokens))
        own = {"role": "assistant", "content": m.content or ""}
        if m.content:
            r.message.content.add(text=m.content)
        for c in m.tool_calls or ():
            r.message.content.add(
                tool_use=pb.ToolUse(id=c.id, name=c.function.name, input_json=c.function.arguments)
            )
            own.setdefault("tool_calls", []).append(
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.function.name, "arguments": c.function.arguments},
                }
            )
        return r, json.dumps(own)


class A(Adapter):
    name = "plain"

    def __init__(self, agent, options):
        super().__init__(options)
        self.agent = agent
        self.tool_names = list(agent.tools)
        self.model_name = "openai:test"

    async def run(self, turn):
        old = [m for each in turn.history for m in json.loads(each)]
        new = [{"role": "user", "content": text_of(turn.message.content)}]

        async def run(c):
            self.agent.tools[c["function"]["name"]]

            async def work(arguments):
                v = await self.agent.tools[c["function"]["name"]](**json.loads(arguments))
                return CallResult(v, data=json.dumps(v))

            r = await turn.tool(Call(c["id"], c["function"]["name"], c["function"]["arguments"]), work)
            return {
                "role": "tool",
                "tool_call_id": c["id"],
                "content": r.text if r.data is None else json.loads(r.data),
            }

        while True:
            new.append(reply := json.loads(await turn.model(M(self.agent, old + new))))
            if not reply.get("tool_calls"):
                await turn.save(json.dumps(new))
                return reply["content"]
            new += await asyncio.gather(*map(run, reply["tool_calls"]))


_real = agents._adapter_for
agents._adapter_for = lambda a: A if isinstance(a, Plain) else _real(a)
