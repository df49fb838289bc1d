"""A configuration, made ready to serve by."""

import ssl
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from ibexd.config.load import Config
from ibexd.errors import RequestFailed
from ibexd.service.tls import listener_context

# What sockets, processes, the log's writer and the exporter are made from, once.
FIXED_AT_START = {
    "server": ("listen", "admin_listen", "workers"),
    "log": ("retention_days", "retention_bytes", "segment_bytes"),
    "traces": ("endpoint", "service_name", "sample", "timeout_seconds"),
}
_WARM_UP = "I think it is a good plan, so on 2 March we do the 1250 tests (at 09:30) and go home."
_TLS_KEYS = ("tls_cert_file", "tls_key_file")


class Setup(NamedTuple):
    config: Config
    tls: ssl.SSLContext | None


def prepare(config: Config) -> Setup:
    """Also compiles the rules that any reply needs, so that the first does not wait for them."""
    for agent in config.agents.values():
        agent.policy.suspects(_WARM_UP)
        with suppress(RequestFailed):  # an operator's rule may run away even on this
            for scan in agent.policy.scans():
                for start in range(0, len(_WARM_UP), 4):
                    scan.feed(_WARM_UP[start : start + 4])
    return Setup(config, listener_context(config))


def keep_fixed(running: Config, loaded: Config) -> tuple[Config, list[str]]:
    """`loaded` without the changes that need a restart, and the keys of those changes."""
    fixed: dict[str, tuple[str, ...]] = dict(FIXED_AT_START)
    if (running.server.tls_cert_file is None) != (loaded.server.tls_cert_file is None):
        fixed["server"] += _TLS_KEYS  # a certificate may change, but not the URLs' scheme
    tables, postponed = {}, []
    for name, keys in fixed.items():
        old, new = getattr(running.settings, name), getattr(loaded.settings, name)
        kept = {key: getattr(old, key) for key in keys if getattr(old, key) != getattr(new, key)}
        tables[name] = structs.replace(new, **kept)
        postponed += [f"{name}.{key}" for key in kept]
    return replace(loaded, settings=structs.replace(loaded.settings, **tables)), postponed
