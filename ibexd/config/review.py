"""An agent's `[[review]]` tables and the `[alerts]` table of `ibexd.toml`."""

from ibexd.config.table import Name, Table


class ReviewSettings(Table):
    name: Name
    url: str


class AlertSettings(Table):
    url: str | None = None
