"""Traces, metrics and logs of separate processes, read by the real decoders."""

import json
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from apps.core.telemetry import tracing
from tests.support import programs, schema
from tests.support.api import http_client
from tests.support.backends import PRODUCTION
from tests.support.furniture import MODEL_KEY, SHOP_TOKEN, furnish
from tests.support.instances import Instance
from tests.support.network import eventually, free_port
from tests.support.openai import calls, says
from tests.support.upstream import Answer, Upstream

TRACE, CALLER, WORD, TOKEN = "ab" * 16, "cd" * 8, "xylophone", "a-token-for-scrapers"


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


def spans_in(collector):
    return [
        {
            **values(batch.resource.attributes),
            **values(span.attributes),
            "name": span.name,
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
        }
        for request in collector.received
        for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
        if span.trace_id.hex() == TRACE
    ]


def scraped(port):
    client = http_client(f"http://127.0.0.1:{port}")
    assert (
        client.get("/metrics").status_code
        == client.get("/metrics", headers={"Authorization": "Bearer x"}).status_code
        == 401
    )
    text = client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    done = subprocess.run(
        [programs.find("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    return {
        (one.name, *one.labels.values()): one.value
        for family in text_string_to_metric_families(text)
        for one in family.samples
    }


@pytest.mark.postgres
@pytest.mark.redis
@pytest.mark.promtool
def test_one_trace_crosses_the_processes_and_each_has_metrics_and_json_logs(tmp_path, model, shop):
    with schema.postgres() as database, programs.redis() as redis, Upstream() as collector:
        collector.default, ports = Answer(b""), {"worker": free_port(), "clock": free_port()}
        variables = {
            **PRODUCTION,
            "SOIT_DATABASE_URL": database.url,
            "SOIT_REDIS_URL": redis,
            "SOIT_OTLP_URL": collector.url,
            "SOIT_METRICS_TOKEN": TOKEN,
        }
        with Instance(tmp_path, **variables) as soit:
            soit.command("migrate")
            for process, port in ports.items():
                soit.start(process, "--metrics-port", port)
            soit.serve()
            furnish(api := soit.admin(), shop, model)
            api.apply(agents=[{"name": "boss", "model": "fast", "agents": ["support"]}])
            model.will(
                calls(("support", {"input": WORD})),
                calls(("refund", {"order": WORD}), (WORD, {})),
                says(WORD),
            )
            headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "X-Request-Id": "mine"}
            run = api.post("/agents/boss/runs?wait=50", {"input": WORD}, headers=headers)
            eventually(lambda: scraped(ports["clock"])["soit_records_unsealed",] == 0)
            web, worker, clock = map(scraped, (soit.port, *ports.values()))
        # They have stopped, and so sent what they had.
        spans = spans_in(collector)

    by_id, [sent] = {span["id"]: span for span in spans}, shop.received
    path = [tool := by_id[sent.headers["traceparent"].split("-")[2]]]
    while path[-1]["parent"] != CALLER:
        path.append(by_id[path[-1]["parent"]])
    assert [(span["name"], span["soit.process"]) for span in path] == [
        ("soit.tool.invoke", "worker"),
        *[("soit.agent.run", "worker")] * 2,
        ("soit.request", "web"),
    ]
    assert (tool["gen_ai.operation.name"], tool["gen_ai.tool.name"]) == ("execute_tool", "tool:http:refund")
    assert (tool["soit.workspace.id"], tool["soit.tenant.id"][:4], tool["soit.step.key"]) == (
        run["workspace_id"],
        "ten_",
        "turn-1/tool-1",
    )
    assert (path[2]["gen_ai.agent.name"], path[2]["soit.run.id"]) == ("boss", run["id"])
    assert path[3]["http.route"] == "/api/v1/agents/{name}/runs"
    asked = [span for span in spans if span["name"] == "soit.model.invoke"]
    assert [(span["gen_ai.request.model"], span["gen_ai.usage.output_tokens"] > 0) for span in asked] == [
        ("fast-1", True)
    ] * 4
    assert [span["soit.gate"] for span in spans if "soit.gate" in span] == ["allowlist"]
    everything = b"".join(request.body for request in collector.received) + soit.log.encode()
    assert not any(text.encode() in everything for text in (WORD, SHOP_TOKEN, MODEL_KEY))

    assert web["soit_http_requests_total", "api", "2xx"] >= 5
    assert [
        worker["soit_runs_ended_total", "agent", "succeeded"],
        worker["soit_refusals_total", "allowlist"],
    ] == [2, 1]
    assert clock["soit_records_sealed_total",] > 5
    assert not any(
        "support" in label or "wsp_" in label for series in (*web, *worker, *clock) for label in series
    )

    logged = [json.loads(line) for line in soit.log.splitlines() if line.startswith("{")]
    mine = [(line["message"], line.get("run_id")) for line in logged if line.get("request_id") == "mine"]
    assert {("request", None), ("run ended", run["id"])} < set(mine)


@pytest.mark.parametrize(("share", "flags"), [("0", "00"), ("1", "01")])
def test_an_upstream_is_told_whether_the_trace_is_sampled(api, shop, settings, monkeypatch, share, flags):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", share)
    with Upstream() as collector:
        collector.default, settings.SOIT_OTLP_URL = Answer(b""), f"{collector.url}/{share}"
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}

        api.post("/tools/lookup/invoke", {"arguments": {"order": "7"}}, headers=headers)

        tracing._tracer(settings.SOIT_OTLP_URL).span_processor.shutdown()

    assert shop.received[0].headers["traceparent"].split("-")[1::2] == [TRACE, flags]
    assert bool(collector.received) == (flags == "01")


def test_tracing_is_off_by_default_and_production_metrics_need_a_token(server, api, shop, settings):
    api.invoke("refund", {"order": "7"})
    client = http_client(server)
    assert "traceparent" not in shop.received[0].headers
    assert "soit_seal_lag_seconds" in client.get("/metrics").text

    settings.SOIT_PRODUCTION = True

    assert client.get("/metrics").status_code == 403
