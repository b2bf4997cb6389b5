"""Two authorities that do not trust each other, each with a certificate for loopback."""

from types import SimpleNamespace

import pytest
import trustme


def _issue(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", "store.test")
    files = SimpleNamespace(ca=folder / "ca.pem", cert=folder / "cert.pem", key=folder / "key.pem")
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    issued.private_key_pem.write_to_path(files.key)
    return files


@pytest.fixture
def ours(tmp_path_factory):
    return _issue(tmp_path_factory.mktemp("ours"))


@pytest.fixture
def theirs(tmp_path_factory):
    return _issue(tmp_path_factory.mktemp("theirs"))
