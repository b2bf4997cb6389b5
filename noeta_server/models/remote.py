"""What the adapters share: their options, and one streamed request."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Any, ClassVar, Literal, TypedDict, Unpack

from noeta_client import v1 as pb
from noeta_client.contract.text import to_exact_json
from noeta_client.contract.usage import tokens_in
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.decoding import Decoder
from noeta_server.models.encoding import Json
from noeta_server.models.faults import for_the_log
from noeta_server.models.listings import Listing, find_listing, load_listings
from noeta_server.models.pacing import body_chunks
from noeta_server.models.routes import Sdk, choose_route
from noeta_server.models.routes.credentials import KeyFunction
from noeta_server.models.schemas.arguments import restore_keys, with_wire_keys
from noeta_server.sdk.model import Model, ModelError, ReplyStream

_STALL_TIMEOUT_S = 300.0
_DRAIN_TIMEOUT_S = 1.0


class Options(TypedDict, total=False):
    """What every adapter takes."""

    max_tokens: int
    context_window: int | None
    base_url: str
    # A function, plain or async, is called for every try.
    api_key: str | KeyFunction
    # Reach the model through a cloud, set up by that cloud's usual variables.
    cloud: Literal["bedrock", "vertex", "azure"] | None
    # An async client of the vendor's SDK, in place of the three options above.
    client: Any
    extra_headers: Mapping[str, str]
    # Seconds with no content, after which a try has failed.
    stall_timeout: float
    # Top-level fields added to every request, such as {"temperature": 0}.
    extra_body: Mapping[str, object]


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
        client, api_key = options.get("client"), options.get("api_key") or ""
        self.route = choose_route(self.sdk, options.get("cloud"), client)(
            self.sdk,
            client=client,
            base_url=options.get("base_url") or "",
            api_key=api_key,
            headers=options.get("extra_headers") or {},
            custom_url_needs_key=self.custom_url_needs_key,
        )
        self.id, self.name = id, f"{self.route.cloud or self.provider}:{id}"
        if "context_window" in options:
            self.context_window = options["context_window"]
        self.max_tokens = options.get("max_tokens")
        self.awaits_users_code = (
            type(self).complete is not RemoteModel.complete or client is not None or callable(api_key)
        )
        self._options = options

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
        return find_listing(self.route.cloud or self.provider, id, self.route.address())

    def _add_cost(self, response: pb.ModelResponse) -> None:
        # An Azure deployment may have any name, so the model that its reply names comes first.
        ids = (response.model, self.id) if self.route.cloud == "azure" else (self.id, response.model)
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
        body = {**encoded, **self._options.get("extra_body", {})}
        try:
            await self._read_stream(body, decoder)
            return decoder.reply()
        except ModelError as error:
            raise self.charged(for_the_log(error, self.name), decoder.response) from None

    def charged(self, error: ModelError, response: pb.ModelResponse) -> ModelError:
        """The error, with the tokens and the cost of the reply that it spoilt."""
        if tokens_in(response.usage):
            self._add_cost(response)
            error.usage = response.usage
        return error

    async def _read_stream(self, body: Json, decoder: Decoder) -> None:
        call = await self.route.prepare(self.path, body)
        loop, limit = asyncio.get_running_loop(), self._stall_s
        # Moving the deadline for every event would be costly, so it is set a little late and moved seldom.
        slack, moved_at = limit / 100, loop.time()
        try:
            async with (
                asyncio.timeout(limit + slack) as deadline,
                self.route.send(call) as response,
                aclosing(
                    body_chunks(response, may_be_rewritten=self.route.users_client is not None)
                ) as chunks,
            ):
                events = self.route.events(response.headers.get("content-type", ""))
                async for chunk in chunks:
                    brought = decoder.take(events.feed(chunk))
                    if brought and loop.time() > moved_at + slack and not deadline.expired():
                        moved_at = loop.time()
                        deadline.reschedule(moved_at + limit + slack)
                    if events.done:
                        await _drain(chunks)
                        break
                else:
                    decoder.take(events.close())
        except TimeoutError:
            raise ModelError(f"the stream sent no content for {limit:g} s", "transient") from None
        if events.done:
            decoder.done()


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """A connection is used again only if its body was read to the end. The reply is whole either way."""
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_TIMEOUT_S):
            async for _ in chunks:
                pass
