"""The tables of `ibexd.toml`."""

import ipaddress
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, field

from ibexd.config.log import LogSettings
from ibexd.config.review import AlertSettings
from ibexd.config.table import Count, Seconds, Table
from ibexd.config.traces import TraceSettings
from ibexd.core.limits import Limits

_LIMITS = Limits()


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"'{text}' is not HOST:PORT, such as 127.0.0.1:8787")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ServerSettings(Table):
    listen: str = "127.0.0.1:8787"
    admin_listen: str = "127.0.0.1:8788"
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    force_nonstream: bool = False
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    allowed_hosts: tuple[str, ...] = ()  # besides loopback, for agents that have no keys

    max_request_bytes: Count = _LIMITS.max_request_bytes
    max_event_bytes: Count = _LIMITS.max_event_bytes
    max_held_bytes: Count = _LIMITS.max_held_bytes
    max_inflated_bytes: Count = _LIMITS.max_inflated_bytes
    # Each level of nesting is a frame on Python's stack.
    max_json_depth: Annotated[int, Meta(ge=8, le=768)] = _LIMITS.max_json_depth
    max_open_requests: Count = 4096

    connect_seconds: Seconds = 10
    upstream_silence_seconds: Seconds = 600  # models think for minutes before their first byte
    request_headers_seconds: Seconds = 30
    request_body_seconds: Seconds = 300
    keep_alive_seconds: Seconds = 75  # longer than the 60 s of load balancers, so they close first
    stalled_client_seconds: Seconds = 60
    replay_keep_alive_seconds: Seconds = 15
    drain_seconds: Seconds = 30

    @property
    def limits(self) -> Limits:
        return Limits(*(getattr(self, name) for name in Limits._fields))

    def __post_init__(self) -> None:
        for key in ("listen", "admin_listen"):
            try:
                Address.parse(getattr(self, key))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise ValueError("tls_cert_file and tls_key_file go together")


class DaemonSettings(Table):
    server: ServerSettings = field(default_factory=ServerSettings)
    log: LogSettings = field(default_factory=LogSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    traces: TraceSettings = field(default_factory=TraceSettings)
