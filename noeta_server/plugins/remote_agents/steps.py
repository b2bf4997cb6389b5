"""The steps of a remote agent's run. Each makes its own connection, so any runner can take the next."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Literal

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict

from noeta_client.contract.a2a import RESEND_EXTENSION
from noeta_client.transport.failures import backoff
from noeta_server.plugins.remote_agents.address import Address
from noeta_server.plugins.remote_agents.failures import (
    NoSuchTask,
    Refused,
    RemoteError,
    TooLarge,
    Unavailable,
)
from noeta_server.plugins.remote_agents.link import Link, connect
from noeta_server.plugins.remote_agents.questions import Content
from noeta_server.plugins.remote_agents.reports import WORKING, Report, has_ended, mark_of, report_of
from noeta_server.sdk.workflow import requests


@dataclass(frozen=True)
class Letter:
    """A message to send. One that answers a question names the task, and the question's mark."""

    id: str
    content: Content
    context_id: str
    task_id: str = ""
    mark: str = ""


@dataclass(frozen=True)
class Delivery:
    outcome: Literal["taken", "busy", "context_refused", "answer_refused", "in_doubt"]
    cause: str = ""
    report: Report | None = None


class Steps:
    def __init__(self, address: Address, resend: bool) -> None:
        self._address, self._resend = address, resend

    async def name_run(self) -> str:
        """The ids of the run's messages are derived from this, which a retry of the run inherits."""
        return requests.idempotency_key.get()

    async def reach(self, letter: Letter) -> str:
        """Wait out an outage here, where it leaves no doubt. Returns the URL if a resend to it is safe."""
        async with connect(self._address) as link:
            extensions = [each.uri for each in link.card.capabilities.extensions]
            if self._resend or RESEND_EXTENSION in extensions:
                return self._address.url
            await link.probe(letter.task_id or letter.id)
            return ""

    async def send(self, letter: Letter, new_context: bool) -> Delivery:
        """After a crash it sends nothing and reports the doubt, which is what makes it safe to run again."""
        if requests.restarted.get():
            return Delivery("in_doubt", "its runner stopped while it sent the message")
        sent = False
        try:
            async with connect(self._address) as link:
                # Someone at the other end may have answered first, and the task may now ask something else.
                if letter.task_id and mark_of((task := await link.get(letter.task_id)).status) != letter.mark:
                    return Delivery("taken", report=self._report(task))
                sent = True
                return Delivery("taken", report=self._report(await link.send(_message(letter))))
        except Refused as error:
            if letter.task_id:
                return Delivery(
                    "answer_refused" if sent or isinstance(error, NoSuchTask) else "busy", str(error)
                )
            # A server may insist on naming contexts itself, and A2A has no error just for that.
            if sent and new_context and "context" in str(error).lower():
                return Delivery("context_refused", str(error))
            raise
        except RemoteError as error:
            return Delivery("in_doubt" if sent and not isinstance(error, Unavailable) else "busy", str(error))

    async def find(self, letter: Letter, new_context: bool) -> Report | None:
        """The task that has taken the message, if the server shows one."""
        linked = False
        try:
            async with connect(self._address) as link:
                linked = True
                if letter.task_id:
                    tasks = [await link.get(letter.task_id)]
                else:
                    tasks = await link.tasks_in(letter.context_id) if letter.context_id else []
        except (Refused, TooLarge):
            # A server need not list its tasks.
            if linked:
                return None
            raise
        for task in tasks:
            moved_on = letter.task_id and mark_of(task.status) != letter.mark
            if new_context or moved_on or any(each.message_id == letter.id for each in task.history):
                # A list leaves out artifacts, so the task is to be read again.
                return Report(WORKING, task.id, task.context_id)
        return None

    async def leave_unknown(self, cause: str, not_happened: str) -> object:
        """It is not retry_safe, so it runs again only once a person has said that nothing happened."""
        if requests.attempt.get() == 1:
            raise requests.OutcomeUnknown(cause)
        return not_happened

    async def look(self, task_id: str, known_mark: str, seconds: float) -> Report:
        """The task as it is, after waiting up to that long for a status that needs something done."""
        try:
            async with connect(self._address) as link:
                task = await link.get(task_id)
                if seconds and mark_of(task.status) in ("", known_mark):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(_until_news(link, task_id, known_mark), seconds)
                    task = await link.get(task_id)
                return self._report(task)
        except NoSuchTask:
            return Report("forgotten", task_id, mark="forgotten")
        except TooLarge as error:
            return Report("unreadable", task_id, text=str(error), mark="unreadable")

    async def cancel(self, task_id: str) -> None:
        with suppress(NoSuchTask):
            try:
                async with connect(self._address) as link:
                    await link.cancel(task_id)
            except Refused:
                # A task that has ended cannot be cancelled, and need not be.
                async with connect(self._address) as link:
                    if has_ended((await link.get(task_id)).status):
                        return
                raise

    def _report(self, reply: a2a.Task | a2a.Message) -> Report:
        return report_of(reply, self._address.scrubbed)


async def _until_news(link: Link, task_id: str, known_mark: str) -> None:
    if link.card.capabilities.streaming:
        async with aclosing(link.statuses(task_id)) as statuses:
            async for status in statuses:
                if mark_of(status) not in ("", known_mark):
                    return
    pauses = backoff()
    while mark_of((await link.get(task_id)).status) in ("", known_mark):
        await asyncio.sleep(next(pauses))


def _message(letter: Letter) -> a2a.Message:
    kind = "text" if isinstance(letter.content, str) else "data"
    return a2a.Message(
        message_id=letter.id,
        role=a2a.ROLE_USER,
        context_id=letter.context_id,
        task_id=letter.task_id,
        parts=[ParseDict({kind: letter.content}, a2a.Part())],
    )
