"""Keeping a proxy's automatic retries from making a write twice.

By default, Istio before 1.24 sends any request again after a 503, even a POST whose first try was committed.
"""

from starlette.requests import Request
from starlette.responses import Response

from noeta_client.errors import Unavailable
from noeta_server.web.calls import Call
from noeta_server.web.failures import error_response
from noeta_server.web.routes import Route
from noeta_server.web.tasks import IDEMPOTENCY_KEY


def is_safe_to_repeat(route: Route, call: Call) -> bool:
    if IDEMPOTENCY_KEY in route.headers:
        return bool(call.headers[IDEMPOTENCY_KEY] or getattr(call.body, "dedupe_key", ""))
    return route.method != "POST"


def refuse_a_proxys_retry(request: Request) -> None:
    # Envoy numbers its tries. Its request id cannot serve as a key, since programs pass that id on to every
    # request that they make for one caller.
    if request.headers.get("x-envoy-attempt-count", "1") != "1":
        raise Unavailable("A proxy sent this request again, and it was not run again")


def unknown_outcome(error: Unavailable, route: Route) -> Response:
    """Answer with 500 and no Retry-After, since proxies and HTTP libraries take a 503 as leave to resend."""
    advice = "The write may have been made, so check before you resend it"
    if IDEMPOTENCY_KEY in route.headers:
        advice += f"; an {IDEMPOTENCY_KEY} header makes resending safe"
    return error_response(Unavailable(f"{str(error).rstrip('.')}. {advice}"), 500)
