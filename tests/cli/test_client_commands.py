"""The commands that talk to servers which are already up."""

import io
import json
import re
import signal
import socket
import subprocess
import sys

import pytest

from noeta_client import codec
from noeta_client.contract.limits import ITEM_BYTES
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import resolve
from tests.cli.screen import Screen
from tests.support.servers.processes import assert_one_line_error

pytestmark = pytest.mark.long


def at_a_terminal(cluster, *arguments):
    screen = Screen(cluster, *arguments)
    return screen.wait(), screen.text


def test_in_a_pipe_standard_output_is_only_the_answer(served):
    result = served.run("run", "--agent", "echo", "-", input="\ufeffhello")
    assert (result.returncode, result.stdout) == (0, "you said hello\n")


def test_a_failed_task_has_its_outcome_in_json_and_exits_1(served):
    result = served.run("run", "--agent", "broken", "--json", "hi")
    outcome = json.loads(result.stdout)
    assert (result.returncode, outcome["status"]) == (1, "failed")
    assert outcome["error"] == served.client().wait(outcome["task_id"]).error != ""


def test_replies_stream_and_a_retried_try_is_marked_as_dropped(served):
    journal = served.journal
    journal.hold("before_writing")
    run = served.start("run", "--agent", "flaky", "hi")
    run.expect("← watching")
    journal.hold("first_try", "second_try")
    run.expect("false start")
    journal.hold("second_try")
    run.expect("true start")
    journal.release()

    assert run.wait() == 0
    assert re.search(
        "watching\nfalse start\n.*dropped.*\nretrying.*the stream broke\ntrue start\nand end\n$", run.output
    )


def test_ctrl_c_cancels_the_task(served):
    served.journal.hold("pay")
    run = served.start("run", "--agent", "shop", "hi")
    task = run.expect(r"^task (\S+)")[1]
    run.expect("pay")
    run.signal(signal.SIGINT)
    assert run.wait() == 4
    assert served.client().wait(task).status == "cancelled"


def test_chat_keeps_one_task_over_many_turns(served):
    result = served.run("chat", "--agent", "echo", input="one\r\n\ntwo\n")
    assert (result.returncode, result.stdout) == (0, "you said one\nyou said two\n")
    assert len(re.findall("^task ", result.stderr, re.MULTILINE)) == 1


def test_send_cancel_events_and_tasks(served):
    client = served.client()
    task = client.create("echo", "first")
    client.wait(task)
    follower = served.start("events", task, "--follow", "--json")

    assert served.run("send", task, "second", "--wait").stdout == "you said second\n"
    assert served.run("cancel", task, "--reason", "enough").returncode == 0
    assert follower.wait() == 0
    log = [json.loads(line) for line in follower.output.splitlines()]
    assert [line["seq"] for line in log] == [recorded.seq for recorded in client.events(task)]
    assert (log[0]["event"]["type"], log[-1]["event"]["status"]) == ("TaskCreated", "cancelled")
    assert "TaskEnded" in served.run("events", task, "--after", len(log) - 1).stdout.splitlines()[0]

    listed = served.run("tasks", "--agent", "echo", "--status", "Cancelled", "--json").stdout
    assert [json.loads(line)["id"] for line in listed.splitlines()] == [task]


def test_text_from_models_tools_and_users_stays_text(served):
    markup = "[bold red]x[/bold red] [/oops] :smile:"
    screens = [at_a_terminal(served, "run", "--agent", "hostile", f"\x1b[2J\x9b {markup}")[1]]
    task = re.search(r"task ([\w-]+)", screens[0])[1]
    for command in (["tasks"], ["events", task], ["events", task, "--json"]):
        screens.append(at_a_terminal(served, *command)[1])

    for screen in screens:
        assert markup in screen
        assert not re.search(r"[\x07\x1b\x9b]", re.sub(r"\x1b\[\d+m", "", screen))
    assert "TITLE" in screens[1]
    assert "\x9b" in json.loads(screens[3].splitlines()[-1])["event"]["answer"]


def test_the_start_of_an_id_is_enough(served):
    client = served.client()
    # Not `echo`, whose cancelled tasks another test lists from this same store.
    task = client.create("mirror", "first")
    client.wait(task)
    assert resolve(client, f" {task[:12].upper()}\n") == task
    assert served.run("cancel", task[:12]).stdout == f"asked {task} to stop\n"


def test_an_ambiguous_start_lists_the_candidates_and_a_whole_id_wins(served):
    client = served.client()
    log = b"".join(codec.encode(each) + b"\n" for each in client.events(client.run("echo", "hi").task_id))
    for name in ("job-1", "job-10"):
        client.import_file(io.BytesIO(log), task_id=name)
    assert resolve(client, "JOB-1") == "job-1"
    with pytest.raises(CommandError, match=r"job-10 \(echo\), job-1 \(echo\)$"):
        resolve(client, "job")
    with pytest.raises(CommandError, match="empty"):
        resolve(client, " ")


def test_long_work_shows_progress_only_at_a_terminal(served):
    code, screen = at_a_terminal(served, "backup", "seen.db")
    assert code == 0
    assert re.fullmatch(r"(backing up: [^\r]*\r)+ +\r.*wrote .* to seen.db\s.*", screen, re.DOTALL)
    piped = served.run("backup", "piped.db", "--json")
    written = {"path": "piped.db", "bytes": (served.workspace / "piped.db").stat().st_size}
    assert (json.loads(piped.stdout), piped.stderr) == (written, "")


def test_token_prints_the_token(served):
    assert served.run("token").stdout == served.token + "\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tasks", "--token", "wrong"], "noeta token"),
        (["events", "nope"], "nope"),
        (["run", "--agent", "nobody", "hi"], "nobody.*echo"),
        (["run", "--agent", "echo", " "], "empty"),
        (["run", "--agent", "echo", "--model", "anthropic:claude-sonnet-5-6", "hi"], "ANTHROPIC_API_KEY"),
        (["run", "--app", "missing.py", "hi"], "missing.py"),
        (["token", "--home", "elsewhere"], "noeta serve"),
    ],
)
def test_a_mistake_gets_one_line(served, arguments, words):
    # Should the key ever go unchecked, the request stays on this machine.
    assert_one_line_error(
        served.run(*arguments, env={"ANTHROPIC_BASE_URL": f"http://{served.address}"}), words
    )


def test_an_oversized_message_gets_one_line(served):
    assert_one_line_error(served.run("run", "--agent", "echo", "-", input="x" * (ITEM_BYTES + 1)), "3 MiB")


def test_a_port_in_use_gets_one_line(served):
    assert_one_line_error(served.run("store", "--home", "other", "--listen", served.address), "--listen")


def test_an_unreachable_store_gets_one_line(served):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert_one_line_error(served.run("tasks", env={"NOETA_STORE": address}), address)


def test_a_broken_app_gets_one_line(served):
    (served.workspace / "bad.py").write_text("x = 1\nundefined_name\n")
    assert_one_line_error(served.run("runner", "bad.py"), "undefined_name")
    assert_one_line_error(
        served.run("serve", "bad.py", "--home=own", "--listen=127.0.0.1:0"), "undefined_name"
    )


def test_client_commands_import_no_server_code(served):
    command = [sys.executable, "-X", "importtime", "-m", "noeta_server", "tasks"]
    imports = subprocess.run(command, env=served.env, capture_output=True, text=True, check=True).stderr
    assert "noeta_server.cli.manage.following" in imports
    assert not re.findall(
        r" (noeta_server\.(?!cli|lazy|defaults|process$|telemetry$)\w+|sqlalchemy|uvloop|rich|pydantic)$",
        imports,
        re.MULTILINE,
    )
