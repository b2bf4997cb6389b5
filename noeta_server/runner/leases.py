"""Renewing leases from a thread, so that tool code that blocks the event loop cannot lose them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc

from noeta_client import v1 as pb
from noeta_client.connection import Target, sync_channel
from noeta_client.failures import backoff
from noeta_client.v1.claim_service_pb2_grpc import ClaimServiceStub

_log = logging.getLogger(__name__)


@contextmanager
def renewing(
    target: Target,
    lease_s: float,
    request: Callable[[], pb.RenewRequest],
    report: Callable[[pb.RenewResponse], None],
) -> Iterator[None]:
    """Both functions are called on the renewing thread."""
    stop = threading.Event()
    # A third of the lease, so that one lost renewal does not hand tasks to another runner.
    interval = lease_s / 3

    def renew_until_stopped() -> None:
        with sync_channel(target) as channel:
            renew = ClaimServiceStub(channel).Renew
            pause, delays = interval, backoff()
            while not stop.wait(pause):
                try:
                    response = renew(
                        request(), metadata=target.metadata, timeout=interval, wait_for_ready=True
                    )
                except grpc.RpcError as error:
                    _log.debug("a renewal failed: %s", error.code())
                    pause = min(interval, next(delays))
                else:
                    pause, delays = interval, backoff()
                    if not stop.is_set():
                        report(response)

    threading.Thread(target=renew_until_stopped, name="noeta-renew", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
