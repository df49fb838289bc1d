import re
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ibexd.config.traces import TraceSettings
from ibexd.errors import ConfigError
from ibexd.log.records import Finding
from ibexd.telemetry.traces import open_traces
from tests.support.logs import request_record
from tests.support.receiver import Answer, receiver

TRACE, PARENT = "0af7" * 8, "b7ad" * 4


@pytest.fixture
def collector():
    with receiver() as server:
        yield server


def trace(collector, record=None, headers=(), **settings):
    """The traceparent for the upstream, and the spans that arrived."""
    traces = open_traces(TraceSettings(collector.url, **settings))
    handle = traces.begin(list(headers))
    traces.end(handle, record or request_record())
    traces.close()
    spans = [
        span
        for call in collector.calls
        for resource in ExportTraceServiceRequest.FromString(call.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    return handle.traceparent.decode(), spans


def attributes(span):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes
    }


def test_a_request_is_one_span_by_the_conventions(collector):
    findings = (Finding("email", "content", "redact", 2),)
    record = request_record(model="small", input_tokens=7, output_tokens=3, findings=findings)
    traceparent, (span,) = trace(collector, record, [(b"authorization", b"Bearer hush")])
    assert collector.calls[0].path == "/v1/traces"
    assert (span.name, span.kind, span.status.code) == ("chat small", span.SPAN_KIND_CLIENT, 0)
    assert traceparent.split("-")[1:3] == [span.trace_id.hex(), span.span_id.hex()]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
        "ibexd.request.id": record.id,
        "ibexd.findings.count": 2,
    }
    assert attributes(span).items() >= expected.items()
    assert b"hush" not in collector.calls[0].body


@pytest.mark.parametrize(
    ("fields", "name", "error"),
    [
        ({"path": "/v1beta/models/m:streamGenerateContent"}, "generate_content", None),
        ({"path": "/v1/completions", "status": 429}, "text_completion", "429"),
        ({"path": "/v1/files/hush", "method": "GET"}, "GET", None),
        ({"outcome": "blocked", "error": "blocked"}, "chat", "blocked"),
        ({"model": "m" * 9999, "input_tokens": 1 << 70}, "chat " + "m" * 251, None),
    ],
)
def test_names_and_errors(collector, fields, name, error):
    _, (span,) = trace(collector, request_record(**fields))
    assert (span.name, attributes(span).get("error.type")) == (name, error)
    assert (span.status.code == span.status.STATUS_CODE_ERROR) == bool(error)
    assert b"hush" not in collector.calls[0].body


def test_the_clients_trace_is_continued(collector):
    header = (b"Traceparent", f"00-{TRACE}-{PARENT}-01".encode())
    traceparent, (span,) = trace(collector, headers=[header], sample=0)
    assert traceparent == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert span.parent_span_id.hex() == PARENT


def test_an_unsampled_trace_is_passed_on_but_not_exported(collector):
    header = (b"traceparent", f"00-{TRACE}-{PARENT}-00".encode())
    traceparent, spans = trace(collector, headers=[header])
    assert re.fullmatch(f"00-{TRACE}-[0-9a-f]{{16}}-00", traceparent)
    assert not spans


@pytest.mark.parametrize("value", [b"", b"\xff\r\n", f"00-{'0' * 32}-{PARENT}-01".encode()])
def test_a_bad_traceparent_starts_a_new_trace(collector, value):
    traceparent, (span,) = trace(collector, headers=[(b"traceparent", value)])
    assert span.trace_id.hex() in traceparent
    assert not span.parent_span_id


def test_a_failing_collector_costs_one_line(collector, caplog):
    collector.answer = Answer(status=401)
    trace(collector)
    assert [(each.name, each.exc_info) for each in caplog.records] == [("ibexd", None)]


def test_a_stuck_collector_does_not_hold_up_closing(collector):
    collector.gate.clear()
    _, spans = trace(collector, timeout_seconds=0.5)
    assert spans


def test_proxies_from_the_environment_are_ignored(collector, monkeypatch):
    with receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        _, spans = trace(collector)
    assert spans
    assert not proxy.calls


def test_traces_are_off_unless_configured():
    assert open_traces(TraceSettings()) is None


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "ibexd.telemetry.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.context", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[otel\]'"):
        open_traces(TraceSettings("http://127.0.0.1:1"))
