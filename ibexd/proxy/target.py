"""Where a request goes: its agent, and its address at that agent's upstream."""

import hmac
import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import unquote, urljoin, urlsplit

import httpx

from ibexd.config.load import DEFAULT_AGENT, Agent
from ibexd.core.reply.seal import Sealer
from ibexd.errors import Refused
from ibexd.proxy.transport import Route

# What some server or other would take for a step out of the upstream's path.
_ESCAPES = re.compile(r"(?:^|[/\\])\.\.?(?:[/\\;]|$)|[\x00-\x1f]")


class Target:
    """An agent as the proxy serves it."""

    def __init__(self, agent: Agent, secret: bytes, connect_seconds: float) -> None:
        upstream = agent.settings.upstream
        self.agent = agent
        self.prefix = "" if agent.name == DEFAULT_AGENT else f"/{agent.name}"
        self.url = httpx.URL(upstream.url)
        is_tls = self.url.scheme == "https"
        self.route = Route(
            self.url.raw_host.decode(),
            self.url.port or (443 if is_tls else 80),
            is_tls,
            agent.trusted_ca,
            upstream.proxy,
            connect_seconds,
        )
        self._base = self.url.raw_path.decode().rstrip("/")
        self._secret = secret

    @cached_property
    def sealer(self) -> Sealer:
        return Sealer(self._key_for("seal"))

    @cached_property
    def masking_key(self) -> bytes:
        return self._key_for("mask")

    def _key_for(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, f"{purpose}:{self.agent.name}".encode(), "sha256")

    def upstream_path(self, path: str) -> str:
        """A URL is often pasted with its `/v1`, which the client's path has too."""
        base = self._base
        for start in (slash.start() for slash in re.finditer("/", base)):
            if f"{path}/".startswith(f"{base[start:]}/"):
                return base[:start] + path
        return base + path or "/"

    def own_path(self, link: str, from_path: str) -> str | None:
        """The path through ibexd that leads where an upstream's link does, if there is one."""
        try:
            parts = urlsplit(
                urljoin(f"{self.url.scheme}://{self.url.netloc.decode()}{from_path}", link)
            )
            origin = httpx.URL(f"{parts.scheme}://{parts.netloc}")
        except (ValueError, httpx.InvalidURL):
            return None
        if (origin.scheme, origin.netloc) != (self.url.scheme, self.url.netloc):
            return None
        path = parts.path.removeprefix(self._base)
        if path.startswith("//") or self.upstream_path(path) != parts.path or path[:1] not in "/":
            return None
        return f"{self.prefix}{path}{'?' * bool(parts.query)}{parts.query}" or "/"


def find_target(targets: Mapping[str, Target], raw_path: str) -> tuple[Target, str]:
    """The agent that a path names, and the rest of the path. The upstream is never guessed."""
    if (
        not raw_path.startswith("/")
        or "#" in raw_path
        or _ESCAPES.search(unquote(unquote(raw_path)))
    ):
        raise Refused("the request's path must start with / and have no . or .. in it")
    name = raw_path[1:].partition("/")[0]
    if name in targets and name != DEFAULT_AGENT:
        return targets[name], raw_path[1 + len(name) :]
    if DEFAULT_AGENT in targets:
        return targets[DEFAULT_AGENT], raw_path
    raise Refused(
        "no agent is served at this path; a base URL is http://HOST:PORT/AGENT/...",
        status=404,
        code="unknown_agent",
    )
