import os
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ibexd.log.records import Finding
from ibexd.telemetry.metrics import Metrics
from tests.support.logs import request_record, verdict_on


def samples(body):
    """Values by the series' name, without its prefix, and its label values in label order."""
    return {
        (name.removeprefix("ibex_proxy_"), *(labels[key] for key in sorted(labels))): value
        for family in text_string_to_metric_families(body.decode())
        for name, labels, value, *_ in family.samples
    }


def test_a_request_feeds_its_series_and_only_its_own_instance():
    metrics, other = Metrics(), Metrics()
    request = request_record(
        model="named-by-client",
        path="/named-by-client",
        stream=True,
        headers_ms=500,
        duration_ms=2500,
        first_text_held_ms=20,
        input_tokens=7,
        output_tokens=-1,
        findings=(Finding("email", "content", "redact", 3),),
        slow_writes=2,
        skipped_stages=("glossary",),
    )
    metrics.observe(request)
    metrics.observe_review(verdict_on(request, "error"))
    metrics.count_log_drop("text")
    metrics.set_log_queue_depth(4)

    expected = {
        ("requests_total", "support", "ok", "chat"): 1,
        ("stream_duration_seconds_sum", "chat", "ok"): 2,
        ("first_text_held_seconds_sum", "support"): 0.02,
        ("tokens_total", "support", "input"): 7,
        ("findings_total", "redact", "support", "email"): 3,
        ("stream_backpressure_events_total",): 2,
        ("response_pipeline_stage_fail_open_total", "glossary"): 1,
        ("reviews_total", "support", "tone", "error"): 1,
        ("log_dropped_records_total", "text"): 1,
        ("log_queue_records",): 4,
    }
    assert samples(metrics.render()).items() >= expected.items()
    assert b"named-by-client" not in metrics.render()
    assert not any(samples(other.render()).values())


@pytest.mark.parametrize(
    ("outcome", "status", "client", "upstream"),
    [
        ("client_left", "client_disconnect", 1, 0),
        ("incomplete", "incomplete", 0, 1),
        ("blocked", "error", 0, 0),
        ("overflow", "error", 0, 0),
    ],
)
def test_only_streams_that_began_count_as_streams(outcome, status, client, upstream):
    metrics = Metrics()
    metrics.observe(request_record(outcome=outcome, stream=True, headers_ms=1, duration_ms=2))
    metrics.observe(request_record(outcome=outcome, stream=True))
    metrics.observe(request_record(outcome=outcome, headers_ms=1, duration_ms=2))
    values = samples(metrics.render())
    assert values["requests_total", "support", outcome, "chat"] == 3
    assert values["stream_duration_seconds_count", "chat", status] == 1
    assert values["stream_client_disconnects_total",] == client
    assert values["stream_upstream_disconnects_total",] == upstream


WORKERS = """
import os, sys
from ibexd.telemetry.metrics import Metrics
from ibexd.telemetry.sharing import SharedMetrics
from tests.support.logs import request_record

shared = SharedMetrics()
for _ in range(3):
    if not (pid := os.fork()):
        metrics = Metrics()
        metrics.observe(request_record())
        metrics.open_requests.inc()
        sys.exit()
    os.waitpid(pid, 0)
shared.forget(pid)
sys.stdout.buffer.write(Metrics().render())
sys.stderr.write(os.environ["PROMETHEUS_MULTIPROC_DIR"])
shared.close()
"""


def test_workers_add_up_and_a_dead_one_keeps_only_its_counts(pytestconfig):
    run = subprocess.run(
        [sys.executable, "-c", WORKERS], cwd=pytestconfig.rootpath, capture_output=True, check=True
    )
    values = samples(run.stdout)
    assert values["requests_total", "support", "ok", "chat"] == 3
    assert values["open_requests",] == 2
    assert run.stderr.startswith(b"/dev/shm/")
    assert not os.path.exists(run.stderr)
