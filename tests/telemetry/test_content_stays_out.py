import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from noeta_server import workflow
from tests.support.servers.processes import open_cluster
from tests.support.servers.scraping import scrape

CANARY = "canary-7f3a"


@pytest.fixture
def collector():
    """An OTLP endpoint, and the bodies that it has received."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_real_servers_report_every_failure_and_quote_none(tmp_path, collector):
    endpoint, bodies = collector
    flags = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--runner-metrics=127.0.0.1:0"]
    app, env = Path(__file__).with_name("leaky_app.py"), {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    with open_cluster(tmp_path) as cluster:
        servers = cluster.start("serve", app, *flags, "--log-format=json", env=env)
        addresses = [servers.expect(r"metrics on http://(\S+)/metrics")[1] for _ in range(2)]
        cluster.address = servers.ready().address
        with TracerProvider().get_tracer("test").start_as_current_span("caller") as caller:
            outcome = cluster.client().run("flow", CANARY)
        store, runner = map(scrape, addresses)
        servers.signal(signal.SIGTERM)
        assert servers.wait() == 0
        secrets = (CANARY, cluster.token)

    assert CANARY in outcome.error
    everything = f"{servers.output} {store} {runner} {bodies}"
    assert not any(secret in everything for secret in secrets), everything
    assert store["noeta_claims_total", "default"] >= 2
    assert any(key[0] == "noeta_tokens_total" for key in runner)

    trace_id = f"{caller.context.trace_id:032x}"
    lines = [json.loads(line) for line in servers.output.splitlines() if not line.startswith("noeta ready")]
    raised = {line["exception"].split()[0]: line for line in lines if "exception" in line}
    assert set(raised) == {"ValueError", "KeyError", "RuntimeError", "LookupError"}
    assert raised["KeyError"]["trace_id"] == raised["LookupError"]["trace_id"] == trace_id
    assert raised["LookupError"]["task_id"] == outcome.task_id
    assert "leaky_app.py" in raised["LookupError"]["exception"]
    assert "using postgresql://app:***@db/shop" in servers.output

    exported = ExportTraceServiceRequest.FromString(b"".join(bodies)).resource_spans
    spans = [span for resource in exported for scope in resource.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {trace_id}
    failed = {span.name for span in spans if span.status.code == span.status.STATUS_CODE_ERROR}
    assert {"lookup", "execute_tool leak", "invoke_agent leaky", "invoke_workflow flow"} <= failed


@pytest.mark.parametrize("asked", [False, True])
async def test_an_applications_own_handlers_get_the_text_only_on_request(
    client, host, caplog, monkeypatch, asked
):
    @workflow
    async def flow(ctx, text):
        raise LookupError(text)

    monkeypatch.setenv("NOETA_LOG_ERROR_TEXT", str(int(asked)))
    await host(flow)
    await client.run("flow", CANARY)
    assert "LookupError" in caplog.text and (CANARY in caplog.text) == asked


def test_unused_telemetry_loads_no_library():
    script = """
import sys, noeta_server.process.servers, noeta_server.rpc.server, noeta_server.runner
with noeta_server.process.servers.traced_as_configured():
    print([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
