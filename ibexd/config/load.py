"""Turns a configuration folder and the command line into the agents that a daemon serves."""

import logging
import os
import ssl
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ibexd.config.agent import AgentSettings, GuardSettings, UpstreamSettings
from ibexd.config.files import blaming, convert, read_key, read_text, read_toml
from ibexd.config.policy import build_document_stages, build_policy
from ibexd.config.review import require_logged_replies
from ibexd.config.server import DaemonSettings, ServerSettings
from ibexd.config.table import Name
from ibexd.core.reply.document import DocumentPlugin
from ibexd.core.text.policy import Policy
from ibexd.errors import ConfigError

logger = logging.getLogger("ibexd")

MAIN_FILE = "ibexd.toml"
DEFAULT_AGENT = "default"
BUILT_IN_UPSTREAMS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "ollama": "http://127.0.0.1:11434",
}


@dataclass(frozen=True)
class Agent:
    """An agent with everything that its file refers to read and checked."""

    name: str
    settings: AgentSettings
    policy: Policy
    document_stages: tuple[DocumentPlugin, ...]
    trusted_ca: str | None  # PEM text
    provider_key: str | None = field(repr=False)
    review_keys: Mapping[str, str | None] = field(repr=False)
    quarantined: tuple[str, ...] = field(repr=False)  # with the lines of `quarantine_file`

    def __reduce__(self) -> tuple[Callable[..., "Agent"], tuple[object, ...]]:
        """A policy is compiled, so another process builds its own. It reads no file for that."""
        read = self.trusted_ca, self.provider_key, self.review_keys, self.quarantined
        return _build_agent, (self.name, self.settings, self.policy.provider_keys, *read)


@dataclass(frozen=True)
class Config:
    settings: DaemonSettings
    agents: Mapping[str, Agent]
    folder: Path  # what relative file names start from

    @property
    def server(self) -> ServerSettings:
        return self.settings.server

    def require_keys(self, listener: object) -> None:
        """Call this for a listener that is not loopback."""
        for name, agent in self.agents.items():
            if not agent.settings.keys_sha256:
                raise ConfigError(
                    f"the agent '{name}' has no keys, which only a loopback listener allows, and"
                    f" {listener} is not one; add a key with 'ibexd key new {name}'"
                )


def load_config(
    folder: Path | None = None,
    *,
    upstream: str | None = None,
    server: Mapping[str, Any] | None = None,
    with_keys: bool = True,
) -> Config:
    """`upstream` and `server` come from the command line, and win over the files.

    Without `with_keys` no credential is read, for commands that only need the policy.
    """
    files = agent_files(folder) if folder else {}
    main_file = folder / MAIN_FILE if folder else None
    settings = _read_settings(main_file, server)
    described = _describe_agents(folder, files, upstream)
    base = folder or Path()
    keys: dict[str, str | None] = dict.fromkeys(described)
    if with_keys:
        with blaming(main_file):
            settings.alerts.webhook()  # so that a missing one shows now, not at the first alert
        for name, (source, agent) in described.items():
            with blaming(f"{source}: upstream"):
                keys[name] = _read_provider_key(agent.upstream, base)

    agents = {}
    for name, (source, agent) in described.items():
        with blaming(source):
            require_logged_replies(agent.review, settings.log)
            agents[name] = _build_agent(
                name,
                agent,
                provider_keys=filter(None, keys.values()),
                trusted_ca=_read_ca(agent.upstream.ca_file, base),
                provider_key=keys[name],
                review_keys=_read_review_keys(agent, base) if with_keys else {},
                quarantined=_read_quarantine(agent.guard, base),
            )
    return Config(settings, agents, base)


def _read_settings(main_file: Path | None, flags: Mapping[str, Any] | None) -> DaemonSettings:
    data = read_toml(main_file) if main_file and os.path.lexists(main_file) else {}
    settings = convert(data, DaemonSettings, main_file)
    server = settings.server
    for key, value in (flags or {}).items():  # one at a time, so that an error names its flag
        flag = f"--{key.replace('_', '-')}"
        server = convert(msgspec.to_builtins(server) | {key: value}, ServerSettings, flag)
    return msgspec.structs.replace(settings, server=server)


def _build_agent(
    name: str,
    settings: AgentSettings,
    provider_keys: Iterable[str],
    trusted_ca: str | None,
    provider_key: str | None,
    review_keys: Mapping[str, str | None],
    quarantined: tuple[str, ...],
) -> Agent:
    policy = build_policy(settings.guard, quarantined, provider_keys)
    stages = build_document_stages(settings.guard)
    return Agent(name, settings, policy, stages, trusted_ca, provider_key, review_keys, quarantined)


def _describe_agents(
    folder: Path | None, files: Mapping[str, Path], upstream: str | None
) -> dict[str, tuple[object, AgentSettings]]:
    """Each agent's settings, and where they came from."""
    found: dict[str, tuple[object, dict[str, Any]]] = {
        name: (path, read_toml(path)) for name, path in files.items()
    }
    if upstream is not None:
        source, data = found.get(DEFAULT_AGENT, ("--upstream", {}))
        if isinstance(table := data.setdefault("upstream", {}), dict):
            table["url"] = upstream
        found[DEFAULT_AGENT] = source, data
    if not found:
        if folder and ((folder / "agents").exists() or not (folder / MAIN_FILE).exists()):
            raise ConfigError(f"{folder}: there is no agents/NAME.toml; 'ibexd init' writes one")
        for name, url in BUILT_IN_UPSTREAMS.items():
            found[name] = "built-in", {"upstream": {"url": url}}
    return {
        name: (source, convert(data, AgentSettings, source))
        for name, (source, data) in found.items()
    }


def agent_files(folder: Path) -> dict[str, Path]:
    """Each agent's file, by the agent's name."""
    beside = _listing(folder)
    within = _listing(folder / "agents") if folder / "agents" in beside else []
    found: dict[str, Path] = {}
    for path in [*within, *beside]:
        if path.parent != folder and path.suffix.lower() == ".toml":
            try:
                msgspec.convert(path.stem, Name)
            except msgspec.ValidationError:
                raise ConfigError(
                    f"{path}: an agent's name is up to 64 letters, digits, '.', '_' and '-'"
                ) from None
            if found.setdefault(path.stem, path) != path:
                raise ConfigError(f"{path}: {found[path.stem].name} is the same agent")
        elif ".toml" in path.name.lower() and path != folder / MAIN_FILE:
            logger.warning("%s is not read: only %s and agents/NAME.toml are", path, MAIN_FILE)
    return found


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except FileNotFoundError:
        raise ConfigError(f"{folder}: the folder does not exist; 'ibexd init' makes one") from None
    except NotADirectoryError:
        raise ConfigError(
            f"{folder}: this is a file; give the folder that holds {MAIN_FILE} and agents/"
        ) from None
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}") from None


def _read_provider_key(upstream: UpstreamSettings, folder: Path) -> str | None:
    return read_key(
        folder,
        env=upstream.api_key_env,
        file=upstream.api_key_file,
        credential=upstream.api_key_credential,
    )


def _read_review_keys(agent: AgentSettings, folder: Path) -> dict[str, str | None]:
    return {
        review.name: read_key(folder, env=review.api_key_env, file=review.api_key_file)
        for review in agent.review
    }


def _read_quarantine(guard: GuardSettings, folder: Path) -> tuple[str, ...]:
    if guard.quarantine_file is None:
        return guard.quarantine
    with blaming("guard.quarantine_file"):
        text = read_text(path := folder / guard.quarantine_file)
    if not text.strip():
        logger.warning("%s is empty, so it quarantines nothing", path)
    return (*guard.quarantine, *text.split("\n"))


def _read_ca(name: str | None, folder: Path) -> str | None:
    if name is None:
        return None
    with blaming("upstream.ca_file"):  # bundles carry comments in any script
        pem = read_text(path := folder / name).encode("ascii", "ignore").decode()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"upstream.ca_file: {path} holds no PEM certificate") from None
    return pem
