"""Measure Noeta and its peers in turn on one workload, and print medians and ratios.

run: every task is submitted at once, and the clock stops at the last result.
solo: one task at a time.
"""

import argparse
import json
import subprocess
import sys
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.driver import MODES
from benchmarks.systems import SYSTEMS, Driver, Unavailable, prepare

_DEFAULT_TASKS = {"run": 200, "solo": 30}

Sample = dict[str, Any]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _options() -> argparse.Namespace:
    peers = [name for name in SYSTEMS if name != "noeta"]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", choices=peers, default=peers, help="all, unless given; may be empty"
    )
    parser.add_argument("--modes", nargs="+", choices=list(MODES), default=list(MODES))
    parser.add_argument("--tasks", type=count, help="200 for run and 30 for solo, unless given")
    parser.add_argument("--rounds", type=count, default=10, help="tool calls in a task (%(default)s)")
    parser.add_argument("--repeats", type=count, default=3, help="fresh starts of each system (%(default)s)")
    return parser.parse_args()


def _sample(name: str, driver: Driver, mode: str, tasks: int, rounds: int) -> Sample:
    command = [*driver.command, mode, str(tasks), str(rounds)]
    result = subprocess.run(command, env=driver.env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stderr[-4000:]}")
    sample: Sample = json.loads(result.stdout.splitlines()[-1])
    print(f"{mode}: {name}, {1 / sample['step_s']:,.0f} steps/s", file=sys.stderr)
    return sample


def _table(title: str, samples: dict[str, list[Sample]]) -> Table:
    figures = [Column(each, justify="right") for each in ("steps/s", "range", "ms/step", "Noeta's speed")]
    table = Table("System", *figures, "CPU µs/step", title=title, box=box.MARKDOWN)
    ours = median(sample["step_s"] for sample in samples["noeta"])
    for name, taken in samples.items():
        times = [sample["step_s"] for sample in taken]
        used = [sample["cpu_s_per_step"] for sample in taken]
        table.add_row(
            name,
            f"{1 / median(times):,.0f}",
            f"{1 / max(times):,.0f}-{1 / min(times):,.0f}",
            f"{median(times) * 1000:.3f}",
            f"{median(times) / ours:.2f}x",
            ", ".join(f"{process} {median(each[process] for each in used) * 1e6:.0f}" for process in used[0]),
        )
    return table


def main() -> None:
    options, drivers = _options(), {}
    for name in ("noeta", *options.peers):
        try:
            drivers[name] = prepare(name)
        except Unavailable as why:
            print(f"Leaving out {name}: {why}.")
    for mode in options.modes:
        tasks = options.tasks or _DEFAULT_TASKS[mode]
        samples: dict[str, list[Sample]] = {name: [] for name in drivers}
        # In turn, so that a slow spell of the machine falls on every system.
        for _ in range(options.repeats):
            for name, driver in drivers.items():
                samples[name].append(_sample(name, driver, mode, tasks, options.rounds))
        title = f"{mode}: {tasks} tasks of {options.rounds} rounds, median of {options.repeats}"
        Console(width=120).print(_table(title, samples))


if __name__ == "__main__":
    main()
