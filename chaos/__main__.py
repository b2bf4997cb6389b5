"""`python -m chaos MODE`: one run of faults under load, and the checks that follow it."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from chaos import evidence, failovers, faults, memory, rounds
from chaos.checks import CHECKS, totals
from chaos.cluster import Cluster
from chaos.deploys import checks as deploy_checks
from chaos.deploys import rollout
from chaos.deploys.run import run as run_deploys
from chaos.journal import Journal
from chaos.load import Load
from chaos.provider import provider
from noeta_client import Client
from noeta_server.defaults import LEASE_S
from tests.support.servers.launching import postgres_programs

_PATIENCE_S = 120
_PROGRESS_S = 30
_LINES_SHOWN = 10

Findings = dict[str, list[str]]


def _positive(kind: type):
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError("must be above zero")
        return value

    return number


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos")
    modes = parser.add_subparsers(dest="mode", required=True)
    shown = {"formatter_class": argparse.ArgumentDefaultsHelpFormatter}
    kill = modes.add_parser("kill", help="kill and freeze servers under load", **shown)
    loaded = modes.add_parser("loaded", help="stall and kill runners that hold hundreds of tasks", **shown)
    soak = modes.add_parser("soak", help="hold a load, and watch the servers' memory", **shown)
    failover = modes.add_parser("failover", help="promote PostgreSQL's standby under load", **shown)
    failover.add_argument(
        "--faults", nargs="+", choices=failovers.FAULTS, default=failovers.PLAN, help="one for each failover"
    )
    deploys = modes.add_parser("deploys", help="roll versions out and back under load", **shown)
    real = _positive(float)
    kill.add_argument("--kills", type=_positive(int), default=1000, help="SIGKILLs of runners and stores")
    kill.add_argument("--gap", type=real, default=0.3, help="mean seconds between kills, starts aside")
    soak.add_argument("--seconds", type=real, default=600, help="how long to hold the load")
    loaded.add_argument("--jobs", type=_positive(int), default=400, help="jobs started in each round")
    loaded.add_argument(
        "--faults", nargs="+", choices=rounds.FAULTS, default=[*rounds.FAULTS], help="one for each round"
    )
    loaded.add_argument("--repeat", type=_positive(int), default=2, help="times to go through the faults")
    loaded.add_argument("--patience", type=real, default=180, help="seconds that a round may take")
    loaded.add_argument("--fresh-homes", action="store_true", help="do not start runners on a copied home")
    deploys.add_argument("--deploys", type=_positive(int), default=200, help="deploys and rollbacks")
    for mode, rate in ((kill, 3), (soak, 3), (failover, 3), (deploys, 10)):
        mode.add_argument("--rate", type=real, default=rate, help="jobs started a second")
    leases = {kill: 1, loaded: LEASE_S, soak: LEASE_S, failover: LEASE_S, deploys: 0.6}
    for mode, lease in leases.items():
        mode.add_argument("--table", action="store_true", help="print a passing run as a Markdown table")
        mode.add_argument("--db", choices=["postgres", "sqlite"], default="postgres", help="the database")
        mode.add_argument("--seed", type=int, default=1, help="fixes the order of faults and of jobs")
        mode.add_argument("--lease", type=real, default=lease, help="the stores' lease, in seconds")
        mode.add_argument("--heal", type=real, default=60, help="seconds that jobs get to end afterwards")
    options = parser.parse_args()
    if options.mode == "failover" and options.db != "postgres":
        parser.error("only PostgreSQL has a standby to fail over to")
    if options.db == "postgres" and not postgres_programs():
        parser.error("PostgreSQL's initdb is not installed: install it, or pass --db sqlite")
    return options


async def _until_terminated(work: Coroutine[object, object, None]) -> None:
    """SIGTERM ends the faults early, and what was reached is still checked."""
    task = asyncio.create_task(work)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _kill(cluster: Cluster, _: Load, options: argparse.Namespace, counts: Counter[str]) -> Findings:
    plan = faults.schedule(options.seed, options.kills, [*cluster.members], options.gap, options.lease)
    await _until_terminated(faults.inflict(cluster, plan, options.gap, counts))
    for member in cluster.members.values():
        await cluster.until_ready(member)
    counts["store starts refused with the database down"] = cluster.refused_starts["store"]
    counts["runner starts refused with the store down"] = cluster.refused_starts["runner"]
    return {}


async def _loaded(
    cluster: Cluster, load: Load, options: argparse.Namespace, counts: Counter[str]
) -> Findings:
    plan = options.faults * options.repeat
    sizes = {"jobs": options.jobs, "seed": options.seed, "patience_s": options.patience}
    try:
        await _until_terminated(rounds.play(cluster, load, plan, done=counts, **sizes))
    except TimeoutError:
        return {"rounds that ran out of time": [f"jobs were still open after {options.patience:g} s"]}
    return {"rounds that ran out of time": []}


async def _soak(cluster: Cluster, _: Load, options: argparse.Namespace, __: Counter[str]) -> Findings:
    parts = await memory.sample(cluster, options.seconds)
    for name, sizes in parts.items():
        print(f"{name}, MiB in each fifth of the run:", *(f"{size:.1f}" for size in sizes))
    return {"servers whose memory grew": memory.growing(parts)}


async def _failover(
    cluster: failovers.FailoverCluster, load: Load, options: argparse.Namespace, counts: Counter[str]
) -> Findings:
    return await failovers.play(cluster, load.clients, options.faults, counts)


_MODES = {"kill": _kill, "loaded": _loaded, "soak": _soak, "failover": _failover}


async def _show_progress(load: Load, counts: Counter[str]) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_S)
        so_far = {**counts, "jobs ended": load.finished, "jobs open": len(load.open)}
        print(", ".join(f"{name}: {count:,}" for name, count in so_far.items()), file=sys.stderr)


async def _run(options: argparse.Namespace, folder: Path) -> tuple[dict[str, int], Findings]:
    async with AsyncExitStack() as stack:
        kind = failovers.FailoverCluster if options.mode == "failover" else Cluster
        cluster = stack.enter_context(kind(folder))
        await cluster.open_stores(options.db, options.lease)
        if options.mode == "loaded":
            await cluster.open_links(stack)
            variables = stack.enter_context(provider()).environment
            await cluster.open_runners("chaos.remote_app", variables, copied_home=not options.fresh_homes)
        else:
            await cluster.open_runners()
        patience = {"connect_timeout": _PATIENCE_S, "reconnect_timeout": _PATIENCE_S}
        clients = [
            await stack.enter_async_context(Client(address, token=cluster.token, **patience))
            for address in cluster.addresses
        ]
        acknowledged, counts, began = Journal(folder / "acknowledged.jsonl"), Counter(), time.monotonic()
        while not await clients[0].agents():
            await cluster.pause()
        load = Load(clients, acknowledged, options.seed)
        background = [asyncio.create_task(_show_progress(load, counts))]
        if options.mode == "loaded":
            background.append(asyncio.create_task(evidence.watch_grants(cluster)))
        if "rate" in options:
            background.append(asyncio.create_task(load.run(options.rate)))
        try:
            findings = await _MODES[options.mode](cluster, load, options, counts)
        finally:
            for task in background:
                task.cancel()
        timing = {"seconds under load": round(time.monotonic() - began), "jobs open then": len(load.open)}
        await load.drain(options.heal)
        cluster.revive()
        # Tasks that are late must stand still, or the journals and the logs would be of different moments.
        cluster.stop_runners()
        seen = await evidence.gather(clients[0], cluster, acknowledged)
    findings |= {name: list(check(seen)) for name, check in CHECKS.items()}
    if options.mode == "failover":
        findings["claims lost"] = list(failovers.lost_claims(seen))
    findings["servers that exited by themselves"] = [f"see {log}" for log in cluster.exits]
    return {**dict(sorted(counts.items())), **timing, **totals(seen)}, findings


async def _run_deploys(options: argparse.Namespace, folder: Path) -> tuple[dict[str, int], Findings]:
    with Cluster(folder) as cluster:
        await cluster.open_stores(options.db, options.lease)
        versions = rollout.plan(options.seed, options.deploys)
        counts, seen = await run_deploys(
            cluster, versions, seed=options.seed, rate=options.rate, heal_s=options.heal
        )
    findings = {name: list(check(seen)) for name, check in deploy_checks.CHECKS.items()}
    findings["servers that exited by themselves"] = [f"see {log}" for log in cluster.exits]
    return counts | deploy_checks.totals(seen), findings


def _print_lines(counts: dict[str, int], findings: Findings) -> None:
    for name, count in counts.items():
        print(f"{name}: {count:,}")
    for name, lines in findings.items():
        print(f"{'FAIL' if lines else 'ok  '} {name}: {len(lines):,}", *lines[:_LINES_SHOWN], sep="\n     ")


def _print_table(counts: dict[str, int], findings: Findings) -> None:
    print("| What | Count |\n|---|---|")
    for name, count in (counts | {f"check: {name}": len(lines) for name, lines in findings.items()}).items():
        print(f"| {name[0].upper()}{name[1:]} | {count:,} |")


def main() -> None:
    # This process forks only to start PostgreSQL, which has no use for gRPC's fork handlers.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    options, folder = _options(), Path(tempfile.mkdtemp(prefix="noeta-chaos-"))
    print(f"Logs and journals are in {folder}, which is kept unless every check passes.", file=sys.stderr)
    counts, findings = asyncio.run((_run_deploys if options.mode == "deploys" else _run)(options, folder))
    failed = any(findings.values())
    (_print_table if options.table and not failed else _print_lines)(counts, findings)
    if failed:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
