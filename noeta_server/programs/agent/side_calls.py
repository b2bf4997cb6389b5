"""Model calls that a hook or a tool makes outside the conversation."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from copy import copy

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed
from noeta_server.programs.agent.budgets import check_budget
from noeta_server.programs.agent.model_effect import ModelCall, model_named, reported_usage
from noeta_server.programs.agent.outgoing import Outgoing
from noeta_server.runner import effects
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.model import Model, ModelError

# True inside a hook that the loop can call again, which therefore need not hold its claim while it waits.
can_be_put_off: ContextVar[bool] = ContextVar("can_be_put_off", default=False)
# Any other caller holds its claim, so it is given up on after this many tries, or for a longer wait.
_MOST_TRIES = 9
_LONGEST_WAIT_S = 75.0


class ModelDown(Exception):
    """The model is failing for a passing cause. If this reaches the loop, the task parks."""

    def __init__(self, retry: pb.Retry) -> None:
        super().__init__(retry.error)
        self.retry = retry


class _Unwatched:
    def write(self, text: str, *, thinking: bool = False) -> None:
        """Only replies in the conversation are shown live."""


class _SideCall(ModelCall):
    """Its caller waits for it, so its tries are counted here and not in the log."""

    tries: Progress
    repairable = False

    @property
    def progress(self) -> Progress:
        return self.tries


async def complete_aside(
    log: ClaimedLog[AgentState],
    policy: Policy,
    models: Sequence[Model],
    model: Model,
    request: ModelRequest,
    outgoing: Outgoing,
) -> pb.ModelResponse:
    """Its cost is committed whatever its caller does with the reply. Raises ModelError or ModelDown."""
    call, parks = _SideCall(log, policy, models, model, request, _Unwatched(), outgoing), can_be_put_off.get()
    # A hook that is called again after a wait goes on counting from the tries that the log has.
    call.tries = copy(log.state.turn.model_call) if parks else Progress()

    async def charge(usage: pb.Usage) -> None:
        spent = pb.Spent(model=call.model.name, usage=usage, purpose=request.purpose)
        await log.commit_aside([events.core(spent=spent)])

    unpriced = await _check_budgets(log, model)
    while True:
        if unpriced and call.model is models[0]:
            raise unpriced
        call.request = await outgoing.prepare(request, call.model)
        try:
            if unpriced:
                raise Failed(unpriced)
            response = await effects.try_once(call)
        except Failed as failure:
            if usage := reported_usage(failure):
                await charge(usage)
            retry = effects.next_try(call, failure)
            if retry and parks and retry.delay and (retry.delay > log.hold_s or retry.attempt >= _MOST_TRIES):
                raise ModelDown(retry) from None
            if retry is None or (
                not parks and (retry.attempt >= _MOST_TRIES or retry.delay > _LONGEST_WAIT_S)
            ):
                raise call.error_of(failure) from failure.error
            call.tries.note_failure(retry)
            await asyncio.sleep(retry.delay)
            if retry.next_model:
                call.model, call.awaits_users_code = model_named(models, retry.next_model), True
            unpriced = await _check_budgets(log, call.model)
        else:
            await charge(response.usage)
            return response


async def _check_budgets(log: ClaimedLog[AgentState], model: Model) -> ModelError | None:
    """Ask the store before each try. Raise if the task is being cancelled or a budget is spent.

    Return the error if a budget is in dollars and the model has no price.
    """
    await model.load_listing()
    result = await log.commit_aside(
        side_call=pb.ModelCalled(model=model.name, has_list_price=model.has_list_price)
    )
    if result.withheld == pb.WITHHELD_CANCEL:
        raise ModelError("the task is being cancelled")
    check_budget(result)
    return ModelError(result.detail) if result.withheld == pb.WITHHELD_NO_PRICE else None
