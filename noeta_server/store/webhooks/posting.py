"""Posting signed messages to one receiver."""

import asyncio
import base64
import hmac
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import httpx2

from noeta_client.contract.text import clean, clip
from noeta_server.store.webhooks.addresses import check_address
from noeta_server.store.webhooks.queue import TIMEOUT_S, Delivery, Failure, Taken

_ERROR_CHARS = 300
# A host's other addresses must get their turn before the whole try times out.
_CONNECT_S = 5.0


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def post_all(taken: Taken, resolver: ThreadPoolExecutor) -> list[Failure | None]:
    """Try each message once, all together. None stands for a success."""
    loop = asyncio.get_running_loop()
    tls = await loop.run_in_executor(resolver, _tls)
    deadline = loop.time() + TIMEOUT_S
    try:
        async with asyncio.timeout_at(deadline):
            url = httpx2.URL(taken.webhook.url)
            look_up = partial(socket.getaddrinfo, url.raw_host, None, type=socket.SOCK_STREAM)
            addresses = [str(found[4][0]) for found in await loop.run_in_executor(resolver, look_up)]
        for address in addresses:
            check_address(address, private=taken.webhook.private_addresses)
    except Exception as error:
        return [_failure(error)] * len(taken.deliveries)

    async def attempt(delivery: Delivery) -> Failure | None:
        try:
            async with asyncio.timeout_at(deadline):
                return await _post(transport, url, addresses, delivery, taken.secret)
        except Exception as error:
            return _failure(error)

    # A bare transport follows no redirect, uses no proxy and logs no URL.
    async with httpx2.AsyncHTTPTransport(verify=tls) as transport:
        return await asyncio.gather(*map(attempt, taken.deliveries))


async def _post(
    transport: httpx2.AsyncHTTPTransport,
    url: httpx2.URL,
    addresses: list[str],
    delivery: Delivery,
    secret: bytes,
) -> Failure | None:
    # The connection goes to an address that was checked, since a second look-up could give another.
    request = httpx2.Request(
        "POST",
        url.copy_with(host=addresses[0]),
        headers={"host": url.netloc.decode(), **_headers(delivery, secret)},
        content=delivery.body,
        extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": _CONNECT_S}},
    )
    try:
        response = await transport.handle_async_request(request)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
        return await _post(transport, url, addresses[1:], delivery, secret)
    # The body is never read, so a receiver cannot fill the store's memory.
    await response.aclose()
    if response.is_success:
        return None
    wait = response.headers.get("retry-after", "")
    return Failure(f"HTTP {response.status_code}", float(wait) if wait.isdecimal() else 0.0)


def _headers(delivery: Delivery, secret: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signature = hmac.digest(secret, f"{delivery.message_id}.{timestamp}.".encode() + delivery.body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": "noeta",
        "webhook-id": delivery.message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _failure(error: Exception) -> Failure:
    if isinstance(error, TimeoutError):
        return Failure(f"no answer within {TIMEOUT_S:g} s")
    return Failure(clip(clean(str(error) or type(error).__name__), _ERROR_CHARS))
