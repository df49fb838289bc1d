"""One span for each request, named by the GenAI conventions and exported over OTLP/HTTP."""

import logging
import socket
import threading
import uuid
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import requests
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from ibexd.config.traces import TraceSettings
from ibexd.log.records import RequestRecord
from ibexd.log.totals import plausible_tokens

logger = logging.getLogger("ibexd")

_MAX_ATTRIBUTE_RUNES = 256  # a client chooses the model's name
# The conventions name the provider by the API that is spoken, whoever serves it.
_PROVIDERS = {
    "chat": "openai",
    "responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gcp.gemini",
    "ollama": "ollama",
}
# By how the path ends.
_OPERATIONS = {
    "chat": ("/chat/completions", "/responses", "/messages", "/api/chat"),
    "text_completion": ("/completions", "/api/generate"),
    "generate_content": (":generateContent", ":streamGenerateContent"),
    "embeddings": ("/embeddings", "/api/embed", ":embedContent", ":batchEmbedContents"),
}
_propagator = TraceContextTextMapPropagator()


class OpenSpan(NamedTuple):
    span: Span
    traceparent: bytes  # for the upstream request; empty under OTEL_SDK_DISABLED


class Traces:
    """`begin` and `end` never wait: a thread exports, and drops spans when its queue is full."""

    def __init__(self, endpoint: str, settings: TraceSettings) -> None:
        # The SDK logs tracebacks and URLs; `_Exporter` says what matters in one line.
        sdk_logger = logging.getLogger("opentelemetry")
        sdk_logger.handlers, sdk_logger.propagate = [logging.NullHandler()], False
        self._close_seconds = settings.timeout_seconds
        self._provider = TracerProvider(
            sampler=ParentBasedTraceIdRatio(settings.sample),
            resource=Resource.create(
                {
                    "service.name": settings.service_name,
                    "service.instance.id": str(uuid.uuid4()),
                    "host.name": socket.gethostname(),
                }
            ),
            shutdown_on_exit=False,
            span_limits=SpanLimits(max_attribute_length=_MAX_ATTRIBUTE_RUNES),
        )
        exporter = _Exporter(endpoint, settings.timeout_seconds)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("ibexd")

    def begin(self, headers: list[tuple[bytes, bytes]]) -> OpenSpan:
        """Continues the client's trace if it sent one valid `traceparent`, or else starts one."""
        sent = [value for name, value in headers if name.lower() == b"traceparent"]
        carrier = {"traceparent": sent[0].decode("latin-1")} if len(sent) == 1 else {}
        parent = _propagator.extract(carrier, Context())
        span = self._tracer.start_span("request", parent, SpanKind.CLIENT)
        onward: dict[str, str] = {}
        _propagator.inject(onward, set_span_in_context(span))
        return OpenSpan(span, onward.get("traceparent", "").encode())

    def end(self, handle: OpenSpan, record: RequestRecord) -> None:
        span = handle.span
        if span.is_recording():
            operation = _operation(record)
            name = f"{operation} {record.model}".strip() if operation else record.method
            span.update_name(name[:_MAX_ATTRIBUTE_RUNES])
            span.set_attributes(_attributes(record, operation))
            if _error_type(record):
                span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        """Sends what is queued. Blocks, for `timeout_seconds` at most."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(self._close_seconds)


class _Exporter(OTLPSpanExporter):
    def __init__(self, endpoint: str, seconds: float) -> None:
        url = urlsplit(endpoint)
        path = url.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        session = requests.Session()
        session.trust_env = False  # no proxies, no .netrc
        session.max_redirects = 0
        super().__init__(url._replace(path=path).geturl(), timeout=seconds, session=session)
        self._was_failing = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        failing = result is not SpanExportResult.SUCCESS
        if failing and not self._was_failing:
            logger.warning("traces: the receiver is down or refuses spans; they are being dropped")
        self._was_failing = failing
        return result


def _operation(record: RequestRecord) -> str | None:
    if record.method != "POST":
        return None
    return next((name for name, ends in _OPERATIONS.items() if record.path.endswith(ends)), None)


def _error_type(record: RequestRecord) -> str | None:
    if record.outcome not in ("ok", "client_left"):
        return record.error or record.outcome
    return str(record.status) if record.status >= 400 else None


def _attributes(record: RequestRecord, operation: str | None) -> dict[str, AttributeValue]:
    attributes: dict[str, AttributeValue | None] = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(record.api),
        "gen_ai.request.model": record.model or None,
        "gen_ai.request.stream": record.stream or None,
        "gen_ai.usage.input_tokens": plausible_tokens(record.input_tokens) or None,
        "gen_ai.usage.output_tokens": plausible_tokens(record.output_tokens) or None,
        "http.request.method": record.method,
        "http.response.status_code": record.status or None,
        "error.type": _error_type(record),
        "ibexd.request.id": record.id,
        "ibexd.agent": record.agent or None,
        "ibexd.upstream_model": record.upstream_model or None,
        "ibexd.outcome": record.outcome,
        "ibexd.findings.count": sum(finding.count for finding in record.findings),
        "ibexd.findings.rules": sorted({finding.rule for finding in record.findings}) or None,
        "ibexd.first_text_held_ms": record.first_text_held_ms,
    }
    return {key: value for key, value in attributes.items() if value is not None}
