"""The process that renews one runner's leases. Arguments: a pipe, an interval, and the import path.

It passes each of the runner's RenewRequests to the store, and the response back. While the runner is too busy
to send one, it repeats the last. It renews nothing for a runner that has died or been suspended.
"""

import os
import select
import signal
import sys


def main() -> None:
    descriptor, interval_s, sys.path[:] = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    runner_pid = os.getppid()
    # A service manager signals every process of a service, and a draining runner still needs its leases.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    # Importing gRPC takes as long as a short command's whole run, so it waits until a renewal is near.
    hang_up = select.poll()
    hang_up.register(descriptor, select.POLLHUP)
    if not hang_up.poll(interval_s * 1000 / 2):
        _serve(descriptor, interval_s, runner_pid)


def _serve(descriptor: int, interval_s: float, runner_pid: int) -> None:
    import queue
    import threading
    from contextlib import suppress
    from multiprocessing.connection import Connection

    import grpc
    import psutil

    from noeta_client.connection import sync_channel
    from noeta_client.transport.failures import backoff

    pipe: Connection = Connection(descriptor)
    target, request = pipe.recv()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    responses: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    # The pipe has its own thread, since the runner may stall in the middle of a message.
    def relay() -> None:
        with suppress(OSError, EOFError):
            while True:
                requests.put(pipe.recv_bytes())
                pipe.send_bytes(responses.get())
        os._exit(0)

    threading.Thread(target=relay, daemon=True).start()
    renew: grpc.UnaryUnaryMultiCallable[bytes, bytes]
    renew = sync_channel(target).unary_unary("/noeta.v1.ClaimService/Renew")
    pause_s, delays, awaited = interval_s / 2, backoff(), False
    with suppress(psutil.NoSuchProcess):
        runner = psutil.Process(runner_pid)
        while True:
            with suppress(queue.Empty):
                request, awaited = requests.get(timeout=pause_s), True
            # A process that a tool has forked keeps the pipe open after the runner's death.
            if os.getppid() != runner_pid:
                return
            if runner.status() == psutil.STATUS_STOPPED:
                continue
            try:
                response = renew(request, metadata=target.metadata, timeout=interval_s, wait_for_ready=True)
            except grpc.RpcError:
                pause_s = min(interval_s, next(delays))
                continue
            # The extra fifth gives a healthy runner's next request time to arrive first.
            pause_s, delays = interval_s * 1.2, backoff()
            if awaited:
                awaited = False
                responses.put(response)


if __name__ == "__main__":
    main()
