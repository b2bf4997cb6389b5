"""`noeta demo`: a task that finishes although its runner is killed."""

import os
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_client.connection import saved_token
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.output.terminal import write
from noeta_server.cli.output.transcript import Transcript
from noeta_server.defaults import FREE_PORT
from noeta_server.process.children import Child

ORDERS, LEDGER, SETTLEMENT = "orders.csv", "ledger.txt", "settlement.txt"
_REQUEST = "Order 7 arrived broken. Refund it."


def demo() -> None:
    """Watch a task survive kill -9 of its runner. Needs no API key."""
    write("The model in this demo is scripted, so it needs no key. The tools, servers and kill are real.\n")
    with TemporaryDirectory(prefix="noeta-demo-") as folder, ExitStack() as stack:
        home, workspace = Path(folder, "home"), Path(folder, "workspace")
        workspace.mkdir()
        (workspace / ORDERS).write_text(
            "id,item,cents,state\n6,kettle,3400,delivered\n7,teapot,1250,broken\n"
        )
        env = {name: value for name, value in os.environ.items() if not name.startswith("NOETA_")}
        env |= {"NOETA_HOME": str(home), "NOETA_WORKSPACE": str(workspace)}

        store = stack.enter_context(Child(["store", "--http=off", f"--listen={FREE_PORT}"], env))
        address = store.started().address
        write(f"Started a store (pid {store.process.pid}) on {address}, in a temporary home.")
        client = stack.enter_context(SyncClient(address, token=saved_token(home)))

        def start_runner() -> Child:
            runner = Child(["runner", "noeta_server.cli.run.demo_app"], env)
            stack.enter_context(runner).started()
            write(f"Started a runner (pid {runner.process.pid}).")
            return runner

        runner = start_runner()
        task = client.create("desk", _REQUEST, config={"one_shot": True})
        write(f"\nTask {task}: {_REQUEST}")
        transcript = Transcript(to_stdout=True)
        for update in client.watch(task):
            transcript.show(update)
            if update.event.tool_started.call.name == "wait_for_bank":
                break

        runner.process.kill()
        runner.process.wait()
        write(f"\nKilled the runner half-way: kill -9 {runner.process.pid}. The money has already been sent.")
        start_runner()
        write(
            "It reads the log and carries on; only the interrupted call, which is retry_safe, runs again.\n"
        )
        (workspace / SETTLEMENT).write_text("settled")
        for update in client.watch(task, after=transcript.seq):
            transcript.show(update)
        _sum_up(client.events(task), (workspace / LEDGER).read_text().splitlines())


def _sum_up(log: list[pb.Recorded], payments: list[str]) -> None:
    ended = log[-1].event.task_ended
    if ended.status != pb.TASK_STATUS_DONE:
        raise CommandError(f"the demo's task did not finish: {ended.error}")
    kinds = Counter(recorded.event.WhichOneof("type") for recorded in log)
    write(
        f"\nThe task is done, in {len(log)} events. Model calls: {kinds['model_called']}, "
        f"for {kinds['model_replied']} replies. Payments in the ledger: {len(payments)}."
    )
    write('Next, with ANTHROPIC_API_KEY set: noeta run "What is in this folder?"')
