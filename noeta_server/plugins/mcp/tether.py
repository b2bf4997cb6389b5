"""A script: `tether.py PARENT_PID COMMAND...` runs the command, and kills its group when either ends.

A runner that is killed can stop nothing itself, and not every server exits when its input closes.
"""

import os
import signal
import subprocess
import sys
import threading
import time


def _outlast(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_outlast, args=(int(sys.argv[1]),), daemon=True).start()
    try:
        subprocess.call(sys.argv[2:])
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    # The SDK starts this script as the leader of a new group.
    os.killpg(os.getpid(), signal.SIGKILL)
