"""Options that several commands share."""

import os
from pathlib import Path

import click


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
    "--config",
    "config_dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder that holds ibexd.toml and agents/NAME.toml.",
)
