"""`ibexd init`: a configuration to start from."""

import os
import shlex
from pathlib import Path

import click

from ibexd.cli.options import own_config_option
from ibexd.errors import ConfigError

_FILES = {
    "ibexd.toml": """\
# The daemon's settings. Each is shown with its default; docs/configuration.md has them all.

[server]
# Any address but loopback needs a key for every agent: ibexd key new AGENT
# listen = "127.0.0.1:8787"
# admin_listen = "127.0.0.1:8788"
# workers = 1
# drain_seconds = 30

[log]
# "response" keeps the redacted text of replies, "all" that of requests too, "none" no text.
# bodies = "response"
# retention_days = 30
""",
    "agents/default.toml": """\
# One agent. agents/NAME.toml is served under /NAME/, and this one, 'default', at the root.

# Check each reply whole before any of it is sent: true, or a list of model names.
# force_nonstream = false
# max_concurrent_requests = 100

[upstream]
url = "https://api.openai.com"
# The provider's key. Without one, the client's own passes through.
# api_key_env = "OPENAI_API_KEY"

[models]
# The name that clients ask for, and the upstream's.
# house-fast = "gpt-5-mini"

[guard]
# 'ibexd rules' lists what is in each pack.
packs = ["secrets", "pii", "contact"]
# What is done about a match: "redact", "block" or "flag".
action = "redact"
# Strings that must never appear in a reply, and values that always may.
# quarantine = ["Project Nightjar"]
# allow = ["support@corp.example"]

# [[guard.rules]]
# name = "ticket"
# pattern = 'SECRET[0-9]{1,8}'
""",
}


@click.command()
@own_config_option
def init(config_dir: Path) -> None:
    """Write a commented configuration to start from. No file is overwritten.

    \b
      ibexd init --config /etc/ibexd
    """
    files = {config_dir / name: text for name, text in _FILES.items()}
    try:
        if existing := [*filter(os.path.lexists, files), *config_dir.glob("agents/*.toml")]:
            raise ConfigError(f"{existing[0]} exists already, so nothing was written")
        (config_dir / "agents").mkdir(parents=True, exist_ok=True)
        _write_all_or_none(files)
    except OSError as error:
        raise ConfigError(
            f"cannot write {error.filename or config_dir}: {error.strerror}"
        ) from None
    for path in files:
        click.echo(f"wrote {path}")
    flag = f"--config {shlex.quote(str(config_dir))}"
    click.echo(f"\nEdit them, and then:\n  ibexd check {flag}\n  ibexd {flag}")


def _write_all_or_none(files: dict[Path, str]) -> None:
    """Half a start, such as a full disk leaves, would stand in the way of the next try."""
    try:
        for path, text in files.items():
            path.write_text(text)
    except OSError:
        for path in files:
            path.unlink(missing_ok=True)
        raise
