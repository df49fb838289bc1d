"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_CONFIG_HELP = "The folder that holds ibexd.toml and agents/NAME.toml."


def combined(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def given(**flags: object) -> dict[str, object]:
    """Without the flags that were left out, so that the files' values stand."""
    return {name: value for name, value in flags.items() if value is not None}


def own_config_dir() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "ibexd"


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ibexd"


state_dir_option = click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    envvar="STATE_DIRECTORY",
    default=_default_state_dir,
    metavar="DIR",
    help="Where the log and keys are kept. [default: $STATE_DIRECTORY or ~/.local/state/ibexd]",
)

config_option = click.option(
    "--config", "config_dir", type=click.Path(path_type=Path), metavar="DIR", help=_CONFIG_HELP
)

own_config_option = click.option(
    "--config",
    "config_dir",
    type=click.Path(path_type=Path),
    default=own_config_dir,
    metavar="DIR",
    help=f"{_CONFIG_HELP} [default: ~/.config/ibexd]",
)

# All but `--upstream` stand for the key of the same name under `[server]`.
daemon_options = combined(
    click.option("--listen", metavar="HOST:PORT", help="The proxy. [default: 127.0.0.1:8787]"),
    click.option(
        "--admin-listen",
        metavar="HOST:PORT",
        help="Health, metrics and the dashboard. [default: 127.0.0.1:8788]",
    ),
    click.option("--upstream", metavar="URL", help="Serve this upstream at the root."),
    click.option("--workers", type=int, metavar="N", help="Processes to serve with. [default: 1]"),
    click.option(
        "--force-nonstream",
        is_flag=True,
        default=None,
        help="Check every reply whole before any of it is sent.",
    ),
)
