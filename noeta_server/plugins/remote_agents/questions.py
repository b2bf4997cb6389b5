"""Putting what a remote task asks to a person."""

from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_server.kernel.task.questions import Question, check_answers, questions_detail
from noeta_server.kernel.task.waits import added_words
from noeta_server.plugins.remote_agents.reports import Report, Request
from noeta_server.sdk.workflow import WorkflowContext
from noeta_server.sdk.workflow.context import ask

# The text or the data of a message.
Content = str | dict[str, Any]


async def ask_a_person(ctx: WorkflowContext, name: str, report: Report) -> Content | None:
    """None if they decline a question whose asker has no way to be told so.

    A2A does not tell a question from an approval, so no model answers either.
    """
    if report.request_json:
        request = msgspec.json.decode(report.request_json, type=Request)
        reply = await (_approval if request.kind == "approval" else _question)(ctx, request)
        return {"request": request.request} | reply
    questions = [Question("answer", report.text or f"{name} needs more input, and did not say what.")]
    answer = await ask(ctx, questions)
    if answer.decision == pb.DECISION_DENY:
        return None
    return check_answers(questions_detail(questions), answer.data_json)["answer"].other


async def _approval(ctx: WorkflowContext, request: Request) -> dict[str, Any]:
    shown = {"tool": request.tool, "arguments": request.arguments_json or request.arguments}
    if request.detail:
        shown["detail"] = request.detail
    approval = await ctx.approval(request.prompt or f"Allow {request.tool}?", shown)
    return {"decision": "allow" if approval else "deny", "message": approval.message}


async def _question(ctx: WorkflowContext, request: Request) -> dict[str, Any]:
    answer = await ask(ctx, request.questions)
    if answer.decision == pb.DECISION_DENY:
        return {"decision": "deny", "message": added_words(answer)}
    return {"answers": from_json(answer.data_json)["answers"]}
