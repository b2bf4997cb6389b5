"""What the commands print of an agent that another framework runs."""

import json
import re

import pytest

from noeta_client import v1 as pb
from tests.cli.screen import Screen
from tests.support.frameworks import answers_app
from tests.support.servers.processes import open_cluster

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("frameworks")) as cluster:
        cluster.store()
        cluster.runner(answers_app.__file__)
        yield cluster


@pytest.mark.parametrize("agent", answers_app.SAID)
def test_the_answer_is_printed_once(hosted, agent):
    screen = Screen(hosted, "run", "--agent", agent, "Add up")
    assert screen.wait() == 0
    lines = re.sub(r"\x1b\[\d+m", "", screen.text).splitlines()
    assert [line for line in lines if not line.startswith(("task ", "→", "←"))] == answers_app.SAID[agent]


def test_a_pipe_gets_the_answer_and_not_the_reply(hosted):
    assert hosted.run("run", "--agent", "prompted", "Add up").stdout == '{"total":15}\n'


def test_show_counts_a_framework_s_model_call(hosted):
    task_id = hosted.client().run("plain", "Add up").task_id
    timeline = json.loads(hosted.run("show", task_id, "--json").stdout)["timeline"]
    assert sum(part["ms"] for part in timeline["parts"]) == timeline["total_ms"]
    spans = hosted.client().timeline(task_id, spans=100).spans
    assert [span.open for span in spans if span.kind == pb.TIME_KIND_MODEL] == [False]


def test_only_json_shows_the_data_that_serves_a_replay(hosted):
    task_id = hosted.client().run("plain", "Add up").task_id
    events = [
        json.loads(line)["event"] for line in hosted.run("events", task_id, "--json").stdout.splitlines()
    ]
    records = [each for each in events if each.get("extension") == "noeta.framework"]
    assert any("The total is 15" in json.dumps(each) for each in records)
    lines = [line for line in hosted.run("events", task_id).stdout.splitlines() if "noeta.framework" in line]
    assert [line.split()[3:] for line in lines] == [[f"noeta.framework/{each['kind']}"] for each in records]
