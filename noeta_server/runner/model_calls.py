"""The runner's side of limits on models: asking for room before a call, and reporting what the call used.

The store withholds any ModelCalled of a limited model that comes with no estimate. So a runner needs to know
nothing of limits until it meets one, and no program can call a model around them.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_server.runner import effects

_T = TypeVar("_T")
# After this long the runner tries a call with no estimate again, in case the limit has been deleted.
_REMEMBERED_S = 60.0
_FIRST_POLL_S, _LONGEST_POLL_S = 0.05, 1.0
_MOST_TOKENS = 2**32 - 1


class LimitReached(Exception):
    """The task is in line for a model. Whoever catches this calls `log.wait_for_limit(model)`."""

    def __init__(self, model: str, limit: str) -> None:
        super().__init__(f"the call waits for {limit}")
        self.model = model


class ModelEffect(effects.Effect[_T]):
    """An effect whose intent is a ModelCalled. Begin it with `start` or `admit`, not with `effects.start`."""

    # The number under which the store may have reserved room for the present try, or 0.
    reservation = 0

    @property
    @abstractmethod
    def limit_name(self) -> str:
        """The name by which limits know its model."""

    @abstractmethod
    def size(self) -> tuple[int, int]:
        """An estimate of the request's input tokens, and its cap on output tokens or else 0."""

    @abstractmethod
    def ask(self) -> Awaitable[_T]:
        """Call the model. If the provider asks for a pause, pass that on with `pause_model`."""

    @abstractmethod
    def usage_of(self, outcome: _T | BaseException) -> pb.Usage | None:
        """What a try used, or None if that is not known."""

    def work(self) -> Awaitable[_T]:
        return self._ask_and_settle() if self.reservation else self.ask()

    async def _ask_and_settle(self) -> _T:
        number, self.reservation = self.reservation, 0
        warm = self.log.link.warm_models
        cold = self.limit_name not in warm
        try:
            reply = await self.ask()
        except BaseException as error:
            self.log.limit_report().ended.add(number=number, usage=self.usage_of(error), cold=cold)
            raise
        warm.add(self.limit_name)
        self.log.limit_report().ended.add(number=number, usage=self.usage_of(reply), cold=cold, replied=True)
        return reply

    def pause_model(self, seconds: float) -> None:
        """Have the next commit hold back every runner's calls of this model."""
        self.log.limit_report().pauses.add(model=self.limit_name, seconds=seconds)


async def start(
    call: ModelEffect[_T], *, may_leave: bool, has_fallback: bool = False, again: bool = False
) -> pb.AppendResult:
    """As `effects.start`, once the model's limits have room. The other arguments are those of `admit`.

    `again` repeats a try under the intent that the log already has.
    """
    log, limited = call.log, call.log.link.limited_models
    if limited and limited.get(call.limit_name, math.inf) < time.monotonic():
        del limited[call.limit_name]
    if not (again or (limited and call.limit_name in limited)):
        if (result := await effects.start(log, (call,))).withheld != pb.WITHHELD_NO_ESTIMATE:
            return result
        limited[call.limit_name] = time.monotonic() + _REMEMBERED_S
    commit = partial(effects.start, log, () if again else (call,))
    return await admit(call, commit, may_leave=may_leave, has_fallback=has_fallback, may_drain=True)


async def admit(
    call: ModelEffect[_T],
    commit: Callable[[pb.PlannedCall], Awaitable[pb.AppendResult]],
    *,
    may_leave: bool,
    has_fallback: bool = False,
    may_drain: bool = False,
) -> pb.AppendResult:
    """Commit with an estimate of the call. It may run only if the result does not say `withheld`.

    If there is no room and the task `may_leave` its runner, this raises LimitReached. Otherwise it waits on
    the claim, until there is room, a cancel comes, or, with `may_drain`, the runner drains.
    """
    log, pause_s = call.log, _FIRST_POLL_S
    estimate, most_output = (min(tokens, _MOST_TOKENS) for tokens in call.size())
    planned = pb.PlannedCall(
        number=next(log.call_numbers),
        model=call.limit_name,
        input_tokens=estimate,
        most_output_tokens=most_output,
        has_fallback=has_fallback,
    )

    def must_stop() -> bool:
        return log.cancel_unread or (may_drain and log.draining)

    while (result := await commit(planned)).withheld == pb.WITHHELD_LIMIT:
        if may_leave:
            raise LimitReached(planned.model, result.detail)
        await log.wait_until(must_stop, pause_s)
        if must_stop():
            break
        pause_s = min(2 * pause_s, _LONGEST_POLL_S)
    call.reservation = 0 if result.withheld else planned.number
    return result
