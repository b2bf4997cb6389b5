"""`--processes` keeps several runners up, and stops them as one."""

import os
import re
import signal
from contextlib import suppress

import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from noeta_client.connection import Target, sync_channel
from noeta_server.process.supervisor import SupervisorSettings
from tests.support.servers.processes import assert_all_exit, assert_one_line_error
from tests.support.servers.scraping import scrape

APP = """
from noeta_server import Agent
from noeta_server.models import ScriptedModel

talk = Agent("talk", ScriptedModel(["one"]))
"""


def runner_pids(process):
    return [int(pid) for pid in re.findall(r"is ready on \S+ \(pid (\d+)\)", process.output)]


def until_health(address, status):
    with sync_channel(Target(address)) as channel:
        assert any(
            each.status == status for each in HealthStub(channel).Watch(HealthCheckRequest(), timeout=60)
        )


@pytest.fixture
def paying(cluster, journal, app):
    """A supervisor of two runners, and a task whose tool is in flight on one of them."""
    cluster.store("--lease=600")
    supervisor = cluster.runner(app, "--processes=2", "--metrics=127.0.0.1:0")
    journal.hold("pay")
    task_id = cluster.client().create("shop", "go")
    journal.wait_for("pay")
    return supervisor, task_id


def test_an_app_that_cannot_load_is_reported_once(cluster):
    (cluster.workspace / "app.py").write_text("import missing_library")
    result = cluster.run("runner", "app.py", "--processes=2")
    assert_one_line_error(result, "cannot load app.py: ModuleNotFoundError")


@pytest.mark.parametrize(("port", "ports"), [(9471, [9471, 9472]), (0, [0, 0])])
def test_each_runner_has_its_own_metrics_port(port, ports):
    settings = SupervisorSettings(
        processes=2, arguments=[], env={}, listen="[::1]:7472", mesh=False, tls=None, metrics=f"[::1]:{port}"
    )
    for index, expected in enumerate(ports):
        assert {f"--metrics=[::1]:{expected}", "--listen=[::1]:0"} <= set(settings.command(index))


@pytest.mark.long
def test_a_signal_to_every_process_is_one_drain(cluster, journal, paying):
    supervisor, task_id = paying
    everyone = supervisor.children()
    addresses = re.findall(r"metrics on http://(\S+)/metrics", supervisor.output)
    assert sorted(scrape(each)["noeta_claims_held",] for each in addresses) == [0, 1]
    until_health(supervisor.address, HealthCheckResponse.SERVING)
    supervisor.signal(signal.SIGTERM)
    supervisor.expect("draining")
    # A service manager signals the runners too, perhaps after their drain has begun.
    for process in everyone:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    until_health(supervisor.address, HealthCheckResponse.NOT_SERVING)
    journal.release()

    assert supervisor.wait() == 0, supervisor.output
    assert cluster.client().events(task_id)[-1].event.tool_finished.result.content[0].text == "paid"
    assert_all_exit(everyone)


@pytest.mark.long
@pytest.mark.parametrize(("last", "code"), [(signal.SIGINT, 1), (signal.SIGKILL, -9)])
def test_no_runner_outlives_a_supervisor_that_stops_at_once(paying, last, code):
    supervisor, _ = paying
    everyone = supervisor.children()
    supervisor.signal(signal.SIGINT)
    supervisor.expect("draining")
    supervisor.signal(last)
    assert supervisor.wait() == code
    assert_all_exit(everyone)


@pytest.mark.long
def test_dead_runners_are_replaced_and_their_tasks_go_on_without_waiting_for_a_lease(
    cluster, journal, paying
):
    supervisor, task_id = paying
    for pid in runner_pids(supervisor):
        os.kill(pid, signal.SIGKILL)
    supervisor.expect(r"runner \d of 2 was killed by signal 9; starting it again in 0.25 s")
    assert cluster.client().wait(task_id).answer == "sold"
    assert len(journal.of("pay")) == 1
    everyone = supervisor.children()
    supervisor.kill()
    assert_all_exit(everyone)


@pytest.mark.long
def test_a_replacement_that_cannot_load_is_tried_again_ever_more_slowly(cluster):
    (app := cluster.workspace / "app.py").write_text(APP)
    store = cluster.store("--token=given-as-a-flag")
    supervisor = cluster.runner(app, "--processes=2", "--token=given-as-a-flag", "--store", store.address)
    assert not any("given-as-a-flag" in " ".join(each.cmdline()) for each in supervisor.children())
    app.write_text("def (")
    os.kill(runner_pids(supervisor)[0], signal.SIGKILL)
    supervisor.expect(r"could not start: cannot load .*SyntaxError.*again in 0.5 s")
    app.write_text(APP)
    supervisor.expect("is ready on")
    supervisor.signal(signal.SIGTERM)
    assert supervisor.wait() == 0, supervisor.output


@pytest.mark.long
def test_serve_reloads_every_process(cluster):
    (app := cluster.workspace / "app.py").write_text(APP)
    serve = cluster.start("serve", app, "--processes=2", "--reload", "--listen=127.0.0.1:0", "--http=off")
    cluster.address, before = serve.ready().address, serve.children()
    app.write_text(APP.replace("one", "two"))
    serve.expect("reloaded, hosting talk")
    assert_all_exit(before)
    assert len(set(runner_pids(serve))) == 4
    assert cluster.client().run("talk", "Hi").answer == "two"
    serve.signal(signal.SIGTERM)
    assert serve.wait() == 0, serve.output
