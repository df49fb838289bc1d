"""The `[log]` table of `ibexd.toml`."""

from typing import Annotated, Literal

from msgspec import Meta

from ibexd.config.table import Count, Table


class LogSettings(Table, frozen=True):
    bodies: Literal["none", "response", "all"] = "response"
    max_text_bytes: Count = 1 << 20
    required: bool = False  # refuse new requests while records cannot be written
    retention_days: Annotated[float, Meta(gt=0, le=36500)] = 30
    retention_bytes: Count = 5 << 30
    segment_bytes: Count = 64 << 20
