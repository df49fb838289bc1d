"""An agent's `[[review]]` tables and the `[alerts]` table of `ibexd.toml`."""

from ibexd.config.table import Name, Table


class ReviewSettings(Table):
    name: Name
    url: str
    api_key_env: str | None = None
    api_key_file: str | None = None


class AlertSettings(Table):
    url: str | None = None
