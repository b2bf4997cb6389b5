"""What every adapter's model call shares: its price, and what its errors mean."""

from abc import abstractmethod
from urllib.parse import urlsplit

from noeta_client import v1 as pb
from noeta_client.connection import is_loopback
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.task.errors import causes, describe
from noeta_server.models.faults import for_the_log, provider_error
from noeta_server.models.listings import Listing, find_listing, load_listings
from noeta_server.sdk.framework import FrameworkModel
from noeta_server.sdk.model import ModelError, ReplyStream

# The SDKs and HTTP libraries share no base class for a lost connection, and none need be installed.
_NO_REPLY = {
    "APIConnectionError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "NetworkError",
    "RemoteProtocolError",
    "TimeoutError",
    "TimeoutException",
}


class AdaptedModel(FrameworkModel):
    """One request to the model `id`, which `provider` sells, at `url` if that is known."""

    def __init__(self, provider: str, id: str, url: str = "") -> None:
        self.name = f"{provider}:{id}" if provider else id
        self._provider, self._id, self._url = provider, id, url

    @abstractmethod
    async def ask(self, stream: ReplyStream) -> tuple[pb.ModelResponse, str]:
        """Make the request. Return the reply as the log shows it, and in the framework's own form."""

    async def load_listing(self) -> None:
        await load_listings()

    @property
    def has_list_price(self) -> bool:
        return (listing := self._listing()) is not None and listing.has_price

    @property
    def is_remote(self) -> bool:
        return not is_loopback(f"{urlsplit(self._url).hostname}:0") if self._url else self.has_list_price

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        try:
            response, self.data = await self.ask(stream)
        except Exception as error:
            raise for_the_log(fault_of(error), self.name) from error
        response.model = response.model or self._id
        if listing := self._listing():
            listing.add_cost(response)
        return response

    def _listing(self) -> Listing | None:
        return find_listing(self._provider, self._id, self._url)


def usage_from(all_input: int, cache_read: int, cache_write: int, output: int, reasoning: int) -> pb.Usage:
    """The frameworks count cached tokens as part of the input, and Noeta counts them apart."""
    uncached = max(all_input - cache_read - cache_write, 0)
    return pb.Usage(
        uncached=uncached, cache_read=cache_read, cache_write=cache_write, output=output, reasoning=reasoning
    )


def fault_of(error: BaseException) -> ModelError:
    """Frameworks wrap their SDKs' errors, so the whole chain is searched for one that says what happened."""
    chain = list(causes(error))
    for each in chain:
        if isinstance(each, ModelError):
            return each
    # The innermost has the response's headers.
    for each in reversed(chain):
        response = getattr(each, "response", None)
        status = getattr(each, "status_code", None) or getattr(response, "status_code", None)
        if isinstance(status, int) and status >= 400:
            headers = getattr(response, "headers", None) or getattr(each, "headers", None)
            return provider_error(getattr(each, "body", None) or str(each), status, headers)
    for each in chain:
        kinds = {base.__name__ for base in type(each).__mro__}
        if kinds & _NO_REPLY:
            return ModelError(f"no reply ({describe(each)})", "transient")
        if "APIError" in kinds and (body := getattr(each, "body", None)):
            return provider_error(body)
    return ModelError(describe(error))
