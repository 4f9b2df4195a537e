"""`replan worker` beside the embedded server. tests/production/cluster has it among shared services."""

import asyncio
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from temporalio.api.common.v1 import Payload

from replan.activities.ledger.context import Context
from replan.activities.ledger.roster import Roster
from replan.activities.ledger.store import Ledger
from replan.client.create import create
from replan.planner.errors import BadInput
from replan.planner.plan.model import Plan
from replan.workflows.payloads import converter, run_of, workflow_id
from replan.workflows.settings import pool_of
from support.cli import outputs, until
from support.topology import free_port

KEY = "0123456789abcdef" * 2


@pytest.fixture
def collector():
    """Takes OTLP over HTTP."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_worker_takes_its_queues_nodes_reports_on_itself_and_drains(fresh, collector):
    fresh.env |= {"REPLAN_SIGNING_KEY": KEY, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "WHERE": "command"}
    metrics, where = f"127.0.0.1:{free_port()}", "echo $WHERE$REPLAN_SIGNING_KEY"
    options = ("--queue", "gpu", "--queue", "default", "--metrics", metrics, "--json-logs", "--json")
    worker = fresh.start("worker", *options, env={"WHERE": "worker"})
    assert worker.stdout.readline()

    mixed = {"a": {"run": where}, "b": {"needs": "a", "queue": "gpu", "run": where}, "c": {"needs": "b", "run": where}}
    assert outputs(fresh.run({"nodes": mixed}, "--no-workers")) == {"a": "command", "b": "worker", "c": "command"}

    wait = "touch began; until [ -e go ]; do sleep 0.02; done; echo $WHERE >> log"
    fresh.write("handed.json", {"nodes": {"a": {"run": wait}, "b": {"needs": "a", "run": "echo b >> log"}}})
    assert fresh.json("run", "handed.json", "--id", "handed", "--detach")["status"] == "running"
    until((fresh.dir / "began").exists)
    wanted = ["replan_attempts_under_way", "replan_events", "temporal_activity_execution_latency"]
    until(lambda: all(name in httpx.get(f"http://{metrics}/metrics", trust_env=False).text for name in wanted))
    worker.send_signal(signal.SIGTERM)
    with Ledger() as ledger:
        until(lambda: not Roster(ledger, Context.of(ledger.run("handed")).pool).queues())
        fresh.write("go", "")
        lines = [json.loads(line) for line in fresh.finish(worker).stderr.splitlines()]
        assert (ledger.receipt("handed", "a", 1).stage, fresh.lines("log")) == ("finished", ["worker"])
    assert ("handed", "a", "executing") in [(each.get("run"), each.get("node"), each.get("event")) for each in lines]
    landed = next(span for span in collector.spans if span.name == "RunActivity:land" and "handed" in str(span))
    assert landed.trace_id in [span.trace_id for span in collector.spans if span.name == "StartWorkflow:replan"]


@pytest.mark.parametrize(
    ("nodes", "options", "setting", "message"),
    [
        ({"a": {"run": "true", "queue": "gpu"}}, {}, {}, "replan worker --queue gpu"),
        ({"a": {"run": "true", "alternatives": [{"nodes": {"a": {"queue": "big"}}}]}}, {}, {}, "--queue big"),
        ({"a": {"run": "true"}}, {"workers": True}, {}, "default queue"),
        ({"a": {"call": lambda: 1}}, {"workers": True}, {}, "cannot be imported"),
        ({"a": {"run": "true"}}, {}, {"REPLAN_WORKERS": "yes"}, "auto, always or never"),
        ({"a": {"run": "true"}}, {}, {"REPLAN_SIGNING_KEY": "short"}, "at least 32"),
        ({"a": {"run": "true"}}, {}, {"REPLAN_SIGNING_KEY_FILE": "absent"}, "cannot be read"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_run(tmp_path, monkeypatch, nodes, options, setting, message):
    for name, value in setting.items():
        monkeypatch.setenv(name, value)
    with Ledger() as ledger:
        with pytest.raises(BadInput, match=message):
            create(ledger, Plan(nodes=nodes), "r", tmp_path, **options)
        assert ledger.runs() == []


def test_with_a_signing_key_the_database_alone_signs_nothing(tmp_path, monkeypatch):
    plan, payload = Plan(nodes={"a": {"run": "true"}}), Payload(data=b'"hello"')
    with Ledger() as ledger:
        old = create(ledger, plan, "old", tmp_path).run
        (tmp_path / "key").write_text(KEY + "\n")
        monkeypatch.setenv("REPLAN_SIGNING_KEY_FILE", str(tmp_path / "key"))
        run = create(ledger, plan, "new", tmp_path).run
        assert KEY not in run.model_dump_json()
        from_database = run.model_copy(update={"context": old.context})
        codec, readers = (converter(ledger, each).payload_codec for each in (run, from_database))
        signed, forged = (asyncio.run(each.encode([payload]))[0] for each in (codec, readers))
        assert payload.data not in signed.data
        assert [each.data for each in asyncio.run(codec.decode([signed, forged]))] == [payload.data, b"null"]
        with pytest.raises(BadInput, match="not a run of these workers"):
            run_of(ledger, pool_of(ledger), workflow_id(old))
        (tmp_path / "key").write_text(KEY[::-1])
        with pytest.raises(BadInput, match="another one is set here"):
            converter(ledger, run)
