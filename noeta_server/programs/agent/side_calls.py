"""Model calls that a hook or a tool makes outside the conversation."""

import asyncio

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed
from noeta_server.programs.agent.budgets import check_budget
from noeta_server.programs.agent.model_effect import ModelCall
from noeta_server.runner import effects
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.model import Model, ModelError


class _Unwatched:
    def write(self, text: str, *, thinking: bool = False) -> None:
        """Only replies in the conversation are shown live."""


class _SideCall(ModelCall):
    """Its caller waits for it, so its tries are counted here and not in the log."""

    def __init__(
        self, log: ClaimedLog[AgentState], policy: Policy, model: Model, request: ModelRequest
    ) -> None:
        super().__init__(log, policy, model, request, _Unwatched())
        self._progress = Progress()

    @property
    def progress(self) -> Progress:
        return self._progress


async def complete_aside(
    log: ClaimedLog[AgentState], policy: Policy, model: Model, request: ModelRequest
) -> pb.ModelResponse:
    """Its cost is committed whatever its caller does with the reply. Raises ModelError."""
    result = await log.commit_aside(side_call=model.name)
    check_budget(result)
    if result.withheld == pb.WITHHELD_NO_PRICE:
        raise ModelError(result.detail)
    call = _SideCall(log, policy, model, request)
    while True:
        try:
            response = await effects.try_once(call)
        except Failed as failure:
            if (retry := effects.next_try(call, failure)) is None:
                raise call.error_of(failure) from failure.error
            call.progress.note_failure(retry)
            await asyncio.sleep(retry.delay)
        else:
            spent = pb.Spent(model=model.name, usage=response.usage, purpose=request.purpose)
            await log.commit_aside([events.core(spent=spent)])
            return response
