import itertools
import socket
import subprocess
import sys

import pytest

from noeta_client import BadToken, Client, InvalidRequest, SyncClient, Unavailable
from noeta_client.connection import Target, find_target
from noeta_client.connection import home as homes
from noeta_client.transport.failures import backoff


def test_arguments_beat_the_environment_which_beats_the_home(home, monkeypatch):
    assert find_target() == Target("127.0.0.1:7470", "")
    homes.address_path(home).write_text("127.0.0.1:1\n")
    homes.token_path(home).write_text("saved\n")
    assert find_target() == Target("127.0.0.1:1", "saved")
    monkeypatch.setenv("NOETA_STORE", "127.0.0.1:2")
    monkeypatch.setenv("NOETA_TOKEN", "set")
    assert find_target() == Target("127.0.0.1:2", "set")
    assert find_target("127.0.0.1:3", "given") == Target("127.0.0.1:3", "given")


def test_a_token_saved_with_a_bom_and_crlf_works(home, monkeypatch):
    homes.token_path(home).write_bytes(b"\xef\xbb\xbf secret \r\n\r\n")
    assert find_target().metadata == (("authorization", "Bearer secret"),)
    monkeypatch.setenv("NOETA_TOKEN", "\ufeffother\r\n")
    assert find_target().token == "other"
    assert "other" not in repr(find_target())


@pytest.mark.parametrize(
    ("address", "token"),
    [
        ("localhost:1", "saved"),
        ("[::1]:1", "saved"),
        ("192.0.2.1:1", ""),
        ("localhost.example:1", ""),
        ("127.0.0.1.example:1", ""),
    ],
)
def test_the_homes_token_is_only_for_loopback(home, address, token):
    homes.token_path(home).write_text("saved")
    assert find_target(address).token == token


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "127.0.0.1", ":1", "127.0.0.1:70000", "a b:1"])
def test_a_bad_address_says_what_form_it_needs(address):
    with pytest.raises(InvalidRequest, match="HOST:PORT"):
        find_target(address)


def test_a_token_that_cannot_be_a_header_is_refused_without_showing_it():
    with pytest.raises(BadToken) as raised:
        find_target(token="secret\nmore")
    assert "secret" not in str(raised.value)


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms have no XDG folders")
def test_the_home_defaults_to_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("NOETA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    assert homes.home() == tmp_path / ".local/share/noeta"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert homes.home() == tmp_path / "data/noeta"


def test_pauses_grow_and_stay_within_bounds():
    pauses = list(itertools.islice(backoff(), 50))
    assert 0.05 <= pauses[0] <= 0.1
    assert all(0.5 <= pause <= 1 for pause in pauses[4:])
    assert len(set(pauses)) > 40


async def test_an_unreachable_store_is_one_line_that_says_what_to_do():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        expected = rf"^Cannot reach the store at {address} \(.*refused.*\); start one with `noeta serve`.*$"
        async with Client(address, connect_timeout=0.1) as client:
            with pytest.raises(Unavailable, match=expected):
                await client.run("desk", "Hello")
        with SyncClient(address, connect_timeout=0.1) as client, pytest.raises(Unavailable, match=expected):
            client.agents()


def test_importing_the_client_leaves_out_the_status_types():
    code = "import sys, noeta_client; sys.exit('google.rpc.status_pb2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
