"""An agent as a program that a runner can host."""

from collections.abc import Awaitable

from noeta_client import v1 as pb
from noeta_server.kernel.agent.endings import close_calls
from noeta_server.kernel.agent.request import RequestHasher
from noeta_server.kernel.agent.state import AgentState
from noeta_server.programs.agent.changing import ChangingAgent
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.agent.loop import drive
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.program import Environment, LoadedTask, Program


class _Memory:
    def __init__(self) -> None:
        self.hasher = RequestHasher()

    @property
    def size(self) -> int:
        """A conversation is held about twice: in its events, and as messages."""
        return 2 * self.hasher.size

    def close(self) -> None:
        """It holds nothing that needs closing."""


class AgentProgram(Program[AgentState]):
    state_type = AgentState

    def __init__(self, agent: LoadedAgent, changing: ChangingAgent | None = None) -> None:
        self._changing = changing
        self.agent, self.info, self.apply = agent, agent.info, agent.folding.apply
        self.fold_version = repr([(each.name, each.folds, each.version) for each in agent.folding.reducers])

    def drive(
        self, environment: Environment, log: ClaimedLog[AgentState], task: LoadedTask[AgentState]
    ) -> Awaitable[None]:
        if not isinstance(memory := task.memory, _Memory):
            memory = task.memory = _Memory()
        agent = self._changing.current() if self._changing else self.agent
        return drive(AgentRun(environment, agent, log, memory.hasher), self._changing)

    def close_effects(self, state: AgentState, cause: str) -> list[pb.Event]:
        return close_calls(state, cause)
