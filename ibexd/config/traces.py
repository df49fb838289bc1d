"""The `[traces]` table of `ibexd.toml`."""

from typing import Annotated

from msgspec import Meta

from ibexd.config.table import Seconds, Table
from ibexd.config.urls import check_endpoint


class TraceSettings(Table):
    endpoint: str | None = None  # an OTLP/HTTP receiver; None: no traces
    service_name: Annotated[str, Meta(min_length=1)] = "ibexd"
    sample: Annotated[float, Meta(ge=0, le=1)] = 1.0  # of requests that bring no traceparent
    timeout_seconds: Seconds = 5

    def __post_init__(self) -> None:
        if self.endpoint is not None:
            check_endpoint("endpoint", self.endpoint, "http://127.0.0.1:4318")
