"""`noeta serve`, `store` and `runner`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from noeta_client.connection import DEFAULT_ADDRESS
from noeta_client.connection import home as homes
from noeta_client.contract.limits import MIB
from noeta_server.cli.common.option_groups import with_options
from noeta_server.cli.common.options import App, Build, Home, Store, Token, period
from noeta_server.cli.output.terminal import report_error, write
from noeta_server.cli.serve import mesh_options as net
from noeta_server.cli.serve.http_options import A2aGrpc, A2aUrl, Http, http_address
from noeta_server.cli.serve.runner_options import (
    Concurrency,
    Processes,
    Queues,
    RunnerListen,
    Workspace,
    work_flags,
)
from noeta_server.cli.serve.telemetry_options import LogForm, RunnerMetrics, StoreMetrics
from noeta_server.defaults import ASSISTANT_APP, FREE_PORT, LEASE_S
from noeta_server.transport.admission import Limits

if TYPE_CHECKING:
    from noeta_server.process.lifecycle import Lifecycle
    from noeta_server.rpc.server import StoreSettings
    from noeta_server.web import Public


Database = Annotated[
    str | None, Option(metavar="URL", envvar="NOETA_DB", help="The database; SQLite in the home by default.")
]
StoreListen = Annotated[
    str, Option(metavar="HOST:PORT", envvar="NOETA_LISTEN", help="The store's address; port 0 picks one.")
]
Lease = Annotated[
    float,
    Option(metavar="SECONDS", envvar="NOETA_LEASE", min=0.1, help="How long a silent runner keeps a task."),
]
Mesh = Annotated[
    bool, Option("--mesh", envvar="NOETA_MESH", help="A mesh provides TLS: allow a non-loopback address.")
]
PriceFile = Annotated[
    Path | None, Option(metavar="FILE", envvar="NOETA_PRICES", help="A JSON file of prices by model.")
]
Retain = Annotated[
    float | None,
    Option(
        metavar="PERIOD",
        envvar="NOETA_RETAIN",
        parser=period,
        help="Delete trees this long after they end, such as 30d or 12h. Off by default.",
    ),
]
Reload = Annotated[
    bool, Option("--reload", help="For development: restart the runner when the app's files change.")
]
LifelineDescriptor = Annotated[int | None, Option(hidden=True)]


@dataclass(frozen=True)
class StoreOptions:
    """What `serve` and `store` both take."""

    listen: StoreListen = DEFAULT_ADDRESS
    http: Http = None
    a2a_url: A2aUrl = None
    a2a_grpc: A2aGrpc = None
    db: Database = None
    home: Home = None
    token: Token = None
    lease: Lease = LEASE_S
    mesh: Mesh = False
    tls_cert: net.TlsCert = None
    tls_key: net.TlsKey = None
    tls_client_ca: net.TlsClientCa = None
    max_writes: net.MaxWrites = Limits.writes
    max_write_mib: net.MaxWriteMib = net.WRITE_MIB
    max_streams: net.MaxStreams = Limits.streams
    max_uploads: net.MaxUploads = Limits.uploads
    prices: PriceFile = None
    retain: Retain = None
    metrics: StoreMetrics = None
    log_format: LogForm = "text"

    def public(self) -> "Public":
        from noeta_server.web import Public

        return Public(self.a2a_url, self.a2a_grpc)

    def settings(self) -> "StoreSettings":
        from noeta_server.rpc.server import StoreSettings

        return StoreSettings(
            home=self.home or homes.home(),
            db_url=self.db,
            listen=self.listen,
            token=self.token,
            mesh=self.mesh,
            lease_s=self.lease,
            prices=self.prices,
            retain_s=self.retain,
            tls=net.server_tls(self.tls_cert, self.tls_key, self.tls_client_ca),
            limits=Limits(self.max_writes, self.max_write_mib * MIB, self.max_streams, self.max_uploads),
        )


def _lifecycle(lifeline: int | None, metrics: str | None, log_format: LogForm) -> "Lifecycle":
    from noeta_server.process.lifecycle import Lifecycle, Output

    return Lifecycle(Output(write, report_error), lifeline, metrics, log_format)


@with_options(StoreOptions)
def serve(
    options: StoreOptions,
    app: App = ASSISTANT_APP,
    runner_listen: RunnerListen = FREE_PORT,
    processes: Processes = 1,
    concurrency: Concurrency = None,
    workspace: Workspace = Path(),
    queue: Queues = None,
    build: Build = None,
    runner_metrics: RunnerMetrics = None,
    reload: Reload = False,
) -> None:
    """Run a store and a runner, as two processes."""
    from noeta_server.process.servers import run_store_and_runner

    settings = options.settings()
    if options.db and options.db.startswith("sqlite"):
        # The runner inherits this, and keeps its tools away from the file.
        os.environ["NOETA_DB"] = options.db
    flags = [f"--home={settings.home}", f"--listen={runner_listen}", f"--processes={processes}"]
    flags += work_flags(concurrency, workspace, queue, build)
    flags += ["--mesh"] if options.mesh else []
    flags += net.runner_tls_flags(settings.tls)
    flags += [f"--log-format={options.log_format}", f"--metrics={runner_metrics or ''}"]
    life = _lifecycle(None, options.metrics, options.log_format)
    life.run(
        lambda: run_store_and_runner(
            life, settings, http_address(options.http, options.listen), options.public(), flags, app, reload
        )
    )


@with_options(StoreOptions)
def store(
    options: StoreOptions,
    lifeline: LifelineDescriptor = None,
    shared: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run the store, which keeps every task's log."""
    from noeta_server.process.servers import run_store

    settings = options.settings()
    life = _lifecycle(lifeline, options.metrics, options.log_format)
    life.run(
        lambda: run_store(
            life,
            settings,
            http_address(options.http, options.listen),
            options.public(),
            settings.home if shared else None,
        )
    )


def runner(
    app: App,
    store: Store = None,
    token: Token = None,
    home: Home = None,
    listen: RunnerListen = FREE_PORT,
    mesh: Mesh = False,
    tls_cert: net.TlsCert = None,
    tls_key: net.TlsKey = None,
    tls_client_ca: net.TlsClientCa = None,
    processes: Processes = 1,
    concurrency: Concurrency = None,
    workspace: Workspace = Path(),
    queue: Queues = None,
    build: Build = None,
    lifeline: LifelineDescriptor = None,
    metrics: RunnerMetrics = None,
    log_format: LogForm = "text",
    suspects: Annotated[bool, Option(hidden=True)] = False,
    reload_id: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Run the agents of APP. SIGTERM drains the runner; a second signal stops it at once."""
    from noeta_server.process.children import NOETA
    from noeta_server.process.servers import prepare_runner, prepare_suspects
    from noeta_server.process.supervisor import SupervisorSettings, supervise
    from noeta_server.runner.settings import RunnerSettings

    if tls_key:
        # The built-in tools stay away from the file that this variable names.
        os.environ["NOETA_TLS_KEY"] = str(tls_key.resolve())
    if suspects:
        child = _lifecycle(None, None, log_format)
        child.run(lambda: prepare_suspects(child, app))
    tls = net.server_tls(tls_cert, tls_key, tls_client_ca)
    if processes > 1:
        flags = [*work_flags(concurrency, workspace, queue, build), *net.tls_flags(tls)]
        flags += [f"--log-format={log_format}", f"--reload-id={reload_id}", *(["--mesh"] if mesh else [])]
        # As variables, so that `ps` never shows the token.
        given = {"NOETA_STORE": store, "NOETA_TOKEN": token, "NOETA_HOME": home}
        fleet = SupervisorSettings(
            processes=processes,
            arguments=[*flags, "--", app],
            env=os.environ | {name: str(value) for name, value in given.items() if value},
            listen=listen,
            mesh=mesh,
            tls=tls,
            metrics=metrics,
        )
        parent = _lifecycle(lifeline, None, log_format)
        parent.run(lambda: supervise(parent, fleet))
    # The app may change the working directory as it loads.
    source = str(Path(app).resolve()) if Path(app).is_file() else app
    settings = RunnerSettings(
        suspects_command=[*NOETA, "runner", "--suspects", f"--log-format={log_format}", "--", source],
        address=store,
        token=token,
        home=home,
        workspace=workspace,
        queues=tuple(queue or ["default"]),
        build=(build or "").strip(),
        reload_id=reload_id,
        listen=listen,
        concurrency=concurrency,
        mesh=mesh,
        tls=tls,
    )
    life = _lifecycle(lifeline, metrics, log_format)
    life.run(lambda: prepare_runner(life, app, settings))
