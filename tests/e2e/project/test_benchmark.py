import sys

import pytest

from benchmarks import driver
from tests.support.tools import ROOT, output_of


def test_the_benchmark_measures_noeta_in_three_processes():
    options = ["--peers", "--trials", "run", "--tasks", "3", "--rounds", "2", "--repeats", "1"]
    options += ["--seconds", "0"]
    output = output_of(sys.executable, "-m", "benchmarks", *options, cwd=ROOT)
    (row,) = [line for line in output.splitlines() if line.startswith("| noeta")]
    assert all(word in row for word in ("1.00x", "driver", "store", "runner"))


def test_a_trial_fails_if_a_listen_queue_overflows(tmp_path, monkeypatch):
    # A real overflow would fail every other trial on the machine.
    counters = "TcpExt: TW ListenOverflows ListenDrops\nTcpExt: {} {} 7\nIpExt: InOctets\nIpExt: 9\n"
    monkeypatch.setattr(driver, "_NETSTAT", netstat := tmp_path / "netstat")
    netstat.write_text(counters.format(1, 5))
    with driver.no_listen_overflows():
        netstat.write_text(counters.format(2, 5))
    with pytest.raises(RuntimeError, match="rose by 3"), driver.no_listen_overflows():
        netstat.write_text(counters.format(2, 8))


@pytest.mark.long
@pytest.mark.parametrize("system", ["on_sdk", "on_noeta"])
def test_the_streaming_benchmark_gets_whole_replies(system):
    command = ["-m", f"benchmarks.streaming.{system}", "anthropic", "2", "0", "1", "watched"]
    assert '"CPU ms/call"' in output_of(sys.executable, *command, cwd=ROOT)


@pytest.mark.long
def test_a_framework_is_measured_alone_and_on_noeta():
    options = ["--peers", "--trials", "pydantic-ai", "--tasks", "2", "--rounds", "1", "--repeats", "1"]
    output = output_of(sys.executable, "-m", "benchmarks", *options, cwd=ROOT)
    assert "| alone" in output
    assert "noeta adds" in output
