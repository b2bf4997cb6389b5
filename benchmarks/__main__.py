"""Measure Noeta and its peers in turn, and print medians and ratios. docs/performance.md has the method."""

import argparse
import json
import subprocess
import sys
import tempfile
from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.systems import SYSTEMS, Driver, Unavailable, prepare


class Trial(NamedTuple):
    mode: str
    tasks: int
    rounds: int
    peers: tuple[str, ...]
    # The figures to show; the first is compared. With none, all are shown.
    figures: tuple[str, ...] = ()
    # A start takes a minute, so it repeats its measurement within each and gets fewer.
    slow: bool = False


TRIALS = {
    "run": Trial("run", 200, 10, tuple(SYSTEMS)),
    "many": Trial("run", 2_000, 10, ("noeta-stubs", "restate"), ("steps/s",)),
    "workflow": Trial("workflow", 200, 10, ("restate",)),
    "solo": Trial("solo", 30, 10, ("restate",)),
    "wake": Trial("wake", 100, 0, ("restate",)),
    "crash": Trial("crash", 50, 10, ("restate",)),
    "long": Trial("run", 1, 500, ("restate",), ("s", "disk/payload")),
    "longer": Trial("run", 1, 5_000, (), ("s", "disk/payload")),
    "crowded": Trial("crowded", 100_000, 10, (), slow=True),
    "read": Trial("read", 1, 25_000, (), slow=True),
}
_BESIDE_THE_POINT = ("s", "disk/payload")
_SLOW_STARTS = 3
Sample = dict[str, float]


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
    parser.add_argument("--trials", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    parser.add_argument("--tasks", type=count, help="in place of each trial's own number")
    parser.add_argument("--rounds", type=count, help="tool calls in a task, in place of each trial's own")
    parser.add_argument("--repeats", type=count, default=5, help="fresh starts of each system (%(default)s)")
    return parser.parse_args()


def _sample(name: str, driver: Driver, trial: Trial) -> Sample:
    with tempfile.NamedTemporaryFile() as journal:
        env = driver.env | ({"BENCH_JOURNAL": journal.name} if trial.mode == "crash" else {})
        command = [*driver.command, trial.mode, str(trial.tasks), str(trial.rounds)]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stderr[-4000:]}")
    sample: Sample = json.loads(result.stdout.splitlines()[-1])
    hidden = _BESIDE_THE_POINT if trial.mode in ("run", "workflow") else ()
    return {key: sample[key] for key in trial.figures or sample if trial.figures or key not in hidden}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(title: str, samples: dict[str, list[Sample]]) -> Table:
    main = next(iter(samples["noeta"][0]))
    table = Table("System", main, "Range", "Noeta's speed", "Also", title=title, box=box.MARKDOWN)
    ours = median(sample[main] for sample in samples["noeta"])
    for name, taken in samples.items():
        values = [sample[main] for sample in taken]
        speed = ours / median(values) if main.endswith("/s") else median(values) / ours
        others = (f"{key} {_number(median(each[key] for each in taken))}" for key in taken[0] if key != main)
        spread = f"{_number(min(values))}-{_number(max(values))}"
        table.add_row(name, _number(median(values)), spread, f"{speed:.2f}x", ", ".join(others))
    return table


def main() -> None:
    options, drivers = _options(), {}
    for name in ("noeta", *options.peers):
        try:
            drivers[name] = prepare(name)
        except Unavailable as why:
            print(f"Leaving out {name}: {why}.")
    for label in options.trials:
        trial = TRIALS[label]
        trial = trial._replace(tasks=options.tasks or trial.tasks, rounds=options.rounds or trial.rounds)
        samples: dict[str, list[Sample]] = {name: [] for name in drivers if name in ("noeta", *trial.peers)}
        # In turn, so that a slow spell of the machine falls on every system.
        for _ in range(min(options.repeats, _SLOW_STARTS) if trial.slow else options.repeats):
            for name, taken in samples.items():
                taken.append(_sample(name, drivers[name], trial))
        Console(width=180).print(
            _table(f"{label}: {trial.tasks:,} tasks of {trial.rounds:,} rounds", samples)
        )


if __name__ == "__main__":
    main()
