"""Take Claude Code, Codex CLI and Gemini CLI through ibexd, and print what happened as a table.

The agents are installed from npm. They run only in a network namespace with nothing but loopback,
with an empty environment, a fresh home folder and made-up keys. This needs Linux, Node 20,
`unshare` and `ip`.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from bench.clients.agents import AGENTS, Agent
from bench.clients.checks import faults
from bench.clients.scenarios import SCENARIOS
from bench.clients.session import Session

COLUMNS = ("Agent", "Scenario", "Requests", "Write calls", "Seconds", "Result")
# Agents look for settings in every folder above their own, so not under the user's home; and Codex
# will not set up its tools under /tmp.
SESSIONS_ROOT = "/var/tmp"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.clients", description=__doc__)
    parser.add_argument(
        "--install-dir",
        type=Path,
        default=Path.home() / ".cache/ibexd-bench/clients",
        metavar="DIR",
        help="where the agents are, or get installed (default: %(default)s)",
    )
    for option, choices in (("--only", AGENTS), ("--scenarios", SCENARIOS)):
        names = [each.name for each in choices]
        parser.add_argument(option, nargs="+", choices=names, default=names)
    parser.add_argument("--keep", action="store_true", help="keep each session's files")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def install(agents: list[Agent], folder: Path) -> None:
    """With no install scripts, so that none of a package's code runs outside the namespace."""
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--save-exact", "--prefer-offline"]
    packages = [f"{agent.package}@{agent.version}" for agent in agents]
    command = ["npm", "install", "--prefix", str(folder), *options, *packages]
    subprocess.run(command, stdout=sys.stderr, check=True)


def restart_in_namespace(installed: Path) -> NoReturn:
    namespaces = ["--net", *["--map-root-user"] * (os.geteuid() != 0)]
    arguments = [*sys.argv[1:], "--install-dir", str(installed), "--inside"]
    command = ["unshare", *namespaces, sys.executable, "-m", "bench.clients", *arguments]
    os.execvpe(command[0], command, {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"})


def bring_up_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The agents run only where loopback is the one network interface.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def passes(session: Session, installed: Path) -> bool:
    session.run(installed)
    found = faults(session)
    print_row(
        f"{session.agent.name} {session.agent.version}",
        session.scenario.name,
        len(session.requests),
        session.model.writes,
        f"{session.seconds:.0f}",
        "; ".join(found) or "ok",
    )
    return not found


def main() -> None:
    arguments = parse_arguments()
    installed = arguments.install_dir.resolve()
    agents = [agent for agent in AGENTS if agent.name in arguments.only]
    if not arguments.inside:
        install(agents, installed)
        restart_in_namespace(installed)
    bring_up_loopback()

    root = Path(tempfile.mkdtemp(prefix="ibexd-clients-", dir=SESSIONS_ROOT))
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    results = [
        passes(Session(agent, scenario, root / f"{agent.name}-{scenario.name}"), installed)
        for agent in agents
        for scenario in SCENARIOS
        if scenario.name in arguments.scenarios
    ]
    if not all(results):
        sys.exit(f"{results.count(False)} of {len(results)} sessions failed; see {root}")
    if arguments.keep:
        print(f"The sessions are in {root}", file=sys.stderr)
    else:
        shutil.rmtree(root)


if __name__ == "__main__":
    try:
        main()
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
