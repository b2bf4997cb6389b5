"""A PostgreSQL primary and its synchronous standby, which can change places again and again."""

import shutil
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.support.servers.postgres import new_server


class Pair:
    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        self._listed = (primary, standby)
        primary.init()
        # The standby inherits this, so after its promotion it commits nothing until it has a standby itself.
        primary.configure("synchronous_standby_names = 'standby'")
        primary.control("start")

    def url(self, name="postgres"):
        """Both hosts, always in the same order."""
        return f"postgresql://postgres@{','.join(f'127.0.0.1:{each.port}' for each in self._listed)}/{name}"

    def rebuild_standby(self):
        """Replace the standby's data with a copy of the primary's, and start it."""
        self.standby.kill()
        shutil.rmtree(self.standby.folder / "data", ignore_errors=True)
        source = f"{self.primary.url('postgres')}?application_name=standby"
        self.standby.run("pg_basebackup", "-d", source, "-D", "data", "-R", "--checkpoint=fast", "--no-sync")
        self.standby.control("start")

    def promote(self):
        """The old primary is left as it is, whether dead, frozen or running."""
        self.standby.run("pg_ctl", "promote", "-D", "data")
        self.primary, self.standby = self.standby, self.primary

    def freeze_primary(self):
        """Its connections stay open, and the kernel still accepts new ones."""
        for process in self.primary.processes():
            with suppress(psutil.NoSuchProcess):
                process.suspend()


@contextmanager
def start_pair():
    with ExitStack() as stack:
        pair = Pair(stack.enter_context(new_server()), stack.enter_context(new_server()))
        pair.rebuild_standby()
        yield pair
