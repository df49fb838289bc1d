"""The entry point: finds the subcommand and turns expected errors into one line."""

import importlib
import sys

import click

from ibexd.errors import IbexError

# Each is `ibexd.cli.NAME.NAME`. Importing them lazily keeps `ibexd logs show` quick.
COMMANDS = ("check", "dashboard", "demo", "init", "key", "logs", "rules", "scan")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"ibexd.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup)
def ibexd() -> None:
    """Redact secrets and personal data from LLM replies while they stream."""


def main() -> None:
    try:
        ibexd(prog_name="ibexd")
    except IbexError as error:
        sys.exit(f"ibexd: {error}")
