"""Lifting the limits of a process that would hold a runner below its concurrency."""

import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor

from noeta_server.defaults import ACTIVE_TASKS, CONCURRENCY
from noeta_server.process.lifecycle import log
from noeta_server.runner.intake import OTHER_FILES

# A task needs a connection to its model. The rest is for its tools' connections and pipes.
_FILES_PER_TASK = 8


def make_room_for(concurrency: int | None) -> None:
    """Call this on the runner's event loop."""
    least, most = concurrency or ACTIVE_TASKS, concurrency or CONCURRENCY
    # Python's default is four threads more than the machine has cores. Tools that use `asyncio.to_thread`
    # would queue there, and so would the signing of requests to Bedrock. A thread starts only when needed.
    threads = ThreadPoolExecutor(least + 32, "noeta-default")
    asyncio.get_running_loop().set_default_executor(threads)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = most * _FILES_PER_TASK + OTHER_FILES
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft == resource.RLIM_INFINITY:
        return
    while soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
        except (ValueError, OSError):
            # macOS refuses some values that are below its hard limit.
            wanted //= 2
    if soft < least + OTHER_FILES:
        log.warning(
            "this process may open only %d files, too few for %d model calls at once: raise `ulimit -Hn`",
            soft,
            least,
        )
