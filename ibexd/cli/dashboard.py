"""`ibexd dashboard`: the link that signs in."""

import os
from pathlib import Path

import click

from ibexd.admin.token import TOKEN_FILE, sign_in_link
from ibexd.cli.options import config_option, given, state_dir_option
from ibexd.config.load import load_config
from ibexd.config.state import secret_path
from ibexd.errors import ConfigError


@click.command()
@state_dir_option
@config_option
@click.option("--admin-listen", metavar="HOST:PORT", help="The daemon's admin address.")
def dashboard(state_dir: Path, config_dir: Path | None, admin_listen: str | None) -> None:
    """Print a link that signs a browser in to the dashboard.

    Give it these options as the daemon got them. The link holds the admin token: keep it private.

    \b
      xdg-open "$(ibexd dashboard)"
    """
    # A token made here would be one that no running daemon knows.
    if not os.path.lexists(secret_path(state_dir, TOKEN_FILE)):
        raise ConfigError(
            f"found no {TOKEN_FILE} in {state_dir}; start the daemon, then give its --state-dir"
            " and run this as its user or as root"
        )
    config = load_config(config_dir, server=given(admin_listen=admin_listen), with_keys=False)
    click.echo(sign_in_link(state_dir, config.server.admin_listen))
