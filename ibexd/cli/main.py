"""The entry point: finds the subcommand and turns expected errors into one line."""

import importlib
import sys
from pathlib import Path
from typing import Any

import click

from ibexd.cli.options import config_option, state_dir_option
from ibexd.errors import IbexError, printable

# Each is `ibexd.cli.NAME.NAME`. Importing them lazily keeps `ibexd logs show` quick.
COMMANDS = ("check", "dashboard", "demo", "init", "key", "logs", "rules", "scan")


def _command(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"ibexd.cli.{name}"), name)
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in COMMANDS else None


def _defaults(command: click.Command, given: dict[str, Any]) -> dict[str, Any]:
    """The same defaults for a command and all those under it."""
    below = getattr(command, "commands", {})
    return given | {name: _defaults(each, given) for name, each in below.items()}


@click.group(cls=_LazyGroup, invoke_without_command=True)
@config_option
@click.option("--listen", metavar="HOST:PORT", help="The proxy. [default: 127.0.0.1:8787]")
@click.option(
    "--admin-listen",
    metavar="HOST:PORT",
    help="Health, metrics and the dashboard. [default: 127.0.0.1:8788]",
)
@state_dir_option
@click.option("--upstream", metavar="URL", help="Serve this upstream at the root.")
@click.option("--workers", type=int, metavar="N", help="Processes to serve with. [default: 1]")
@click.option(
    "--force-nonstream",
    is_flag=True,
    default=None,
    help="Check every reply whole before any of it is sent.",
)
@click.version_option(package_name="ibexd")
@click.pass_context
def ibexd(
    context: click.Context,
    /,
    config_dir: Path | None,
    state_dir: Path,
    upstream: str | None,
    **server: object,
) -> None:
    """Redact secrets and personal data from LLM replies while they stream.

    With no command, run the daemon:

    \b
      ibexd --upstream https://api.openai.com
      ibexd --config /etc/ibexd
    """
    given = {key: value for key, value in server.items() if value is not None}
    if name := context.invoked_subcommand:
        # `ibexd --config DIR check` means the same as `ibexd check --config DIR`.
        given |= {"state_dir": state_dir} | ({"config_dir": config_dir} if config_dir else {})
        context.default_map = {name: _defaults(_command(name), given)}
        return

    from ibexd.config.load import load_config
    from ibexd.service.daemon import serve

    serve(lambda: load_config(config_dir, upstream=upstream, server=given), state_dir)


def main() -> None:
    try:
        ibexd(prog_name="ibexd")
    except IbexError as error:
        sys.exit(f"ibexd: {printable(str(error))}")
