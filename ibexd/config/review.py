"""An agent's `[[review]]` tables and the `[alerts]` table of `ibexd.toml`."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from ibexd.config.log import LogSettings
from ibexd.config.table import Count, Name, Seconds, Table
from ibexd.config.urls import check_endpoint
from ibexd.errors import ConfigError

AlertKind = Literal["flagged", "failed_closed", "drift"]
_Words = Annotated[str, Meta(pattern=r"\S")]


class ReviewSettings(Table):
    """A model with a rubric or, with neither, a webhook."""

    name: Name
    url: str
    model: _Words | None = None
    rubric: _Words | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    sample: Annotated[float, Meta(ge=0, le=1)] = 1.0
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 2
    timeout_seconds: Seconds = 60  # a local model may have to load first
    attempts: Annotated[int, Meta(ge=1, le=10)] = 3
    backoff_seconds: Annotated[float, Meta(gt=0, le=60)] = 1
    max_age_seconds: Seconds = 86400
    part_runes: Annotated[int, Meta(ge=500)] = 8000  # English of this size fits 4,096 tokens
    max_tokens: Count = 1024

    def __post_init__(self) -> None:
        check_endpoint("url", self.url, "http://127.0.0.1:11434/v1")
        if (self.model is None) != (self.rubric is None):
            raise ValueError("model and rubric go together; leave out both for a webhook")
        if self.api_key_env is not None and self.api_key_file is not None:
            raise ValueError("set only one of api_key_env and api_key_file")


class AlertSettings(Table):
    url: str | None = None
    url_env: str | None = None
    on: tuple[AlertKind, ...] = ("flagged", "failed_closed", "drift")
    interval_seconds: Seconds = 300  # between two messages about the same thing
    timeout_seconds: Seconds = 10
    drift_factor: Annotated[float, Meta(ge=1, le=1000)] = 2

    def __post_init__(self) -> None:
        if self.url is not None and self.url_env is not None:
            raise ValueError("set only one of url and url_env")
        if self.url is not None:
            _check_webhook("url", self.url)

    def wants(self, kind: AlertKind) -> bool:
        return self.enabled and kind in self.on

    @property
    def enabled(self) -> bool:
        return self.url is not None or self.url_env is not None

    def webhook(self) -> str | None:
        """The URL, from the file or the environment. It is a secret."""
        if self.url_env is None:
            return self.url
        url = os.environ.get(self.url_env, "").strip()
        try:
            _check_webhook(f"the environment variable {self.url_env}", url)
        except ValueError as error:
            raise ConfigError(f"alerts.url_env: {error}") from None
        return url


def require_logged_replies(reviews: Sequence[ReviewSettings], log: LogSettings) -> None:
    if reviews and log.bodies == "none":
        raise ConfigError(
            f"the review '{reviews[0].name}' reads replies from the log, which keeps none;"
            ' remove the review, or set bodies = "response" under [log] in ibexd.toml'
        )


def _check_webhook(key: str, url: str) -> None:
    check_endpoint(key, url, "https://hooks.example/services/ID")
