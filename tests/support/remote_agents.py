"""A parent for remote agents, which answers with what its call gave it."""

from noeta_client.content import text_of
from noeta_server import Agent, RemoteAgent
from noeta_server.models import ScriptedModel
from tests.support.waiting import delegate

TOKEN = "the-remote-token"


def last_result(request):
    return text_of(request.messages[-1].content[0].tool_result.content)


def lead_of(url, task="Refund A-17", **options):
    def reply(request):
        return last_result(request) if request.replies else delegate("billing", task)

    billing = RemoteAgent("billing", url, **{"token": TOKEN} | options)
    return Agent("lead", ScriptedModel(reply), subagents=[billing])


def said(outcome):
    """The child's answer, without the line that names its task."""
    return outcome.answer.rpartition("[task ")[0].strip()


def in_words(words):
    return {"answers": {"answer": {"other": words}}}
