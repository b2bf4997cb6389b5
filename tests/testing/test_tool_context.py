"""`tool_context` lets a test call a tool directly."""

import pytest

from noeta_client.content import text_message, text_of
from noeta_server import ToolContext, tool
from noeta_server.models import ModelRequest, ScriptedModel
from noeta_server.testing import tool_context


async def test_it_shows_what_the_tool_did():
    @tool
    async def busy(ctx: ToolContext) -> str:
        ctx.record("paid", {"cents": ctx.deps})
        ctx.notify(f"Paid {ctx.context['user']}.")
        ctx.set_timer("chase", 60)
        ctx.set_timer("dropped", 5)
        ctx.clear_timer("dropped")
        ctx.send("Note")
        await ctx.spawn("auditor", "Check it")
        (ctx.cwd / "receipt").write_bytes(await ctx.get_blob(await ctx.put_blob(b"ok")))
        return text_of((await ctx.complete(ModelRequest(messages=[text_message("Well?")]))).message.content)

    ctx = tool_context(deps=5, context={"user": "Ann"}, model=ScriptedModel(lambda request: "Fine."))
    assert await busy(ctx) == "Fine."
    assert (ctx.records, ctx.notices, ctx.timers) == ([("paid", {"cents": 5})], ["Paid Ann."], {"chase": 60})
    assert (ctx.sent, ctx.spawned) == (["Note"], [("auditor", "Check it")])
    assert (ctx.workspace / "receipt").read_text() == "ok"
    assert ctx.idempotency_key != tool_context().idempotency_key


def test_what_needs_a_task_says_so():
    with pytest.raises(RuntimeError, match="stack"):
        tool_context().events()
