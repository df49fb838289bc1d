"""`ibexd check`: whether the daemon would take a configuration, and what it would then do."""

from collections.abc import Iterable
from pathlib import Path
from statistics import mode

import click

from ibexd.cli.options import daemon_options, given, own_config_option
from ibexd.config.agent import AgentSettings, UpstreamSettings
from ibexd.config.load import DEFAULT_AGENT, Agent, Config, load_config
from ibexd.core.detect.literals import QUARANTINE
from ibexd.core.detect.stage import Match
from ibexd.core.text.policy import Policy
from ibexd.errors import printable
from ibexd.service.listeners import require_keys, resolve
from ibexd.service.tls import listener_context
from ibexd.telemetry.traces import open_traces


@click.command(short_help="Validate a configuration, and print its policies.")
@own_config_option
@daemon_options
@click.option(
    "--no-credentials", is_flag=True, help="Read no provider key or TLS file, such as in CI."
)
def check(config_dir: Path, upstream: str | None, no_credentials: bool, **flags: object) -> None:
    """Validate a configuration, and print each agent's effective policy.

    Give it the flags that the daemon gets, and as --listen the address of its socket unit.

    \b
      ibexd check --config /etc/ibexd
    """
    server = given(**flags)
    config = load_config(config_dir, upstream=upstream, server=server, with_keys=not no_credentials)
    resolve(config.server.admin_listen)
    require_keys(config, resolve(config.server.listen))
    if not no_credentials:
        listener_context(config)
    if traces := open_traces(config.settings.traces):
        traces.close()

    _print("daemon", _daemon_rows(config))
    for name, agent in config.agents.items():
        _print(f"agent {name}", _agent_rows(agent, config))
    click.echo(
        f"{config_dir} is valid" + ", as far as it shows without credentials" * no_credentials
    )


def _print(title: str, rows: dict[str, object]) -> None:
    click.echo(title)
    for label, value in rows.items():
        if value:
            click.echo(f"  {label:16}{printable(str(value))}")
    click.echo()


def _daemon_rows(config: Config) -> dict[str, object]:
    server, log = config.server, config.settings.log
    kept = {"none": "no text", "response": "replies, redacted", "all": "both sides, redacted"}
    return {
        "listen": server.listen + " with TLS" * bool(server.tls_cert_file),
        "admin": server.admin_listen,
        "workers": server.workers,
        "log": f"{kept[log.bodies]}; for {log.retention_days:g} days",
        "alerts": config.settings.alerts.enabled and _joined(config.settings.alerts.on),
        "traces": config.settings.traces.endpoint and "exported",
    }


def _agent_rows(agent: Agent, config: Config) -> dict[str, object]:
    """Quarantined strings and patterns may be secrets, so they are counted or named."""
    settings, guard, policy = agent.settings, agent.settings.guard, agent.policy
    quarantined = sum(bool(each.strip()) for each in agent.quarantined)
    stages = [*policy.plugins, *agent.document_stages]
    return {
        "path": "/" if agent.name == DEFAULT_AGENT else f"/{agent.name}/",
        "upstream": settings.upstream.url + " through a proxy" * bool(settings.upstream.proxy),
        "provider key": _key_source(settings.upstream),
        "client keys": len(settings.keys_sha256) or "none: open to anyone on this machine",
        "open requests": (most := settings.max_concurrent_requests) and f"at most {most}",
        "models": _joined(f"{asked} -> {sent}" for asked, sent in settings.models.items()),
        "forced whole": _forced(settings, config.server.force_nonstream),
        "packs": _joined(policy.packs) or "none",
        "custom rules": _joined(rule.name for rule in guard.rules),
        "quarantined": quarantined,
        "allowed values": len(guard.allow),
        "in text": _actions(policy, in_tool_call=False),
        "in tool calls": _actions(policy, in_tool_call=True),
        "holdback": f"a fixed window of {policy.window} runes" if policy.window else "exact",
        "buffer": f"{guard.max_buffer_runes} runes",
        "requests": "masked" if guard.mask_requests else "not masked",
        "stages": _joined(name + " (not critical)" * (not vital) for name, _, vital in stages),
        "not scanned": _joined(guard.unscanned_paths),
        "reviews": _joined(f"{each.name} ({each.sample * 100:g}%)" for each in settings.review),
    }


def _key_source(upstream: UpstreamSettings) -> str:
    sources = {
        "the environment variable": upstream.api_key_env,
        "the file": upstream.api_key_file,
        "the systemd credential": upstream.api_key_credential,
    }
    named = (f"{kind} {name}" for kind, name in sources.items() if name)
    return next(named, "the client's own")


def _forced(settings: AgentSettings, for_all: bool) -> str:
    if for_all or settings.force_nonstream is True or settings.guard.document_stages:
        return "every reply"
    return _joined(settings.force_nonstream or ()) or "when a request asks"


def _actions(policy: Policy, *, in_tool_call: bool) -> str:
    """What is done about each pack, and about each rule that differs from most of its pack."""
    names = [(rule.pack, rule.name) for rule in policy.rules]
    names += [(QUARANTINE, QUARANTINE)] * bool(policy.quarantine)
    packs: dict[str, dict[str, str]] = {}
    for pack, name in names:
        action = policy.action_for(Match(0, 0, name), in_tool_call=in_tool_call)
        packs.setdefault(pack, {})[name] = action
    subjects: dict[str, list[str]] = {}
    for pack, actions in packs.items():
        usual = mode(actions.values())
        subjects.setdefault(usual, []).append(pack)
        for name, each in actions.items():
            if each != usual:
                subjects.setdefault(each, []).append(name)
    return "; ".join(f"{action} {_joined(each)}" for action, each in subjects.items())


def _joined(names: Iterable[str]) -> str:
    return ", ".join(names)
