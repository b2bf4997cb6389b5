from pathlib import Path

import pytest

from tests.support.journaled.journal import serve_journal
from tests.support.servers.processes import open_cluster


@pytest.fixture(scope="session")
def app():
    return Path(__file__).with_name("app.py")


@pytest.fixture
def journal(cluster):
    with serve_journal() as (journal, env):
        cluster.env |= env
        yield journal


@pytest.fixture(scope="module")
def served(tmp_path_factory, app):
    """One `noeta serve` for a module's tests. Its journal is `served.journal`."""
    with open_cluster(tmp_path_factory.mktemp("served")) as cluster, serve_journal() as (journal, env):
        cluster.env |= env
        cluster.journal = journal
        cluster.address = cluster.start("serve", app, "--listen", "127.0.0.1:0").ready().address
        yield cluster
