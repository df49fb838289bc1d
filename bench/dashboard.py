"""How quickly each dashboard page answers on a large log, and how long it stalls the event loop.

python -m bench.dashboard [--requests 1000000] [--keep DIR] [--json]
"""

import argparse
import json
import multiprocessing
import socket
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
import hypercorn
import trio
from hypercorn.trio import serve

from bench.log import generate_log
from ibexd.admin.app import create_app
from ibexd.admin.token import admin_token
from ibexd.config.load import load_config
from ibexd.log.query import LogReader
from ibexd.telemetry.metrics import Metrics

_REPEATS = 20
_TICK_S = 0.001
_PASTED = "Write to ada@corp.example about the invoice, or open a ticket with the team.\n" * 130


class Visit(NamedTuple):
    path: str
    form: dict[str, str] | None = None
    repeats: int = _REPEATS


class Timing(NamedTuple):
    median_ms: float
    worst_ms: float
    worst_stall_ms: float


def _visits(state_dir: Path) -> dict[str, Visit]:
    with LogReader(state_dir) as log:
        page = log.page(limit=5000)
    return {
        "`/healthz`, for comparison": Visit("/healthz", repeats=200),
        "first visit, which loads the dashboard": Visit("/", repeats=1),
        "overview of an hour": Visit("/"),
        "overview of 24 hours": Visit("/?range=24h"),
        "overview of 30 days": Visit("/?range=30d"),
        "overview of 30 days, one agent": Visit("/?range=30d&agent=support"),
        "requests": Visit("/requests"),
        "requests, a later page": Visit(f"/requests?cursor={page.next_cursor or ''}"),
        "requests by agent and rule": Visit("/requests?agent=support&rule=email"),
        "requests by filters that never meet": Visit("/requests?agent=support&model=house-code"),
        "search for a common word": Visit("/requests?search=word3"),
        "search for an absent word": Visit("/requests?search=absent"),
        "search with filters": Visit("/requests?search=word3&outcome=blocked&rule=email"),
        "search with filters that never meet": Visit("/requests?search=word0&model=absent"),
        "one request": Visit(f"/requests/{page.entries[-1].request.id}"),
        "flagged replies": Visit("/flagged"),
        "rule tester, 10 kB": Visit("/tester", {"agent": "default", "text": _PASTED}),
    }


def _time_visit(url: str, token: str, visit: Visit) -> list[float]:
    """Runs in another process, as a browser does."""
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
        method = "POST" if visit.form else "GET"
        responses = [
            client.request(method, visit.path, data=visit.form).raise_for_status()
            for _ in range(visit.repeats)
        ]
    return [response.elapsed.total_seconds() * 1000 for response in responses]


async def _watch_loop(stalls_ms: list[float]) -> None:
    """Stands in for a live stream: notes how late each of its turns comes."""
    while True:
        due = time.perf_counter() + _TICK_S
        await trio.sleep(_TICK_S)
        stalls_ms.append((time.perf_counter() - due) * 1000)


async def measure(state_dir: Path) -> dict[str, Timing]:
    config = load_config(upstream="http://127.0.0.1:9")  # never called
    app = create_app(state_dir, lambda: config, Metrics().render, list)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    settings = hypercorn.Config.from_mapping(bind=[f"fd://{listener.detach()}"], loglevel="ERROR")
    stalls_ms: list[float] = []
    timings = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as browser:
        async with trio.open_nursery() as nursery:
            await nursery.start(serve, app, settings)
            nursery.start_soon(_watch_loop, stalls_ms)
            for name, visit in _visits(state_dir).items():
                timed = browser.submit(_time_visit, url, admin_token(state_dir), visit)
                await trio.sleep(2 * _TICK_S)  # past any stall that our own set-up caused
                stalls_ms.clear()
                ms = await trio.to_thread.run_sync(timed.result)
                timings[name] = Timing(statistics.median(ms), max(ms), max(stalls_ms))
            nursery.cancel_scope.cancel()
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description="How quickly each dashboard page answers.")
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse the log here")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        state_dir = (arguments.keep or Path(scratch)) / str(arguments.requests)
        if not state_dir.exists():
            print(f"Writing and indexing {arguments.requests:,} requests...", file=sys.stderr)
            generate_log(state_dir, arguments.requests)
        timings = trio.run(measure, state_dir)
    if arguments.json:
        print(json.dumps({name: timing._asdict() for name, timing in timings.items()}))
        return
    print(f"| At {arguments.requests:,} requests, ms | Median | Worst | Worst stall of the loop |")
    print("|---|---:|---:|---:|")
    for name, timing in timings.items():
        print(f"| {name} |", *(f"{ms:.1f} |" for ms in timing))


if __name__ == "__main__":
    main()
