import sys

from tests.support.tools import ROOT, output_of


def test_the_benchmark_measures_noeta_in_three_processes():
    options = ["--peers", "--trials", "run", "--tasks", "3", "--rounds", "2", "--repeats", "1"]
    output = output_of(sys.executable, "-m", "benchmarks", *options, cwd=ROOT)
    (row,) = [line for line in output.splitlines() if line.startswith("| noeta")]
    assert all(word in row for word in ("1.00x", "driver", "store", "runner"))
