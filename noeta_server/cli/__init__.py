"""The `noeta` command. Modules here import server code only inside the commands that run it."""

import atexit
import gc
import os

# Noeta makes many objects and few cycles, so the default threshold of 700 collects garbage far too often.
GC_THRESHOLDS = (50_000, 20, 20)


def main() -> None:
    # gRPC's fork handlers restart its threads in the child, where they can crash a tool's worker processes.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    gc.set_threshold(*GC_THRESHOLDS)
    # Freezing skips the interpreter's last garbage collections, which would slow a short command.
    atexit.register(gc.freeze)

    from noeta_server.cli.commands import dispatch
    from noeta_server.cli.process_title import hide_secret_arguments

    hide_secret_arguments()
    dispatch()
