"""Lets the model put questions to a person."""

from noeta_server.kernel.task.questions import Question
from noeta_server.sdk.context import Park, ToolContext
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import tool


@tool(retry_safe=True)
async def ask_user(ctx: ToolContext, questions: list[Question]) -> Park:
    """Ask the user one or more questions, and wait for the answers.

    Use it for a decision that is theirs to make. They can always answer in their own words.
    """
    return ctx.ask(questions)


class Questions(Plugin):
    name = "questions"
    tools = (ask_user,)
