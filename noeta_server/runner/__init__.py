"""The runner: claims tasks from a store over gRPC and advances them."""

from noeta_server.runner.app import load_app
from noeta_server.runner.runner import Runner
from noeta_server.runner.settings import RunnerSettings

__all__ = ["Runner", "RunnerSettings", "load_app"]
