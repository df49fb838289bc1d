"""Who may use an agent, and which credential goes to its upstream."""

import hashlib
import hmac
from collections.abc import Collection
from urllib.parse import unquote, urlsplit

from ibexd.config.agent import Auth
from ibexd.config.load import Agent
from ibexd.config.server import is_loopback
from ibexd.errors import Refused
from ibexd.proxy.client import Client, Headers

_KEY_HEADERS: dict[bytes, Auth] = {
    b"authorization": "bearer",
    b"x-api-key": "x-api-key",
    b"api-key": "api-key",
    b"x-goog-api-key": "x-goog-api-key",
}
_AUTH_BY_HOST: dict[str, Auth] = {
    "api.anthropic.com": "x-api-key",
    "api.openai.com": "bearer",
    "openrouter.ai": "bearer",
    ".openai.azure.com": "api-key",
}


def _in_header(name: bytes, value: bytes) -> str | None:
    if name not in _KEY_HEADERS:
        return None
    text = value.decode("latin-1")
    return text[7:].strip() if text[:7].lower() == "bearer " else text


def _in_query(pair: str) -> str | None:
    name, _, value = pair.partition("=")
    return unquote(value) if unquote(name) == "key" else None


def _is_agents(key: str | None, agent: Agent) -> bool:
    if not key:
        return False
    digest = hashlib.sha256(key.encode()).hexdigest()
    return any(hmac.compare_digest(digest, own.lower()) for own in agent.settings.keys_sha256)


def offered_keys(client: Client, query: list[str]) -> list[str]:
    found = [*(_in_header(*header) for header in client.headers), *map(_in_query, query)]
    return [key for key in found if key]


def authorize(agent: Agent, client: Client, keys: list[str], hosts: Collection[str]) -> None:
    if agent.settings.keys_sha256:
        if not any(_is_agents(key, agent) for key in keys):
            raise Refused("the key is missing or not this agent's", status=401, code="invalid_key")
        return
    # Any web page can send a request to loopback, and through DNS even read the answer.
    origin = client.header(b"origin")
    if (
        not _is_local(f"//{client.header(b'host') or 'localhost'}", hosts)
        or (origin and not _is_local(origin, hosts))
        or (not origin and client.header(b"sec-fetch-site") == "cross-site")
    ):
        raise Refused(
            "an agent without keys takes no foreign Host or Origin; give it a key, or add the"
            " name to server.allowed_hosts",
            status=403,
            code="foreign_origin",
        )


def _is_local(url: str, hosts: Collection[str]) -> bool:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    return host == "127.0.0.1" or is_loopback(host) or host in map(str.lower, hosts)


def for_upstream(
    agent: Agent, headers: Headers, query: list[str], api: str, host: str, path: str
) -> tuple[Headers, list[str]]:
    """Without the agent's keys; and with the provider's key, if there is one, as the only one."""
    key = agent.provider_key
    if key is None and not agent.settings.keys_sha256:
        return headers, query

    def stays(offered: str | None) -> bool:
        return offered is None or (key is None and not _is_agents(offered, agent))

    kept = [header for header in headers if stays(_in_header(*header))]
    if key is not None:
        auth = agent.settings.upstream.auth or _expected_auth(key, headers, query, api, host, path)
        kept.append(
            (b"authorization", f"Bearer {key}".encode())
            if auth == "bearer"
            else (auth.encode(), key.encode())
        )
    return kept, [pair for pair in query if stays(_in_query(pair))]


def _expected_auth(
    key: str, headers: Headers, query: list[str], api: str, host: str, path: str
) -> Auth:
    if key.startswith(("ya29.", "sk-ant-oat", "eyJ")):  # OAuth tokens, which are not API keys
        return "bearer"
    for suffix, auth in _AUTH_BY_HOST.items():
        if host.endswith(suffix):
            return auth
    names = {name for name, _ in headers}
    if "/openai/deployments/" in path:
        return "api-key"
    if api == "anthropic" or (api == "other" and b"anthropic-version" in names):
        return "x-api-key"
    if api == "gemini":
        return "x-goog-api-key"
    if api != "other":
        return "bearer"
    # On a route that many APIs share, the client's own way shows which one this is.
    ways = [auth for name, auth in _KEY_HEADERS.items() if name in names]
    return ways[0] if ways else "x-goog-api-key" if any(map(_in_query, query)) else "bearer"
