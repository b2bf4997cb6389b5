"""A record, kept outside the runner, of what tools and models did. It can also hold them in mid-call."""

import socketserver
import threading
from contextlib import contextmanager, suppress


class Journal:
    def __init__(self):
        self.entries = []
        self._held = set()
        self._changed = threading.Condition()

    def hold(self, *names):
        """From now on, entries with these names, and only these, do not return."""
        with self._changed:
            self._held = set(names)
            self._changed.notify_all()

    def release(self):
        self.hold()

    def of(self, name):
        return [detail for entry, detail in self.entries if entry == name]

    def wait_for(self, name, count=1):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.of(name)) >= count, 60), (name, self.entries)

    def record(self, name, detail):
        with self._changed:
            self.entries.append((name, detail))
            self._changed.notify_all()
            self._changed.wait_for(lambda: name not in self._held)


@contextmanager
def serve_journal():
    """Yields the journal and the environment that tells the app where it is."""
    journal = Journal()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                name, _, detail = self.rfile.readline().decode().strip().partition(" ")
                journal.record(name, detail)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield journal, {"JOURNAL_PORT": str(server.server_address[1])}
        finally:
            journal.release()
            server.shutdown()
