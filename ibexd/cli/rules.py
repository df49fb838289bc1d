"""`ibexd rules`: what is looked for."""

import json
from pathlib import Path

import click

from ibexd.cli.options import config_option
from ibexd.cli.policy import agent_option, chosen_policy
from ibexd.core.detect.packs import PACKS
from ibexd.core.detect.stage import Match
from ibexd.core.text.policy import Policy


@click.command(short_help="List the rules, and what is done about a match.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@config_option
@agent_option
def rules(as_json: bool, config_dir: Path | None, agent: str | None) -> None:
    """List the built-in rules, or an agent's, and what is done about a match.

    \b
      ibexd rules | grep -i stripe
      ibexd rules --config /etc/ibexd --agent support
    """
    policy = chosen_policy(config_dir, agent)
    listed = policy.rules if config_dir else Policy(packs=PACKS).rules
    in_force = {rule.name for rule in policy.rules}
    rows: dict[str, dict[str, str]] = {}
    for rule in listed:
        action = policy.action_for(Match(0, 0, rule.name), in_tool_call=False)
        row = {
            "name": rule.name,
            "pack": rule.pack,
            "action": action if rule.name in in_force else "off",
            "description": rule.description,
        }
        rows.setdefault(rule.name, row)  # a rule may have several patterns

    width = max(map(len, rows), default=0)
    for row in rows.values():
        line = f"{row['name']:{width}}  {row['pack']:7}  {row['action']:6}  {row['description']}"
        click.echo(json.dumps(row) if as_json else line.rstrip())
