"""`ibexd dashboard`."""

from pathlib import Path

import click

from ibexd.admin.token import sign_in_link
from ibexd.cli.options import config_option, state_dir_option
from ibexd.config.load import load_config


@click.command()
@state_dir_option
@config_option
@click.option("--admin-listen", metavar="HOST:PORT", help="The daemon's admin address.")
def dashboard(state_dir: Path, config_dir: Path | None, admin_listen: str | None) -> None:
    """Print a link that signs a browser in to the dashboard.

    Give the same options as the daemon got. The link holds the admin token, so keep it private.

    \b
    Example:
      xdg-open "$(ibexd dashboard)"
    """
    flags = {"admin_listen": admin_listen} if admin_listen else None
    server = load_config(config_dir, server=flags, with_keys=False).server
    is_new = not state_dir.exists()
    click.echo(sign_in_link(state_dir, server.admin_listen))
    if is_new:
        click.echo(
            f"ibexd: no daemon has used {state_dir} yet; if one is running, give its --state-dir",
            err=True,
        )
