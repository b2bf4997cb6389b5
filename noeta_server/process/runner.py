"""A runner for a set of agents and workflows."""

from collections.abc import Iterable
from functools import partial

from noeta_server.programs.loading import load_programs
from noeta_server.runner.runner import ProgramRunner
from noeta_server.runner.settings import RunnerSettings
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.workflow import Workflow


class Runner(ProgramRunner):
    """`async with Runner(agents):` serves in the background. Leaving the block stops it at once."""

    def __init__(self, agents: Iterable[Agent | Workflow], settings: RunnerSettings | None = None) -> None:
        super().__init__(partial(load_programs, list(agents)), settings or RunnerSettings())
