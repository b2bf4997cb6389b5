"""`noeta run` and `noeta chat`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from noeta_client.contract.labels import parse_labels
from noeta_server.cli.common.exits import CommandError, ExitCode
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.inputs import (
    message_text,
    read_attachments,
    read_config,
    read_schema,
    read_scope,
)
from noeta_server.cli.common.options import (
    ASSISTANT,
    Attachments,
    Config,
    Context,
    Json,
    Labels,
    Priority,
    Secrets,
    Store,
    Text,
    Token,
)
from noeta_server.cli.manage.following import Follower
from noeta_server.cli.output.terminal import note
from noeta_server.cli.run.session import Session, open_session, pick_agent
from noeta_server.defaults import ASSISTANT_APP
from noeta_server.process.local import WORKSPACE_QUEUE, workspace_queue

AgentName = Annotated[
    str | None, Option(metavar="NAME", help="The agent; `assistant`, or the only one in APP, by default.")
]
App = Annotated[
    str | None, Option("--app", metavar="APP", help="A Python file or module to host for this command.")
]
Model = Annotated[
    str | None, Option(metavar="PROVIDER:ID", help="A model to use in place of the agent's own.")
]
Unattended = Annotated[bool, Option("--unattended", help="Fail a turn that needs a person; never wait.")]
Schema = Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema that the answer must satisfy.")]


def run(
    text: Text,
    agent: AgentName = None,
    app: App = None,
    model: Model = None,
    unattended: Unattended = False,
    output_schema: Schema = None,
    config: Config = None,
    attach: Attachments = None,
    label: Labels = None,
    priority: Priority = None,
    context: Context = None,
    secret: Secrets = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Run one task and print its answer."""
    text, files, scope = message_text(text), read_attachments(attach), read_scope(context, secret)
    labels = parse_labels(label or ())
    settings = _settings(config, model, unattended, output_schema)
    if settings.get("one_shot") is False:
        raise CommandError("`noeta run` is always one_shot; leave that out of --config, or use `noeta chat`")
    settings["one_shot"] = True
    with open_session(store, token) as session:
        task = _Start(session, agent, app, settings, priority).create(text, labels, files, scope)
        follower = Follower(session.client, task, as_json=json)
        outcome = follower.until_outcome(
            partial(session.client.cancel, task, reason="interrupted at the terminal")
        )
        raise Exit(ExitCode.of(outcome))


def chat(
    agent: AgentName = None,
    app: App = None,
    model: Model = None,
    unattended: Unattended = False,
    output_schema: Schema = None,
    config: Config = None,
    attach: Attachments = None,
    label: Labels = None,
    priority: Priority = None,
    context: Context = None,
    secret: Secrets = None,
    task: Annotated[str | None, Option(metavar="ID", help="Take up this task again.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Talk with an agent. Ctrl-C stops a turn; Ctrl-D leaves."""
    settings, files = _settings(config, model, unattended, output_schema), read_attachments(attach)
    scope = read_scope(context, secret)
    labels = parse_labels(label or ())
    if task is not None and (labels or agent or settings or priority is not None):
        raise CommandError(
            "a task keeps its agent and settings; "
            "leave out --agent, --model, --unattended, --output-schema, --label, --priority "
            "and --config with --task"
        )
    with open_session(store, token) as session:
        messages = _messages()
        if task is not None:
            task = resolve(session.client, task)
            _host_again(session, task, app)
        else:
            start = _Start(session, agent, app, settings, priority)
            if (first := next(messages, None)) is None:
                return
            task, files = start.create(first, labels, files, scope), {}
        follower = Follower(session.client, task, as_json=json)
        while True:
            outcome = follower.until_outcome(partial(session.client.cancel, task, turn_only=True))
            stuck = outcome.status != "waiting" or outcome.pending or outcome.blocked
            if stuck or (text := next(messages, None)) is None:
                raise Exit(ExitCode.of(outcome))
            # Others may talk to the same task, and their replies are not this person's.
            follower.keep_to_reply(session.client.send(task, text, own_turn=True, **files, **scope))
            files = {}


def _settings(config: str | None, model: str | None, unattended: bool, schema: Path | None) -> dict[str, Any]:
    flags: dict[str, Any] = {"output_schema": read_schema(schema)} if schema else {}
    flags |= ({"model": model} if model else {}) | ({"unattended": True} if unattended else {})
    given = read_config(config)
    for key, value in flags.items():
        if given.get(key) not in (None, value):
            raise CommandError(f"--{key.replace('_', '-')} and --config disagree about {key!r}; give it once")
    return given | flags


class _Start:
    """Which agent a new task gets, and a runner for that agent if this command has to start one."""

    def __init__(
        self,
        session: Session,
        agent: str | None,
        app: str | None,
        config: dict[str, Any],
        priority: int | None,
    ) -> None:
        if app is None and agent in (None, ASSISTANT):
            app = ASSISTANT_APP
            if model := os.environ.get("NOETA_MODEL"):
                # The model goes in the task's config, because another command's runner may take the task.
                config = {"model": model} | config
        self._client = session.client
        self._agent = pick_agent(agent, session.start_runner(app), app) if app else agent or ASSISTANT
        self._queue = workspace_queue(app) if app else ""
        self._config, self._priority = config, priority

    def create(self, text: str, labels: dict[str, str], files: dict[str, Any], scope: dict[str, Any]) -> str:
        task = self._client.create(
            self._agent,
            text,
            config=self._config,
            queue=self._queue,
            labels=labels,
            priority=self._priority,
            **files,
            **scope,
        )
        note(f"task {task}")
        return task


def _host_again(session: Session, task: str, app: str | None) -> None:
    queue = session.client.get(task, newest=True).queue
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
            try:
                line = input(prompt)
            except KeyboardInterrupt:
                if not prompt:
                    raise
                note("\nCtrl-D leaves")
                continue
            if line := line.removeprefix("\ufeff").strip():
                yield line
