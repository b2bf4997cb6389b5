"""A model call as an effect."""

from collections.abc import Awaitable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip
from noeta_client.contract.usage import tokens_in
from noeta_server.kernel.agent.replies import dropped_reply, refusal_text, reply_events
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.agent.tokens import estimate_missing_usage, fixed_tokens, tokens
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed, message_of
from noeta_server.kernel.task.events import Results
from noeta_server.models.remote import RemoteModel
from noeta_server.programs.agent.model.outgoing import Outgoing
from noeta_server.programs.agent.model.repair_search import RepairSearch
from noeta_server.runner.effects import next_try
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.model_calls import ModelEffect
from noeta_server.sdk.model import Model, ModelError, ReplyStream
from noeta_server.telemetry import metrics
from noeta_server.telemetry.logs import discreet_logger

if TYPE_CHECKING:
    from noeta_server.telemetry.genai import Spans

_log = discreet_logger(__name__)
# Each gives plugins a chance to shrink the conversation.
_MAX_OVERFLOWS = 2
# How long an outage is waited out by default. No longer Retry-After is obeyed.
OUTAGE_S = 24 * 3600.0
# For each claimed task, the shortest Retry-After in its present round of the models. A round has no waits,
# so it nearly always stays within one claim.
_shortest_waits: WeakKeyDictionary[ClaimedLog[AgentState], float] = WeakKeyDictionary()


class ModelCall(ModelEffect[pb.ModelResponse]):
    log: ClaimedLog[AgentState]
    # Whether a refusal can still be met with a repair.
    repairable = True

    def __init__(
        self,
        log: ClaimedLog[AgentState],
        policy: Policy,
        models: Sequence[Model],
        model: Model,
        request: ModelRequest,
        stream: ReplyStream,
        outgoing: Outgoing,
        request_hash: str = "",
    ) -> None:
        self.log, self.policy, self.models, self._outgoing = log, policy, models, outgoing
        self.awaits_users_code = model.awaits_users_code
        self.model, self.request, self._stream, self._request_hash = model, request, stream, request_hash

    @property
    def progress(self) -> Progress:
        return self.log.state.turn.model_call

    def intent(self) -> pb.Event:
        event = pb.Event()
        called = event.model_called
        if self.model.has_list_price:
            called.has_list_price = True
        called.model, called.request_hash = self.model.name, self._request_hash
        called.attempt = self.log.state.turn.model_call.starts + 1
        if reply_to := self.log.state.reply_to:
            called.reply_to = reply_to
        return event

    @property
    def limit_name(self) -> str:
        return _label(self.models, self.models.index(self.model))

    @property
    def has_fallback(self) -> bool:
        return self.model is not self.models[-1]

    def size(self) -> tuple[int, int]:
        request = self.request
        own_cap = self.model.max_tokens if isinstance(self.model, RemoteModel) else None
        return fixed_tokens(request) + tokens(request.messages), request.max_tokens or own_cap or 0

    def usage_of(self, outcome: pb.ModelResponse | BaseException) -> pb.Usage | None:
        if isinstance(outcome, ModelError):
            return outcome.usage or (pb.Usage() if _asks_for_a_pause(outcome) else None)
        return None if isinstance(outcome, BaseException) else outcome.usage

    async def ask(self) -> pb.ModelResponse:
        self.log.model_calls += 1
        try:
            response: object = await self.model.complete(self.request, self._stream)
        except ModelError as error:
            if _asks_for_a_pause(error):
                usual_s = self.policy.retry.first_delay if self.policy.retry else 0
                self.pause_model(max(0, usual_s if error.retry_after is None else error.retry_after))
            raise
        finally:
            self.log.model_calls -= 1
        if not isinstance(response, pb.ModelResponse):
            raise TypeError(f"a model must return a ModelResponse, not {type(response).__name__}")
        usage = response.usage
        if not (usage.output or tokens_in(usage)):
            # The model may return the same object again, so the estimate goes on a copy.
            response = copy(response)
            self.estimate_usage(response)
        if metrics.meters:
            metrics.meters.replied(self.model.name, response.usage)
        return response

    def estimate_usage(self, response: pb.ModelResponse) -> None:
        estimate_missing_usage(self.request, response)

    def traced(self, spans: "Spans", work: Awaitable[pb.ModelResponse]) -> Awaitable[pb.ModelResponse]:
        return spans.chat(self.model.name, self.log.task_id, work)

    @property
    def repair(self) -> pb.Repair | None:
        """The repair that this try puts to the test."""
        return self.log.state.turn.repairs.get(self.model.name)

    async def succeeded(self, value: pb.ModelResponse) -> Results:
        refused = value.stop_reason == pb.STOP_REASON_REFUSAL
        # One refusal is the model's answer to one request. A second in a row may come from a stored item.
        if refused and (self.repair or self.log.state.history.refused):
            error = ModelError(refusal_text(value), refused=True)
            if repair := await self._search().after_refusal(error, self.request):
                return Results([dropped_reply(value), self._repairing(error, repair)])
            if self.repair:
                # Recording this reply would make a repair last that did not help.
                return Results([dropped_reply(value), events.turn_failed("llm_error", str(error))])
        if self.repair and (smaller := self._search().after_acceptance()):
            # This reply was written without items that may be harmless, so it is not the one to keep.
            retry = self._retry("the request was accepted, but may have left out too much", repair=smaller)
            return Results([dropped_reply(value), retry])
        return Results(reply_events(self.log.state, value))

    async def failed(self, failure: Failed) -> Results:
        """Some refusals can be cured by changing the request. Any other fails the turn."""
        error = self.error_of(failure)
        if error.fault == "overflow" and self.log.state.turn.overflows < _MAX_OVERFLOWS:
            return Results([self._retry(str(error), overflow=True)])
        if _is_refusal(error):
            if repair := await self._search().after_refusal(error, self.request):
                return Results([self._repairing(error, repair)])
            self.repairable = False
            if retry := next_try(self, failure):
                return Results([events.core(retry=retry)])
        reason = "context_overflow" if error.fault == "overflow" else "llm_error"
        return Results([events.turn_failed(reason, str(error))])

    def costs_of(self, failure: Failed) -> list[pb.Event]:
        usage = reported_usage(failure)
        return [dropped_reply(pb.ModelResponse(model=self.model.name, usage=usage))] if usage else []

    def _repairing(self, error: ModelError, repair: pb.Repair) -> pb.Event:
        """A fallback may take the attachments that the repair would leave out, so it is tried first."""
        if self._has_untried_fallback() and self._search().loses_attachments(repair):
            return self._retry(str(error), next_model=_label(self.models, 1))
        return self._retry(str(error), repair=repair)

    def passed_over(self, why: str) -> pb.Event | None:
        """The record that moves on from a paused model to its fallback. None if no try is left for that."""
        retry = next_try(self, Failed(ModelError(why, "transient")))
        return events.core(retry=retry) if retry else None

    def barred(self, reason: str, why: str) -> pb.Event:
        """The result of a call that no wait would allow: it has no price, or is too large for a limit.

        A fallback is passed over, as it is for a wrong key, since the first model may yet serve the task.
        """
        if self.model is not self.models[0] and (retry := next_try(self, Failed(ModelError(why)))):
            return events.core(retry=retry)
        return events.turn_failed(reason, why)

    def _search(self) -> RepairSearch:
        return RepairSearch(self.log.state, self.model, self._outgoing)

    def _retry(self, error: str, **fields: Any) -> pb.Event:
        text = clip(clean(error), events.ERROR_CHARS)
        return events.core(retry=pb.Retry(attempt=self.progress.starts, error=text, **fields))

    def _has_untried_fallback(self) -> bool:
        return len(self.models) > 1 and self.model is self.models[0] and not self.progress.failures

    async def cut_short(self, cause: str) -> Results:
        return Results([events.turn_failed("llm_error", cause)])

    def is_passing(self, error: BaseException) -> bool:
        curable = isinstance(error, ModelError) and (
            error.fault == "overflow" or (self.repairable and _is_refusal(error))
        )
        if self.model is not self.models[0] and not curable:
            # A fallback's wrong key must not end a task that its own model will serve once that is back.
            return True
        return (
            isinstance(error, ModelError)
            and error.fault == "transient"
            and self.retry_after(error) <= OUTAGE_S
        )

    def retry_after(self, error: BaseException) -> float:
        """It binds only the model that sent it. So with several, the wait is for the first to be free."""
        passing = isinstance(error, ModelError) and error.fault == "transient"
        asked = (error.retry_after or 0) if isinstance(error, ModelError) else 0
        if len(self.models) == 1:
            return asked
        if self.model is not self.models[0]:
            earlier = _shortest_waits.get(self.log, 0)
            asked = min(asked, earlier) if passing else earlier
        _shortest_waits[self.log] = asked
        # A longer wait than the outage may last would end the task at once, while a model may yet come back.
        return asked if self.model is self.models[-1] and asked < OUTAGE_S else 0

    def amend(self, retry: pb.Retry) -> None:
        """The next model is tried at once. Only after the last comes a wait, and then the first again."""
        if len(self.models) > 1:
            place = (self.models.index(self.model) + 1) % len(self.models)
            retry.next_model = _label(self.models, place)
            if place:
                retry.until, retry.delay = retry.until - retry.delay, 0

    def describe(self, failure: Failed) -> str:
        return message_of(failure.error) if isinstance(failure.error, ModelError) else str(failure)

    def error_of(self, failure: Failed) -> ModelError:
        """Whatever the model's code raised, as a ModelError whose text is safe to use."""
        if isinstance(error := failure.error, ModelError):
            return ModelError(
                self.describe(failure), error.fault, retry_after=error.retry_after, refused=error.refused
            )
        _log.warning("the model of task %s raised", self.log.task_id, exc_info=error)
        return ModelError(self.describe(failure))


def model_named(models: Sequence[Model], name: str) -> Model:
    """The first model stands in for a fallback that a deploy has removed."""
    named = (model for place, model in enumerate(models) if _label(models, place) == name)
    return next(named, models[0]) if name else models[0]


def reported_usage(failure: Failed) -> pb.Usage | None:
    return failure.error.usage if isinstance(failure.error, ModelError) else None


def _asks_for_a_pause(error: ModelError) -> bool:
    return error.fault == "transient" and error.rate_limited


def _is_refusal(error: ModelError) -> bool:
    return error.refused or error.fault in ("thinking", "overflow")


def _label(models: Sequence[Model], place: int) -> str:
    """One model in two regions has one name, so the later ones get a number."""
    name = models[place].name
    earlier = sum(model.name == name for model in models[:place])
    return f"{name}#{earlier + 1}" if earlier else name
