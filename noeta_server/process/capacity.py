"""Lifting the limits of a process that would hold a runner below its concurrency."""

import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from noeta_server.process.lifecycle import log

# A task needs a connection to its model. The rest is for its tools' connections and pipes.
_FILES_PER_TASK = 8
_OTHER_FILES = 256


def make_room_for(concurrency: int) -> None:
    """Call this on the runner's event loop."""
    # Python's default is four threads more than the machine has cores. Tools that use `asyncio.to_thread`
    # would queue there, and so would the signing of requests to Bedrock. A thread starts only when needed.
    threads = ThreadPoolExecutor(concurrency + 32, "noeta-default")
    asyncio.get_running_loop().set_default_executor(threads)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = concurrency * _FILES_PER_TASK + _OTHER_FILES
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft == resource.RLIM_INFINITY:
        return
    if soft < wanted:
        # macOS refuses some values that are below its hard limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    if soft < concurrency + _OTHER_FILES:
        log.warning(
            "this process may open only %d files, too few for %d model calls at once: raise `ulimit -Hn`",
            soft,
            concurrency,
        )
