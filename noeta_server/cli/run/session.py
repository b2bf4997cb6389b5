"""Everything that `noeta run` and `noeta chat` need to be up."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from noeta_client import SyncClient
from noeta_client.connection.home import home as default_home
from noeta_server.cli.common.exits import CommandError, ExitCode
from noeta_server.cli.output.terminal import note, report_error
from noeta_server.defaults import ASSISTANT_APP, FREE_PORT
from noeta_server.process.children import Child
from noeta_server.process.local import shared_store, workspace_queue


@dataclass
class Session:
    client: SyncClient
    _stack: ExitStack
    _env: dict[str, str]
    _store_use: Sequence[int]

    def start_runner(self, app: str) -> list[str]:
        """Run the app on this workspace's queue until the session ends. Returns its agents' names."""
        home = default_home()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        flags = [f"--queue={workspace_queue(app)}", f"--workspace={Path.cwd()}", f"--listen={FREE_PORT}"]
        arguments = ["runner", *flags, "--processes=1", "--", app]
        # The runner counts as a user of the store, since it may go on after this command to finish another's
        # step.
        runner = Child(arguments, self._env, home / "runner.log", self._store_use)
        self._stack.enter_context(runner)
        if app == ASSISTANT_APP:
            from noeta_server.process.assistant_shell import why_no_shell

            # The runner says this too, but only in its log file.
            if reason := why_no_shell():
                note(reason)
        agents = runner.started().agents
        finished = threading.Event()
        self._stack.callback(finished.set)
        threading.Thread(target=_exit_with, args=(runner, finished), daemon=True).start()
        return agents


def _exit_with(runner: Child, finished: threading.Event) -> None:
    """End the command if its runner dies, since it would otherwise wait for ever."""
    runner.process.wait()
    if not finished.is_set():
        report_error(str(runner.death()))
        os._exit(ExitCode.FAILED)


@contextmanager
def open_session(address: str | None, token: str | None) -> Iterator[Session]:
    with ExitStack() as stack:
        store_use = []
        if not address:
            address, use = stack.enter_context(shared_store(default_home()))
            store_use.append(use)
        client = stack.enter_context(SyncClient(address, token=token))
        # This call fails at once if the store cannot be reached, where the runner would wait in silence.
        client.agents()
        env = {**os.environ, "NOETA_STORE": address} | ({"NOETA_TOKEN": token} if token else {})
        yield Session(client, stack, env, store_use)


def pick_agent(wanted: str | None, names: Sequence[str], app: str) -> str:
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is not None and wanted in names:
        return wanted
    fault = f"has no agent named {wanted!r}" if wanted else "has several agents"
    raise CommandError(f"{app} {fault}; choose one with --agent: {', '.join(names)}")
