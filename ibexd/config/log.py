"""The `[log]` table of `ibexd.toml`."""

from typing import Literal

from ibexd.config.table import Table


class LogSettings(Table):
    bodies: Literal["none", "response", "all"] = "response"
    max_text_bytes: int = 1 << 20
    required: bool = False  # refuse new requests while records cannot be written
