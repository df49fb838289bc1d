"""Choosing the policy that a command works with."""

from pathlib import Path

import click

from ibexd.core.text.policy import Policy
from ibexd.errors import ConfigError

agent_option = click.option(
    "--agent", metavar="NAME", help="With --config: whose policy to use. [default: the only one]"
)


def chosen_policy(config_dir: Path | None, agent: str | None) -> Policy:
    if config_dir is None:
        if agent is not None:
            raise ConfigError("--agent needs --config, the folder that holds the agent's file")
        return Policy()
    from ibexd.config.files import nearest
    from ibexd.config.load import DEFAULT_AGENT, load_config

    agents = load_config(config_dir, with_keys=False).agents
    name = agent or (next(iter(agents)) if len(agents) == 1 else DEFAULT_AGENT)
    if name in agents:
        return agents[name].policy
    if agent is None:
        raise ConfigError(f"name an agent with --agent: {', '.join(agents)}")
    raise ConfigError(f"there is no agent '{name}'; {nearest(name, agents)}")
