"""The Prometheus series.

Every label value comes from the configuration or from a fixed list, never from a client or an
upstream. That bounds the number of series, and keeps scanned text out of them.
"""

from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    multiprocess,
)

from ibexd.log.records import RequestRecord, ReviewRecord
from ibexd.log.totals import plausible_tokens
from ibexd.telemetry.sharing import is_shared

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PREFIX = "ibex_proxy_"
_DURATION_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_HELD_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_STREAM_STATUS = {"ok": "ok", "incomplete": "incomplete", "client_left": "client_disconnect"}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.open_requests = self._gauge("open_requests", "Requests under way.")
        self.tasks = self._gauge("tasks", "Tasks alive in the event loop.")
        self._log_queue = self._gauge("log_queue_records", "Log records waiting for the disk.")
        self._slow_writes = self._counter(
            "stream_backpressure_events", "Client writes that took 50 ms or more."
        )
        self._client_disconnects = self._counter(
            "stream_client_disconnects", "Streams that the client left."
        )
        self._upstream_disconnects = self._counter(
            "stream_upstream_disconnects", "Streams that the upstream cut short."
        )
        self._broken_seals = self._counter(
            "broken_seals", "Seals on signed text that could not be opened or honoured."
        )

        # Each of these takes its label values; `labels` costs more than the count that follows.
        self._requests = cache(
            self._counter("requests", "Finished requests.", "agent", "provider", "outcome").labels
        )
        self._findings = cache(
            self._counter("findings", "Matches of a rule.", "agent", "rule", "action").labels
        )
        self._tokens = cache(
            self._counter("tokens", "Tokens that the upstream reported.", "agent", "side").labels
        )
        self._skipped_stages = cache(
            self._counter(
                "response_pipeline_stage_fail_open", "Non-critical stages skipped.", "stage"
            ).labels
        )
        self._reviews = cache(
            self._counter("reviews", "Verdicts of reviewers.", "agent", "name", "result").labels
        )
        self._log_drops = cache(
            self._counter("log_dropped_records", "Records lost to the log.", "type").labels
        )
        self._stream_seconds = cache(
            self._histogram(
                "stream_duration_seconds",
                "From the response headers to the end of a stream, hold time included.",
                _DURATION_BUCKETS,
                "provider",
                "status",
            ).labels
        )
        self._first_text_held_seconds = cache(
            self._histogram(
                "first_text_held_seconds",
                "Time that holding added to a reply's first text.",
                _HELD_BUCKETS,
                "agent",
            ).labels
        )
        for record_type in ("text", "request", "review"):
            self._log_drops(record_type)  # starts at zero, so that `increase` sees the first loss

    def observe(self, request: RequestRecord) -> None:
        agent = request.agent
        self._requests(agent, request.api, request.outcome).inc()
        if request.stream and request.headers_ms is not None:
            self._observe_stream(request, (request.duration_ms - request.headers_ms) / 1000)
        if request.first_text_held_ms is not None:
            self._first_text_held_seconds(agent).observe(request.first_text_held_ms / 1000)
        if tokens := plausible_tokens(request.input_tokens):
            self._tokens(agent, "input").inc(tokens)
        if tokens := plausible_tokens(request.output_tokens):
            self._tokens(agent, "output").inc(tokens)
        for finding in request.findings:
            self._findings(agent, finding.rule, finding.action).inc(finding.count)
        for stage in request.skipped_stages:
            self._skipped_stages(stage).inc()
        if request.slow_writes:
            self._slow_writes.inc(request.slow_writes)
        if request.broken_seals:
            self._broken_seals.inc(request.broken_seals)

    def observe_review(self, review: ReviewRecord) -> None:
        self._reviews(review.agent, review.name, review.result).inc()

    def set_log_queue_depth(self, records: int) -> None:
        self._log_queue.set(records)

    def count_log_drop(self, record_type: str) -> None:
        self._log_drops(record_type).inc()

    def render(self) -> bytes:
        """The body of `/metrics`, of type `CONTENT_TYPE`."""
        registry = self._registry
        if is_shared():
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def _observe_stream(self, request: RequestRecord, seconds: float) -> None:
        status = _STREAM_STATUS.get(request.outcome, "error")
        self._stream_seconds(request.api, status).observe(seconds)
        if request.outcome == "client_left":
            self._client_disconnects.inc()
        elif request.outcome == "incomplete":
            self._upstream_disconnects.inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(_PREFIX + name, meaning, registry=self._registry, multiprocess_mode="livesum")

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(_PREFIX + name, meaning, labels, registry=self._registry, buckets=buckets)
