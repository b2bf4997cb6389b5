"""`noeta run` and `noeta chat`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from typer import Exit, Option

from noeta_server.cli.exits import CommandError, ExitCode
from noeta_server.cli.following import Follower
from noeta_server.cli.local import WORKSPACE_QUEUE, workspace_queue
from noeta_server.cli.options import ASSISTANT, ASSISTANT_APP, Json, Store, Text, Token, message_text
from noeta_server.cli.session import Session, open_session, pick_agent
from noeta_server.cli.terminal import note

AgentName = Annotated[
    str | None, Option(metavar="NAME", help="The agent; `assistant`, or the only one in APP, by default.")
]
App = Annotated[
    str | None, Option("--app", metavar="APP", help="A Python file or module to host for this command.")
]
Model = Annotated[
    str | None, Option(metavar="PROVIDER:ID", help="A model to use in place of the agent's own.")
]


def run(
    text: Text,
    agent: AgentName = None,
    app: App = None,
    model: Model = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Run one task and print its answer."""
    text = message_text(text)
    with open_session(store, token) as session:
        task = _Start(session, agent, app, model).create(text, one_shot=True)
        follower = Follower(session.client, task, as_json=json)
        try:
            outcome = follower.until_outcome()
        except KeyboardInterrupt:
            session.client.cancel(task, reason="interrupted at the terminal")
            outcome = follower.until_outcome()
        raise Exit(ExitCode.of(outcome))


def chat(
    agent: AgentName = None,
    app: App = None,
    model: Model = None,
    task: Annotated[str | None, Option(metavar="ID", help="Take up this task again.")] = None,
    store: Store = None,
    token: Token = None,
) -> None:
    """Talk with an agent. Ctrl-C stops a turn; Ctrl-D leaves."""
    if task and (agent or model):
        raise CommandError("a task keeps its agent and model; leave out --agent and --model with --task")
    with open_session(store, token) as session:
        messages = _messages()
        if task:
            _host_again(session, task, app)
        else:
            start = _Start(session, agent, app, model)
            if (first := next(messages, None)) is None:
                return
            task = start.create(first, one_shot=False)
        follower = Follower(session.client, task)
        while True:
            try:
                outcome = follower.until_outcome()
            except KeyboardInterrupt:
                session.client.cancel(task, turn_only=True)
                outcome = follower.until_outcome()
            if outcome.status != "waiting" or outcome.pending or (text := next(messages, None)) is None:
                raise Exit(ExitCode.of(outcome))
            session.client.send(task, text)


class _Start:
    """Which agent a new task gets, and a runner for it if it is this command's to host."""

    def __init__(self, session: Session, agent: str | None, app: str | None, model: str | None) -> None:
        if app is None and agent in (None, ASSISTANT):
            # In the task's config, because another command's runner may take the task.
            app, model = ASSISTANT_APP, model or os.environ.get("NOETA_MODEL")
        self._client = session.client
        self._agent = pick_agent(agent, session.start_runner(app), app) if app else agent or ASSISTANT
        self._queue = workspace_queue(app) if app else ""
        self._config: dict[str, Any] = {"model": model} if model else {}

    def create(self, text: str, *, one_shot: bool) -> str:
        config = self._config | ({"one_shot": True} if one_shot else {})
        task = self._client.create(self._agent, text, config=config, queue=self._queue)
        note(f"task {task}")
        return task


def _host_again(session: Session, task: str, app: str | None) -> None:
    queue = session.client.get(task).queue
    if queue.startswith(WORKSPACE_QUEUE):
        app = app or ASSISTANT_APP
        if queue != workspace_queue(app):
            raise CommandError(f"take up task {task} from the folder where it began, with the same --app")
        session.start_runner(app)


def _messages() -> Iterator[str]:
    """Each line that is not blank, until the input ends."""
    prompt = ""
    if sys.stdin.isatty() and sys.stdout.isatty():
        import readline  # noqa: F401  (importing it gives input() editing and history)

        prompt = "> "
    with suppress(EOFError):
        while True:
            if line := input(prompt).removeprefix("\ufeff").strip():
                yield line
