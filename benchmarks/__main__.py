"""Measure Noeta and its peers in turn, and print medians and ratios. docs/performance.md has the method."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.streaming import trials as streaming
from benchmarks.systems import SYSTEMS, Driver, Unavailable, prepare


class Trial(NamedTuple):
    mode: str
    tasks: int
    rounds: int
    # The first always runs, and the others are compared with it.
    systems: tuple[str, ...]
    # The figures to show; the first is compared. With none, all are shown.
    figures: tuple[str, ...] = ()
    # A start takes a minute, so it repeats its measurement within each and gets fewer.
    slow: bool = False
    # Further systems, which run only with `--all` or when `--peers` names them.
    extras: tuple[str, ...] = ()


_PAIR, _POSTGRES_PAIR = ("noeta", "restate"), ("noeta-postgres", "dbos-postgres")
TRIALS = {
    "run": Trial("run", 200, 10, _PAIR, extras=("noeta-stubs", "dbos")),
    "run-postgres": Trial("run", 200, 10, _POSTGRES_PAIR),
    "many": Trial("run", 2_000, 10, _PAIR, ("steps/s",), extras=("noeta-stubs",)),
    "workflow": Trial("workflow", 200, 10, _PAIR),
    "solo": Trial("solo", 30, 10, _PAIR),
    "solo-postgres": Trial("solo", 30, 10, _POSTGRES_PAIR),
    "wake": Trial("wake", 100, 0, _PAIR),
    "crash": Trial("crash", 50, 10, _PAIR),
    "long": Trial("run", 1, 500, _PAIR, ("s", "disk/payload")),
    "longer": Trial("run", 1, 5_000, ("noeta",), ("s", "disk/payload")),
    "crowded": Trial("crowded", 100_000, 10, ("noeta",), slow=True),
    "read": Trial("read", 1, 25_000, ("noeta",), slow=True),
}
_MAIN_TRIALS = ("run", "run-postgres", "many", "workflow", "solo", "solo-postgres", "stream")
_LABELS = [*TRIALS, *streaming.TRIALS]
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
        "--peers",
        nargs="*",
        choices=peers,
        help="compare only these, in the trials that have them; may be empty",
    )
    parser.add_argument("--trials", nargs="+", choices=_LABELS, help=f"({' '.join(_MAIN_TRIALS)})")
    parser.add_argument("--all", action="store_true", help="every trial, with every system that it has")
    parser.add_argument("--tasks", type=count, help="in place of each trial's own number")
    parser.add_argument("--rounds", type=count, help="tool calls in a task, in place of each trial's own")
    parser.add_argument("--repeats", type=count, default=3, help="fresh starts of each system (%(default)s)")
    parser.add_argument(
        "--seconds", type=float, default=3, help="the least time for which waves are repeated (%(default)s)"
    )
    options = parser.parse_args()
    options.trials = options.trials or (_LABELS if options.all else _MAIN_TRIALS)
    return options


def _systems(trial: Trial, options: argparse.Namespace) -> list[str]:
    first, *others = *trial.systems, *trial.extras
    if options.peers is not None:
        return [first, *(name for name in others if name in options.peers)]
    return [first, *others] if options.all else list(trial.systems)


@cache
def _driver(name: str, load: streaming.Load | None = None) -> Driver | None:
    try:
        return streaming.driver(name, load) if load else prepare(name)
    except Unavailable as why:
        print(f"Leaving out {name}: {why}.")
        return None


def _output(name: str, driver: Driver) -> Sample:
    result = subprocess.run(driver.command, env=driver.env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stderr[-4000:]}")
    sample: Sample = json.loads(result.stdout.splitlines()[-1])
    return sample


def _sample(name: str, driver: Driver, trial: Trial, seconds: float) -> Sample:
    with tempfile.NamedTemporaryFile() as journal:
        env = driver.env | ({"BENCH_JOURNAL": journal.name} if trial.mode == "crash" else {})
        command = [*driver.command, trial.mode, str(trial.tasks), str(trial.rounds), str(seconds)]
        sample = _output(name, Driver(command, env))
    hidden = _BESIDE_THE_POINT if trial.mode in ("run", "workflow") else ()
    return {key: sample[key] for key in trial.figures or sample if trial.figures or key not in hidden}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(title: str, samples: dict[str, list[Sample]], ratio: str = "Noeta's speed") -> Table:
    first = next(iter(samples.values()))
    main = next(iter(first[0]))
    table = Table("System", main, "Range", ratio, "Also", title=title, box=box.MARKDOWN)
    ours = median(sample[main] for sample in first)
    for name, taken in samples.items():
        values = [sample[main] for sample in taken]
        speed = ours / median(values) if main.endswith("/s") else median(values) / ours
        others = (f"{key} {_number(median(each[key] for each in taken))}" for key in taken[0] if key != main)
        spread = f"{_number(min(values))}-{_number(max(values))}"
        table.add_row(name, _number(median(values)), spread, f"{speed:.2f}x", ", ".join(others))
    return table


def _print_added(samples: dict[str, list[Sample]]) -> None:
    """What durability adds to a framework's own CPU."""
    used = {name: median(each["CPU ms/call"] for each in taken) for name, taken in samples.items()}
    alone = used.pop("alone")
    for name, each in used.items():
        line = f"{name} adds {each - alone:z.1f} ms a call, {each / alone - 1:z.0%} of the framework's own"
        if name != "noeta" and each > alone:
            line += f"; noeta adds {(used['noeta'] - alone) / (each - alone):z.2f} times that"
        print(f"{line}.")


def _stream(label: str, options: argparse.Namespace) -> None:
    load, systems, most_starts, peers = streaming.TRIALS[label]
    load = load._replace(agents=options.tasks or load.agents, rounds=options.rounds or load.rounds)
    systems += tuple(name for name in peers if options.peers is None or name in options.peers)
    drivers = {name: driver for name in systems if (driver := _driver(name, load))}
    began, samples = time.monotonic(), {name: list[Sample]() for name in drivers}
    for _ in range(min(options.repeats, most_starts)):
        for name, taken in samples.items():
            taken.append(_output(name, drivers[name]))
    title = f"{label}: {load.agents:,} agents at once (took {time.monotonic() - began:.0f} s)"
    Console(width=180).print(_table(title, samples, "Over the first"))
    if "alone" in samples:
        _print_added(samples)


def main() -> None:
    options = _options()
    for label in options.trials:
        if label in streaming.TRIALS:
            _stream(label, options)
            continue
        trial = TRIALS[label]
        trial = trial._replace(tasks=options.tasks or trial.tasks, rounds=options.rounds or trial.rounds)
        began = time.monotonic()
        drivers = {name: driver for name in _systems(trial, options) if (driver := _driver(name))}
        if trial.systems[0] not in drivers:
            continue
        samples: dict[str, list[Sample]] = {name: [] for name in drivers}
        # In turn, so that a slow spell of the machine falls on every system.
        for _ in range(min(options.repeats, _SLOW_STARTS) if trial.slow else options.repeats):
            for name, taken in samples.items():
                taken.append(_sample(name, drivers[name], trial, options.seconds))
        title = f"{label}: {trial.tasks:,} tasks of {trial.rounds:,} rounds"
        Console(width=180).print(_table(f"{title} (took {time.monotonic() - began:.0f} s)", samples))


if __name__ == "__main__":
    main()
