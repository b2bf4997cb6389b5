"""What the runner needs from a model."""

from abc import ABC, abstractmethod
from typing import Literal, Protocol

from noeta_client import v1 as pb
from noeta_server.kernel.agent.request import ModelRequest

Fault = Literal["transient", "fatal", "overflow", "thinking"]


class ModelError(Exception):
    """One try failed. `fault` tells the runner to retry, give up, compact, or drop stale thinking.

    `refused` says that something in the conversation may be the cause, so the runner looks for a repair.
    A transient error that is `rate_limited`, as a 429 is, pauses the model on every runner.
    """

    fault: Fault = "fatal"
    retry_after: float | None = None
    refused = False
    rate_limited = False
    # The tokens that the provider reported for the failed try. They count against budgets.
    usage: pb.Usage | None = None

    def __init__(
        self,
        message: str,
        fault: Fault = "fatal",
        *,
        retry_after: float | None = None,
        refused: bool = False,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message)
        self.fault, self.refused, self.rate_limited = fault, refused, rate_limited
        # It is often passed on straight from a header, as text.
        self.retry_after = None if retry_after is None else float(retry_after)


class ReplyStream(Protocol):
    """Receives a reply's text as it is written."""

    def write(self, text: str, *, thinking: bool = False) -> None: ...


class Model(ABC):
    """Subclass this to use a model that has no built-in adapter."""

    # Recorded in ModelCalled, such as "anthropic:claude-sonnet-5-6".
    name: str
    # In tokens. Without one, the conversation is compacted only on request or on overflow.
    context_window: int | None = None
    # The built-in models clear this, which saves the runner an asyncio task for each call.
    awaits_users_code = True

    @property
    def has_list_price(self) -> bool:
        """Whether replies record their cost, so that a budget in dollars needs no price file."""
        return False

    async def load_listing(self) -> None:  # noqa: B027
        """Do any slow work that reading `context_window` and `has_list_price` needs."""

    @abstractmethod
    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        """Make one try, and raise ModelError if it fails. The runner retries and cancels.

        Leave a call's id and arguments as they came, even if empty or cut off: the runner repairs them.
        """
