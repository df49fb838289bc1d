"""Measure ibexd beside its peers, and print the results as Markdown tables.

The gateway has one core; the mock upstream and the load have another. Each run starts every gateway
afresh, and gateways take turns, so that a slow spell of the machine falls on all of them. A cell
is the median of its runs, with its ratio to the first column in brackets. Progress goes to stderr.
"""

import argparse
import asyncio
import gc
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from bench.exchange import Failure
from bench.gateways import Ibexd
from bench.peers import peers
from bench.rig import Rig, running
from bench.suites import apis, cost, delay, leaks, leaving, log_cost, memory
from bench.trial import Trial, tables

SUITES = {
    "cost": cost,
    "delay": delay,
    "leaks": leaks,
    "apis": apis,
    "memory": memory,
    "logging": log_cost,
    "leaving": leaving,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path.home() / ".cache/ibexd-bench",
        metavar="DIR",
        help="where the peers are, or get installed (default: %(default)s)",
    )
    names = [gateway.name for gateway in (Ibexd(), *peers())]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these gateways")
    parser.add_argument(
        "--match", default="", metavar="TEXT", help="only trials with this in 'table: row: column'"
    )
    parser.add_argument(
        "--runs",
        type=int,
        metavar="N",
        help="runs of a trial (default: as the suite says, but 1 for the Python peers)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fail(trial: Trial, reason: Exception) -> None:
    trial.failed = True
    note(f"  {trial}: FAILED: {reason}")


async def run_trial(trial: Trial, rig: Rig) -> None:
    started_at, cpu_before_s = time.monotonic(), time.process_time()
    # A collection in the middle of a trial would show up as the gateway's delay.
    gc.disable()
    try:
        trial.runs.append(await trial.measure(rig))
    except (Failure, psutil.NoSuchProcess) as failure:
        fail(trial, failure)
        note(rig.processes.output.read_text()[-2000:])
    else:
        took_s, cpu_s = time.monotonic() - started_at, time.process_time() - cpu_before_s
        note(f"  {trial}: {took_s:.1f} s, of which the harness was busy {cpu_s:.1f} s")
    finally:
        gc.enable()


async def run_once(trials: list[Trial], peers_folder: Path, core: int) -> None:
    by_gateway = defaultdict(list)
    for trial in trials:
        by_gateway[trial.gateway].append(trial)
    for gateway, own_trials in by_gateway.items():
        try:
            gateway.install(peers_folder / gateway.name)
            async with running(gateway, peers_folder / gateway.name, core) as rig:
                note(f"{gateway.name} is process {rig.processes.leader.pid}")
                for trial in own_trials:
                    await run_trial(trial, rig)
        except (Failure, OSError, subprocess.CalledProcessError) as failure:
            for trial in own_trials:
                fail(trial, failure)


async def run(arguments: argparse.Namespace, core: int) -> list[Trial]:
    finished = []
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        trials = [
            trial
            for trial in suite.trials()
            if trial.gateway.name in arguments.only and arguments.match in str(trial)
        ]
        due = trials
        for _ in range(arguments.runs or suite.RUNS):
            await run_once(due, arguments.peers.resolve(), core)
            due = [each for each in due if not each.failed]
            due = [each for each in due if arguments.runs or not each.gateway.slow]
        for table in tables(trials):
            print(table, flush=True)
        finished += trials
    return finished


def main() -> None:
    arguments = parse_arguments()
    *other_cores, gateway_core = sorted(os.sched_getaffinity(0))
    if not other_cores:
        sys.exit("The benchmark needs two cores.")
    os.sched_setaffinity(0, other_cores[:1])
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    trials = asyncio.run(run(arguments, gateway_core))
    if not trials:
        sys.exit("No trial fits these options.")
    if failed := sum(trial.failed for trial in trials):
        sys.exit(f"{failed} of {len(trials)} trials failed.")


if __name__ == "__main__":
    main()
