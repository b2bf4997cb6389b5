"""Getting a credential, telling one that has expired from a wrong one, and keeping both out of the log."""

import asyncio
import base64
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec

from noeta_server.sdk.model import ModelError
from noeta_server.threads import in_thread

T = TypeVar("T")
KeyFunction = Callable[[], str | Awaitable[str]]

_TIMEOUT_S = 60.0
_CLOCK_SKEW_S = 60
# The libraries report a metadata service that is briefly down exactly as they do a machine with no identity.
_NOT_FOUND = re.compile(
    r"Could not resolve AWS credentials|default credentials were not found", re.IGNORECASE
)
# How the clouds' libraries say that a credential is wrong, which waiting does not cure.
_WRONG = re.compile(
    r"PartialCredentialsError|ProfileNotFound|InvalidClientTokenId"
    r"|SignatureDoesNotMatch|AccessDenied|DefaultCredentialsError|MalformedError|PERMISSION_DENIED"
    r"|invalid_grant|invalid_client|unauthorized_client|AADSTS(7000215|700016|90002)\b"
)
# Azure answers every bad token with a list of possible causes that ends "or have expired".
_EXPIRED = re.compile(r"(?<!or have )expired|reauth", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


async def fetched(work: Awaitable[T]) -> T:
    """Await something that gets a credential. A failure becomes a ModelError that is safe to log."""
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            return await work
    except ModelError:
        raise
    except Exception as error:
        raise credential_error(error) from None


async def call_key_function(function: KeyFunction) -> str:
    async def call() -> object:
        # A plain function may block, and may itself return something to await.
        key = function() if inspect.iscoroutinefunction(function) else await in_thread(function)
        return await key if inspect.isawaitable(key) else key

    key = await fetched(call())
    if not isinstance(key, str):
        raise ModelError(f"the key's function must return a str, not {type(key).__name__}")
    if not key.strip():
        raise ModelError("the key's function returned an empty key", "transient")
    return checked_key(key.strip(), "from its function")


def checked_key(key: str, source: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"the API key ({source}) has characters that no key has")
    return key


def credential_error(error: BaseException) -> ModelError:
    """The error's own text is left out, since it can quote a secret or a token service's whole answer."""
    kind = type(error).__name__
    text = f"{kind} {error}"
    if _EXPIRED.search(text):
        return ModelError(f"the credentials have expired and were not renewed ({kind})", "transient")
    if missing := _NOT_FOUND.search(text):
        return ModelError(f"no credentials were found ({missing[0]})", "transient")
    if wrong := _WRONG.search(text):
        return ModelError(f"the credentials are missing or wrong ({wrong[0]})")
    return ModelError(f"could not get credentials ({kind})", "transient")


def has_expired(response: Any, key: str) -> bool:
    """Whether a request was refused because its credential had run out."""
    if response.status_code not in (401, 403):
        return False
    if _EXPIRED.search(response.text):
        return True
    try:
        # A token in JWT form states when it expires.
        claims = key.split(".")[1]
        expires = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="))["exp"]
        return bool(expires < time.time() + _CLOCK_SKEW_S)
    except (LookupError, ValueError, TypeError):
        return False


def hide_secrets(error: ModelError, headers: Mapping[str, object], secrets: list[str]) -> None:
    """Some servers quote the headers that they refuse. AWS quotes the session token with a bad signature."""
    values = secrets + [str(value) for name, value in headers.items() if _SECRET_HEADER.search(name)]
    text = str(error)
    for secret in sorted({*values, *(value.rpartition(" ")[2] for value in values)}, key=len, reverse=True):
        # A placeholder such as "x", which local servers are given, is no secret and occurs in plain words.
        if len(secret) >= 8:
            text = text.replace(secret, "[key]")
    error.args = (text,)
