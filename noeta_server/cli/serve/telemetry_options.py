"""The servers' options for metrics and logs."""

from typing import Annotated, Literal

from typer import Option

StoreMetrics = Annotated[
    str | None, Option(metavar="HOST:PORT", envvar="NOETA_METRICS", help="Serve the store's metrics here.")
]
RunnerMetrics = Annotated[
    str | None,
    Option(metavar="HOST:PORT", envvar="NOETA_RUNNER_METRICS", help="Serve the runner's metrics here."),
]
LogForm = Annotated[
    Literal["text", "json"],
    Option(envvar="NOETA_LOG_FORMAT", case_sensitive=False, help="The form of log lines."),
]
