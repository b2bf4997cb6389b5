"""Answering, signalling and forking tasks from a script, and the settings of a new task."""

import json

import pytest

from tests.support.servers.processes import assert_one_line_error

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def client(served):
    return served.client()


def waiting(client, agent, **config):
    task = client.create(agent, "hi", config=config)
    client.wait(task)
    return task


def test_in_a_pipe_a_task_waits_until_it_is_approved(served, client):
    result = served.run("run", "--agent", "boss", "--json", "hi")
    outcome = json.loads(result.stdout)
    task, [request] = outcome["task_id"], outcome["pending"]
    assert (result.returncode, request["input"]) == (3, {"cents": 500})
    listed = served.run("pending").stdout
    assert f"task {request['task_id']}  request {request['request_id']}" in listed
    assert 'refund with {"cents":500}' in listed

    assert served.run("approve", task, "--message", "be quick").returncode == 0
    assert all(words in client.wait(task).answer for words in ("refunded 500", "be quick"))
    assert_one_line_error(served.run("approve", task), "no open approval")


def test_one_of_several_requests_must_be_named(served, client):
    task = waiting(client, "pair", one_shot=True)
    first, second = map(json.loads, served.run("pending", task, "--json").stdout.splitlines())
    assert_one_line_error(served.run("approve", task), "2 approvals")
    served.run("deny", task, first["request_id"], "-m", "not that one")
    served.run("approve", task, second["request_id"])
    answer = client.wait(task).answer
    assert "not that one" in answer
    assert answer.count("refunded") == 1
    assert f"refunded {second['input']['cents']}" in answer


def test_approve_always(served, client):
    task = waiting(client, "twice")
    served.run("approve", task, "--always")
    assert client.wait(task).answer == "both"


def test_questions_are_answered_by_label_or_in_words(served, client):
    task = waiting(client, "waiter")
    assert_one_line_error(served.run("answer", task, "Large"), "3 and not 1")
    assert served.run("answer", task, "large", "ham,egg", "nobody").returncode == 0
    assert all(word in client.wait(task).answer for word in ("Large", "Ham", "Egg", "nobody"))


def test_questions_are_answered_in_json(served, client):
    task = waiting(client, "waiter")
    assert_one_line_error(served.run("answer", task, "--data", "{"), "--data is not valid JSON")
    data = {"answers": {key: {"other": f"any {key}"} for key in ("size", "top", "name")}}
    served.run("answer", task, "--data", json.dumps(data))
    assert "any top" in client.wait(task).answer


def test_a_signal_carries_its_data(served, client):
    task = waiting(client, "echo")
    assert served.run("signal", task, "deployed", '{"build": 7}').returncode == 0
    client.wait(task)
    bodies = [item.body for each in client.events(task) for item in each.event.input_taken.items]
    [signal] = [body.external for body in bodies if body.HasField("external")]
    assert (signal.name, json.loads(signal.data_json)) == ("deployed", {"build": 7})


def test_a_fork_keeps_the_conversation_through_an_event(served, client):
    task = client.create("mirror", "one")
    seq = client.wait(task).last_seq
    client.send(task, "two")
    client.wait(task)
    forked = served.run("fork", task, "three", "--through", seq).stdout.strip()
    assert json.loads(client.wait(forked).answer)["said"] == ["one", "three"]


def test_cancelling_only_the_turn_keeps_the_task(served, client):
    task = waiting(client, "clerk")
    served.run("cancel", task, "--turn-only")
    assert (client.wait(task).status, client.pending(task)) == ("waiting", [])
    assert "instead" in served.run("send", task, "instead", "--now", "--wait").stdout


def test_compact_in_a_chat_reaches_the_runner(served):
    result = served.run("chat", "--agent", "echo", input="one\ntwo\n/compact\nthree\n")
    assert result.stdout == "you said one\nyou said two\nyou said three\n"
    assert "summarized" in result.stderr


def test_an_unattended_run_fails_where_it_would_wait(served):
    result = served.run("run", "--agent", "clerk", "--unattended", "hi")
    assert result.returncode == 1
    assert "needs_human" in result.stderr


def test_an_image_and_a_schema_reach_the_task(served, client):
    (served.workspace / "shot.PNG").write_bytes(b"\x89PNG\r\n\x1a\n")
    (served.workspace / "schema.json").write_text('\ufeff{"required":\r\n["images"]}\r\n')
    flags = ["--image", "shot.PNG", "--output-schema", "schema.json", "--json"]
    outcome = json.loads(served.run("run", "--agent", "mirror", *flags, "hi").stdout)
    assert json.loads(outcome["answer"])["images"] == ["image/png"]
    config = client.events(outcome["task_id"])[0].event.task_created.config
    assert json.loads(config.output_schema_json) == {"required": ["images"]}


@pytest.mark.parametrize(
    ("flag", "name", "words"),
    [
        ("--image", "gone.png", "gone.png"),
        ("--image", "notes.txt", "not named as an image"),
        ("--output-schema", "notes.txt", "notes.txt is not valid JSON"),
    ],
)
def test_a_bad_file_gets_one_line(served, flag, name, words):
    (served.workspace / "notes.txt").write_text("words")
    assert_one_line_error(served.run("run", "--agent", "mirror", flag, name, "hi"), words)


@pytest.mark.parametrize("command", [["run", "hi"], ["chat"]])
def test_a_budget_in_the_config_holds_beside_a_flag(served, client, command):
    flags = ["--agent", "hostile", "--unattended", "--config", '{"budget": {"tokens": 1}}', "--json"]
    result = served.run(*command, *flags, input="hi\n")
    assert result.returncode == 3
    assert "is spent" in result.stderr
    config = client.events(json.loads(result.stdout)["task_id"])[0].event.task_created.config
    assert (config.budget.tokens, config.unattended, config.one_shot) == (1, True, command[0] == "run")


@pytest.mark.parametrize(
    ("command", "config", "words"),
    [
        (["run", "hi", "--model", "openai:a"], '{"model": "openai:b"}', "--model and --config disagree"),
        (["run", "hi"], '{"one_shot": false}', "always one_shot"),
        (["run", "hi"], "[]", "--config must be a JSON object"),
        (["chat"], '{"max_turns": "many"}', "max_turns"),
        (["chat", "--task", "3fa8"], '{"max_turns": 2}', "--config with --task"),
    ],
)
def test_a_bad_config_gets_one_line(served, command, config, words):
    assert_one_line_error(served.run(*command, "--config", config), words)
