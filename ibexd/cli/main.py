"""The entry point: finds the subcommand and turns expected errors into one line."""

import importlib
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ibexd.cli.options import config_option, daemon_options, given, own_config_dir, state_dir_option
from ibexd.errors import IbexError, printable
from ibexd.service import diagnostics

logger = logging.getLogger("ibexd")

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


def _defaults(command: click.Command, flags: dict[str, Any]) -> dict[str, Any]:
    """The same defaults for a command and all those under it."""
    below = getattr(command, "commands", {})
    return flags | {name: _defaults(each, flags) for name, each in below.items()}


@click.group(cls=_LazyGroup, invoke_without_command=True)
@config_option
@state_dir_option
@daemon_options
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
    if name := context.invoked_subcommand:
        # `ibexd --config DIR check` means the same as `ibexd check --config DIR`.
        context.default_map = {name: _defaults(_command(name), given(**context.params))}
        return

    from ibexd.config.load import load_config
    from ibexd.service.daemon import serve

    if config_dir is None and os.path.isdir(unread := own_config_dir()):
        logger.warning("%s is not read unless it is given as --config", unread)
    serve(lambda: load_config(config_dir, upstream=upstream, server=given(**server)), state_dir)


def main() -> None:
    diagnostics.send_to_stderr()
    try:
        ibexd(prog_name="ibexd")
    except IbexError as error:
        sys.exit(f"ibexd: {printable(str(error))}")
    except OSError as error:  # such as output to a full disk
        with suppress(OSError):
            sys.stdout.close()  # or Python would try the write again as it exits
        sys.exit(f"ibexd: {printable(str(error))}")
