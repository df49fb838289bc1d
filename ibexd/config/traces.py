"""The `[traces]` table of `ibexd.toml`."""

from ibexd.config.table import Table


class TraceSettings(Table):
    endpoint: str | None = None
