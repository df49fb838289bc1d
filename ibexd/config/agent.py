"""The tables of `agents/NAME.toml`."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from ibexd.config.review import ReviewSettings
from ibexd.config.table import Count, Name, Table
from ibexd.config.urls import check_url

MAX_BUFFER_RUNES = 1 << 20

Action = Literal["redact", "block", "flag"]
Auth = Literal["bearer", "x-api-key", "api-key", "x-goog-api-key"]
Runes = Annotated[int, Meta(gt=0, le=MAX_BUFFER_RUNES)]


class UpstreamSettings(Table):
    url: str
    api_key_env: str | None = None
    api_key_file: str | None = None
    api_key_credential: str | None = None  # a name given to systemd's LoadCredential
    auth: Auth | None = None  # None: the way that the API being called expects
    ca_file: str | None = None
    proxy: str | None = None

    def __post_init__(self) -> None:
        check_url("url", self.url, ("http", "https"), "https://api.openai.com")
        parts = urlsplit(self.url)
        if parts.query or parts.fragment or "@" in parts.netloc:
            raise ValueError("url takes no query or credentials; name the key with api_key_env")
        if self.proxy is not None:
            check_url("proxy", self.proxy, ("http",), "http://proxy.example:3128")
        if [self.api_key_env, self.api_key_file, self.api_key_credential].count(None) < 2:
            raise ValueError("set only one of api_key_env, api_key_file and api_key_credential")


class RuleSettings(Table):
    name: Name
    pattern: str
    action: Action | None = None
    description: str = ""


class StageSettings(Table):
    path: Annotated[str, Meta(pattern=r"^[\w.]+[:.]\w+\Z")]  # package.module:Class
    name: Name | None = None  # None: the class's own
    critical: bool | None = None  # None: the class's own, or true
    options: dict[str, Any] = field(default_factory=dict)


class GuardSettings(Table):
    packs: tuple[Literal["secrets", "pii", "contact", "network"], ...] = (
        "secrets",
        "pii",
        "contact",
    )
    action: Action = "redact"
    actions: dict[str, Action] = field(default_factory=dict)  # by pack or by rule
    tool_calls: Action | None = None
    holdback: Literal["exact", "fixed"] = "exact"
    holdback_runes: Runes | None = None
    max_buffer_runes: Runes = 16384
    quarantine: tuple[str, ...] = ()
    quarantine_file: str | None = None
    allow: tuple[str, ...] = ()
    rules: tuple[RuleSettings, ...] = ()
    stages: tuple[StageSettings, ...] = ()
    document_stages: tuple[StageSettings, ...] = ()
    unscanned_paths: tuple[Annotated[str, Meta(pattern="^/")], ...] = ()
    mask_requests: bool = False
    restore_in_tools: tuple[str, ...] | None = None  # None: in every tool


class AgentSettings(Table):
    upstream: UpstreamSettings
    keys_sha256: tuple[Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z")], ...] = ()
    force_nonstream: bool | tuple[str, ...] = False
    max_concurrent_requests: Count | None = None
    models: dict[str, Annotated[str, Meta(min_length=1)]] = field(default_factory=dict)
    guard: GuardSettings = field(default_factory=GuardSettings)
    review: tuple[ReviewSettings, ...] = ()

    def __post_init__(self) -> None:
        named: dict[str, tuple[RuleSettings | ReviewSettings, ...]] = {
            "guard.rules": self.guard.rules,
            "review": self.review,
        }
        for key, tables in named.items():
            names = [table.name for table in tables]
            if repeated := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"two [[{key}]] tables are named '{min(repeated)}'")
