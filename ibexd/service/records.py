"""Hands what the proxy observes to the log, the metrics, the reviewers and the traces."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ibexd.config.load import Agent, Config
from ibexd.log.records import RequestRecord, TextRecord
from ibexd.log.service import RequestLog
from ibexd.proxy.client import Headers
from ibexd.review.service import Oversight
from ibexd.telemetry.metrics import Metrics
from ibexd.telemetry.traces import open_traces


class Recorder:
    def __init__(self, state_dir: Path, current: Callable[[], Config]) -> None:
        settings = current().settings
        self.metrics = Metrics()
        self.log = RequestLog(state_dir, settings.log, self.metrics)
        self.oversight = Oversight(state_dir, current, self.log, self.metrics)
        self.traces = open_traces(settings.traces)
        self._current = current

    def begin(self, headers: Headers) -> "_Recording":
        self.metrics.open_requests.inc()
        return _Recording(self, self.traces and self.traces.begin(headers))

    def obstacle(self) -> str | None:
        if self.log.problem and self._current().settings.log.required:
            return f"requests must be recorded (log.required), and {self.log.problem}"
        return None


class _Recording:
    def __init__(self, recorder: Recorder, span: Any) -> None:
        self.traceparent: bytes | None = span and span.traceparent
        self._recorder = recorder
        self._span = span
        self._has_reply_text = False

    def write(self, text: TextRecord) -> None:
        self._has_reply_text |= text.side == "response"
        self._recorder.log.write(text)

    def finish(self, record: RequestRecord, agent: Agent | None) -> None:
        recorder = self._recorder
        if agent and agent.settings.review and self._has_reply_text and record.status < 300:
            record.reviews = recorder.oversight.sample(agent)
        recorder.metrics.open_requests.dec()
        recorder.metrics.observe(record)
        recorder.log.write(record)
        recorder.oversight.notice(record)
        if recorder.traces:
            recorder.traces.end(self._span, record)
