"""Sending one request through a vendor's SDK. The clouds' routes change some of the steps."""

import errno
import functools
import importlib
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import msgspec

from noeta_server.models.encoding import Json
from noeta_server.models.event_stream import Events, ServerSentEvents
from noeta_server.models.faults import provider_error
from noeta_server.models.routes import credentials
from noeta_server.models.routes.connections import Shared, http_client
from noeta_server.sdk.headers import checked_headers
from noeta_server.sdk.model import ModelError
from noeta_server.threads import in_thread

_CONNECT_TIMEOUT_S = 10.0
# The options of the SDKs' clients that take a function, and the fields in which the clients keep them.
_KEY_FUNCTIONS = {"azure_ad_token_provider": "_azure_ad_token_provider", "api_key": "_api_key_provider"}
_TRANSPORTS = ("httpx2", "httpcore2", "aiohttp")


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


@dataclass
class Call:
    """A request that is about to be sent."""

    client: Any
    path: str
    body: Json
    # The names are in lower case.
    headers: dict[str, Any]
    # The key or token, if it is known here. It is empty for a request that is signed, or needs none.
    key: str


class Route:
    """The vendor's own API, or a server that speaks it."""

    # The prefix of the names of a cloud's models.
    cloud: ClassVar[str | None] = None
    # A cloud has its own variables, so that a vendor's key is never sent to it.
    cloud_sdk: ClassVar[Sdk | None] = None

    def __init__(
        self,
        sdk: Sdk,
        *,
        client: Any,
        base_url: str,
        api_key: str | credentials.KeyFunction,
        headers: Mapping[str, str],
        custom_url_needs_key: bool,
    ) -> None:
        if client is not None and (base_url or api_key):
            raise ValueError("a client has its own address and credentials: leave out base_url and api_key")
        if not (isinstance(api_key, str) or callable(api_key)):
            raise TypeError(f"api_key must be a str or a function, not {type(api_key).__name__}")
        self.sdk, self.users_client = self.cloud_sdk or sdk, client
        self._base_url, self._api_key = base_url, api_key
        self._headers = checked_headers(headers, "extra_headers")
        self._custom_url_needs_key = custom_url_needs_key
        self._client: Shared[Any] = Shared(keep=True)

    @staticmethod
    def fits(client: Any) -> bool:
        """Whether a user's client takes this route."""
        return True

    def address(self) -> str:
        """Where requests go, unchecked. It is empty if a cloud's client works that out for itself."""
        if self.users_client is not None:
            return str(self.users_client.base_url)
        return self._chosen_url() or self.sdk.default_url

    def _chosen_url(self) -> str:
        return (self._base_url or os.environ.get(self.sdk.url_variable, "")).strip()

    def url(self) -> str:
        """The address that the user chose, if any."""
        url = self._chosen_url()
        if url and not url.lower().startswith(("http://", "https://")):
            raise ModelError(f"the base URL ({self.sdk.url_variable}) must start with http:// or https://")
        return url

    async def key(self) -> str:
        if callable(self._api_key):
            return await credentials.call_key_function(self._api_key)
        variables = self.sdk.key_variables
        given = (self._api_key, *(os.environ.get(variable, "") for variable in variables))
        key = next(filter(None, map(str.strip, given)), "")
        return credentials.checked_key(key, variables[0] if variables else "api_key") or await self.no_key()

    async def no_key(self) -> str:
        """The key to use when none was given. An empty one means that the request needs none."""
        if self._custom_url_needs_key or not self.url():
            raise ModelError(f"no API key: set {self.sdk.key_variables[0]} where the runner runs")
        return ""

    def client_arguments(self, key: str) -> dict[str, Any]:
        # The client insists on a key. Without one, each request leaves the header out.
        return {"api_key": key or "unused", "base_url": self.url() or self.sdk.default_url}

    async def set_up(self, client: Any) -> None:
        """Called once for a new client, before any call uses it."""

    async def adapt(self, call: Call) -> None:
        """Make the request fit this route."""
        if not call.key and self.users_client is None:
            call.headers.setdefault("authorization", importlib.import_module(self.sdk.module).omit)

    def events(self, content_type: str) -> Events:
        return ServerSentEvents(content_type)

    def refusal(self, call: Call, body: object, response: Any) -> ModelError:
        error = provider_error(body, response.status_code, response.headers)
        if credentials.has_expired(response, call.key):
            error.fault = "transient"
        return error

    async def prepare(self, path: str, body: Json) -> Call:
        """Everything that comes before the request is sent: the credential, the client and the address."""
        key, url = ("", "") if self.users_client is not None else (await self.key(), self.url())
        client = await self._client.get(lambda: self._open(key), (url, bool(key)))
        if self.users_client is not None:
            client, key = await _with_current_key(client)
        elif key and key != getattr(client, "api_key", key):
            client = client.with_options(api_key=key)
        call = Call(client, path, body, dict(self._headers), key)
        await self.adapt(call)
        return call

    @asynccontextmanager
    async def send(self, call: Call) -> AsyncIterator[Any]:
        """Gives the streaming response. Whatever goes wrong while it is open becomes a ModelError."""
        import httpx2

        # The runner makes the retries, so that they are logged. It also decides when a stream has stalled.
        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S)
        options = {"headers": call.headers, "max_retries": 0, "timeout": timeout}
        content, response = msgspec.json.encode(call.body), None
        try:
            # `post` takes ready bytes and gives the raw response. The typed methods would walk the whole
            # conversation on every call, and build a model for every event.
            answer = await call.client.post(
                call.path, cast_to=httpx2.Response, content=content, options=options, stream=True
            )
            # A client that has middleware wraps the response in a stream.
            async with aclosing(response := getattr(answer, "response", answer)):
                yield response
        except Exception as error:
            failure = self._failure(call, error, sent=response is not None)
            request = getattr(error, "request", None) if response is None else response.request
            # OpenAI's SDK strips the credentials from the request that it keeps with an error.
            headers = {**call.client.default_headers, **getattr(request, "headers", {})}
            credentials.hide_secrets(failure, headers, [call.key, *self._headers.values()])
            raise failure from None

    def _failure(self, call: Call, error: Exception, *, sent: bool) -> ModelError:
        module = importlib.import_module(self.sdk.module)
        if isinstance(error, ModelError):
            return error
        if isinstance(error, module.APIStatusError):
            return self.refusal(call, error.body, error.response)
        cause = error.__cause__ or error if isinstance(error, module.APIConnectionError) else error
        library = type(cause).__module__.partition(".")[0]
        if not (sent or library in _TRANSPORTS or isinstance(cause, OSError)):
            # What an SDK does before it connects is to get credentials and sign with them.
            return credentials.credential_error(cause)
        if type(cause).__name__ == "LocalProtocolError":
            # Its text would quote the header.
            return ModelError("a key or header of the client has characters that HTTP does not allow")
        if library == "httpx2" and cause.__cause__:
            # The transport's own error says more, and aiohttp's lost connection is wrapped as a timeout.
            cause = cause.__cause__
        detail = f"{type(cause).__name__}: {cause}".rstrip(": ")
        return ModelError(f"no reply from {call.client.base_url.host} ({detail})", "transient")

    async def _open(self, key: str) -> Any:
        """The slow steps run in threads: the imports are large, and a client may read configuration files."""
        try:
            module = await in_thread(lambda: importlib.import_module(self.sdk.module))
            http = await http_client(module)
            client = await in_thread(lambda: self._new_client(module, http, key))
        except ModelError:
            raise
        except Exception as error:
            # The process may be out of files for a moment. A file that is missing stays so.
            passing = isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
            message = f"the client could not be set up ({type(error).__name__}: {error})"
            raise ModelError(message, "transient" if passing else "fatal") from None
        await self.set_up(client)
        return client

    def _new_client(self, module: Any, http: Any, key: str) -> Any:
        if self.users_client is not None:
            # The HTTP client that an SDK makes for itself allows 1,000 connections, so a copy of the client
            # gets ours. One that the user chose is kept. The SDKs have no public way to tell them apart.
            chosen = type(self.users_client._client).__name__ != "AsyncHttpxClientWrapper"
            return self.users_client if chosen else self.users_client.with_options(http_client=http)
        # The runner traces each call itself, so the SDK's span would count it twice.
        untraced = {"open_telemetry": False} if self.sdk.module == "anthropic" else {}
        return getattr(module, self.sdk.client)(http_client=http, **untraced, **self.client_arguments(key))


async def _with_current_key(client: Any) -> tuple[Any, str]:
    """A user's client for one call, and its key.

    If the client has a function for its key, that is called here. The SDK would call it on the event loop,
    and would let its errors through.
    """
    for option, field in _KEY_FUNCTIONS.items():
        if function := getattr(client, field, None):
            key = await credentials.call_key_function(function)
            return client.with_options(**{option: functools.partial(_given, key)}), key
    key = getattr(client, "_azure_ad_token", None) or getattr(client, "api_key", None) or ""
    return client, credentials.checked_key(key, "of the client")


async def _given(key: str) -> str:
    return key


def require(module: str, extra: str) -> Any:
    """Import a library that only one cloud needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ModelError(
            f"{module} is not installed: install noeta-grpc[{extra}] where the runner runs"
        ) from None


def is_a(client: Any, name: str) -> bool:
    """Like isinstance, without importing an SDK."""
    return any(base.__name__ == name for base in type(client).__mro__)


def messages_version() -> str:
    """The version of the Messages API that the SDK speaks. The clouds take it in the body."""
    from anthropic._constants import ANTHROPIC_API_VERSION

    return ANTHROPIC_API_VERSION
