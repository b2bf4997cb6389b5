"""How a runner is set up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from noeta_client.connection.tls import Tls
from noeta_server.defaults import FREE_PORT
from noeta_server.transport.listening import ServerTls


@dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    # The store. These four default as they do for a client.
    address: str | None = None
    token: str | None = field(default=None, repr=False)
    home: Path | None = None
    store_tls: Tls | None = None
    # File tools, and a task's `cwd`, stay inside it.
    workspace: Path = field(default_factory=Path.cwd)
    queues: Sequence[str] = ("default",)
    # Names the version of every agent and workflow that it hosts, in place of their digests.
    build: str = ""
    # `noeta serve --reload` draws one for each runner, and it is added to the versions. They are then always
    # the newest, even after an undo or an edit that no digest covers.
    reload_id: str = ""
    listen: str = FREE_PORT
    mesh: bool = False
    tls: ServerTls | None = None
    # The most tasks held at once. With None, that depends on what they are doing; see intake.py.
    concurrency: int | None = None
    # The command of a process that loads the same agents and runs a SuspectProcess. Without one, suspect
    # tasks run in the runner's own process, one at a time.
    suspects_command: Sequence[str] = ()
    # The wait before a model call's first retry; it doubles from there.
    retry_delay_s: float = 0.5
    # For hooks that a finished result waits on. before_model may call a model, and has no limit.
    hook_timeout_s: float = 30.0
