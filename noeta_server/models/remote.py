"""What the adapters share: the key, the SDK's client, and one streamed request."""

import asyncio
import importlib
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypedDict, Unpack

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import to_exact_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.decoding import Decoder
from noeta_server.models.encoding import Json
from noeta_server.models.event_stream import ServerSentEvents
from noeta_server.models.faults import for_the_log, provider_error
from noeta_server.models.listings import Listing, find_listing, load_listings
from noeta_server.models.schemas.arguments import restore_keys, with_wire_keys
from noeta_server.sdk.model import Model, ModelError, ReplyStream

_STALL_TIMEOUT_S = 300.0
_CONNECT_TIMEOUT_S = 5.0
_DRAIN_TIMEOUT_S = 1.0


class Options(TypedDict, total=False):
    """What every adapter takes."""

    max_tokens: int
    context_window: int | None
    base_url: str
    api_key: str
    # Seconds with no content, after which a try has failed.
    stall_timeout: float
    # Top-level fields added to every request, such as {"temperature": 0}.
    extra_body: Mapping[str, object]


class Sdk(NamedTuple):
    module: str
    client: str
    key_variables: tuple[str, ...]
    url_variable: str
    default_url: str


ANTHROPIC = Sdk(
    "anthropic",
    "AsyncAnthropic",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "ANTHROPIC_BASE_URL",
    "https://api.anthropic.com",
)
OPENAI = Sdk("openai", "AsyncOpenAI", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1")


class RemoteModel(Model):
    """A model behind a vendor's SDK. A subclass encodes the request and decodes the stream."""

    provider: ClassVar[str]
    sdk: ClassVar[Sdk]
    path: ClassVar[str]
    custom_url_needs_key: ClassVar[bool] = True

    def __init__(self, id: str, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}")
        for name, value in options.items():
            counts = name in ("max_tokens", "context_window") and value is not None
            if counts and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{name} must be a positive number of tokens, not {value!r}")
        self._stall_s = options.get("stall_timeout", _STALL_TIMEOUT_S)
        if not (isinstance(self._stall_s, int | float) and 0 < self._stall_s < 1e9):
            raise ValueError(f"stall_timeout must be a positive number of seconds, not {self._stall_s!r}")
        # A NaN in it would go out as null.
        to_exact_json({"extra_body": dict(options.get("extra_body", {}))})
        self.id, self.name = id, f"{self.provider}:{id}"
        if "context_window" in options:
            self.context_window = options["context_window"]
        self.max_tokens = options.get("max_tokens")
        self.awaits_users_code = type(self).complete is not RemoteModel.complete
        self._options = options
        self._opened: tuple[object, asyncio.Future[tuple[Any, Any]]] | None = None

    @abstractmethod
    def default_window(self) -> int:
        """The window of a model that is not listed."""

    @cached_property
    def context_window(self) -> int | None:  # type: ignore[override]
        listing = self._listing(self.id)
        return (listing and listing.window) or self.default_window()

    @property
    def has_list_price(self) -> bool:
        listing = self._listing(self.id)
        return listing is not None and listing.has_price

    async def load_listing(self) -> None:
        await load_listings()

    def _listing(self, id: str) -> Listing | None:
        url = (self._options.get("base_url") or os.environ.get(self.sdk.url_variable, "")).strip()
        return find_listing(self.provider, id, url or self.sdk.default_url)

    def _add_cost(self, response: pb.ModelResponse) -> None:
        # An Azure deployment may have any name, so the model that its reply names comes first.
        ids = (response.model, self.id) if self.provider == "azure" else (self.id, response.model)
        if listing := next((each for each in map(self._listing, ids) if each and each.has_price), None):
            listing.add_cost(response)

    @abstractmethod
    def encode(self, request: ModelRequest) -> Json: ...

    @abstractmethod
    def decoder(self, request: ModelRequest, stream: ReplyStream) -> Decoder: ...

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        await self.load_listing()
        response = await self.exchange(with_wire_keys(request), stream)
        restore_keys(response, request)
        response.model = response.model or self.id
        self._add_cost(response)
        return response

    async def exchange(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        """One request and its reply. An adapter that may need several requests for a try overrides this."""
        return await self.send(self.encode(request), self.decoder(request, stream))

    async def send(self, encoded: Json, decoder: Decoder) -> pb.ModelResponse:
        key = self._key()
        body = msgspec.json.encode({**encoded, **self._options.get("extra_body", {})})
        try:
            await self._read_stream(body, key, decoder)
            return decoder.reply()
        except ModelError as error:
            raise for_the_log(error, self.name, key) from None

    async def _read_stream(self, body: bytes, key: str, decoder: Decoder) -> None:
        module, client = await self._client(key)
        loop, limit = asyncio.get_running_loop(), self._stall_s
        # Moving the deadline for every event would be costly, so it is set a little late and moved seldom.
        slack, moved_at = limit / 100, loop.time()
        try:
            async with (
                asyncio.timeout(limit + slack) as deadline,
                self._response(module, client, body, key) as response,
                aclosing(response.aiter_bytes()) as chunks,
            ):
                events = ServerSentEvents(response.headers.get("content-type", ""))
                async for chunk in chunks:
                    for event in events.feed(chunk):
                        if decoder.take(event) and loop.time() > moved_at + slack and not deadline.expired():
                            moved_at = loop.time()
                            deadline.reschedule(moved_at + limit + slack)
                    if events.done:
                        await _drain(chunks)
                        break
                else:
                    for event in events.close():
                        decoder.take(event)
        except TimeoutError:
            raise ModelError(f"the stream sent no content for {limit:g} s", "transient") from None
        if events.done:
            decoder.done()

    def _key(self) -> str:
        given = (self._options.get("api_key", ""), *(os.environ.get(v, "") for v in self.sdk.key_variables))
        return next(filter(None, map(str.strip, given)), "")

    def _checked_url(self, key: str) -> str:
        sdk = self.sdk
        url = (self._options.get("base_url") or os.environ.get(sdk.url_variable, "")).strip()
        if url and not url.lower().startswith(("http://", "https://")):
            raise ModelError(f"the base URL ({sdk.url_variable}) must start with http:// or https://")
        if not key and (self.custom_url_needs_key or not url):
            raise ModelError(f"no API key: set {sdk.key_variables[0]} where the runner runs")
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"the API key ({sdk.key_variables[0]}) has characters that no key has")
        return url or sdk.default_url

    async def _client(self, key: str) -> tuple[Any, Any]:
        """The SDK's module and client. Connections belong to one event loop, so a new loop gets its own."""
        url, loop = self._checked_url(key), asyncio.get_running_loop()
        if self._opened is None or self._opened[0] != (loop, key, url):
            self._opened = (loop, key, url), loop.run_in_executor(None, _open, self.sdk, key, url)
        # Shielded because every task that uses this model waits for the same client.
        return await asyncio.shield(self._opened[1])

    @asynccontextmanager
    async def _response(self, module: Any, client: Any, body: bytes, key: str) -> AsyncIterator[Any]:
        import httpx2

        options = {} if key else {"headers": {"Authorization": module.omit}}
        try:
            # `post` takes ready bytes and gives the raw response. The typed methods would walk the whole
            # conversation on every call, and build a model for every event.
            response = await client.post(
                self.path, cast_to=httpx2.Response, content=body, options=options, stream=True
            )
            async with aclosing(response):
                yield response
        except ModelError:
            raise
        except module.APIStatusError as error:
            raise provider_error(error.body, error.status_code, error.response.headers) from None
        except Exception as error:
            cause = error.__cause__ or error
            detail = f"{type(cause).__name__}: {cause}".rstrip(": ")
            raise ModelError(f"no reply from {client.base_url.host} ({detail})", "transient") from None


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """A connection is used again only if its body was read to the end. The reply is whole either way."""
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_TIMEOUT_S):
            async for _ in chunks:
                pass


def _open(sdk: Sdk, key: str, url: str) -> tuple[Any, Any]:
    """Slow, so it runs in a thread: the import is large, and the client reads the certificate store."""
    module = importlib.import_module(sdk.module)
    # The SDK's own limit on reads would cut a longer stall_timeout short.
    timeout = module.Timeout(None, connect=_CONNECT_TIMEOUT_S)
    # The client insists on a key. Without one, each request leaves the header out.
    client = getattr(module, sdk.client)(
        api_key=key or "unused", base_url=url, max_retries=0, timeout=timeout
    )
    return module, client
