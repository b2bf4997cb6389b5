"""A command at a real terminal, which is its controlling one, so that Ctrl-C is a key."""

import os
import pty
import re
import select

import pytest

_PATIENCE_S = 30


class Screen:
    def __init__(self, cluster, *arguments):
        self._ours, theirs = pty.openpty()
        name = os.ttyname(theirs)
        self._process = cluster.start(
            *arguments,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={"COLUMNS": "200", "TERM": "xterm"},
            start_new_session=True,
            # Opening it by name makes it the session's own. A preexec_fn would fork beside gRPC's threads.
            through=["sh", "-c", 'exec "$@" <>"$0"', name],
        )
        os.close(theirs)
        self._bytes = b""
        self._seen = 0

    @property
    def text(self):
        return self._bytes.decode(errors="replace")

    def _read(self):
        if not select.select([self._ours], [], [], _PATIENCE_S)[0]:
            pytest.fail(f"the screen stood still:\n{self.text}")
        try:
            chunk = os.read(self._ours, 4096)
        except OSError:
            return False
        self._bytes += chunk
        return bool(chunk)

    def expect(self, pattern, then=""):
        """Wait for new text that matches, then type."""
        while not (match := re.compile(pattern, re.DOTALL).search(self.text, self._seen)):
            assert self._read(), f"the command ended before {pattern!r}:\n{self.text}"
        self._seen = match.end()
        os.write(self._ours, then.encode())
        return match

    def wait(self):
        while self._read():
            pass
        os.close(self._ours)
        return self._process.popen.wait()
