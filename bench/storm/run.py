"""The course of a storm: warm up, rest and measure, rage, rest and measure again."""

import random
import socket
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import trio

from bench.storm.checks import check_state, check_stderr, check_trip
from bench.storm.client import LOOPBACK, Client
from bench.storm.planted import Keys
from bench.storm.report import Report, ending
from bench.storm.trip import DEADLINE_SECONDS, PATIENCE_SECONDS, Trip
from bench.storm.upstream import Upstream
from bench.storm.usage import Usage
from tests.support.daemon import Daemon
from tests.support.upstream import eventually

_CLIENTS = 48
_LONGEST_PAUSE_SECONDS = 0.3  # of a client between trips; it bounds the rate of requests
_WARM_UP_SHARE = 0.2
_MOST_SECONDS_TO_RELOAD = 5
_MOST_SECONDS_TO_KILL = 60
_DEADLINES = ("upstream_silence", "request_headers", "request_body", "stalled_client")
_AGENTS = {"plain": "", "masking": "guard.mask_requests = true", "forced": "force_nonstream = true"}


def storm(folder: Path, seconds: float, seed: int) -> Report:
    config, state, keys = folder / "config", folder / "state", Keys(random.Random(seed))
    with socket.create_server((LOOPBACK, 0), backlog=1024) as listener:
        _configure(config, listener.getsockname()[1])
        with Daemon("--config", config, "--state-dir", state, "--workers", 2) as daemon:
            report = trio.run(_Storm(daemon.ready(), keys, seed).run, listener, seconds)
            # Before the end as well as after it, which removes the index's write-ahead log.
            on_disk = set(check_state(state, keys))
    report.violations += sorted(on_disk.union(check_state(state, keys)))
    report.violations += check_stderr(daemon.lines, keys, report.killed)
    if status := daemon.process.returncode:
        report.violations.append(f"the daemon ended with status {status}")
    return report


def _configure(folder: Path, upstream_port: int) -> None:
    (folder / "agents").mkdir(parents=True)
    settings = [f"{name}_seconds = {DEADLINE_SECONDS}" for name in _DEADLINES]
    settings.append(f"replay_keep_alive_seconds = {DEADLINE_SECONDS * 0.8}")
    (folder / "ibexd.toml").write_text("\n".join(["[server]", *settings]))
    for name, setting in _AGENTS.items():
        text = f'upstream.url = "http://{LOOPBACK}:{upstream_port}"\n{setting}'
        (folder / "agents" / f"{name}.toml").write_text(text)


class _Storm:
    def __init__(self, daemon: Daemon, keys: Keys, seed: int) -> None:
        self._daemon, self._keys, self._seed = daemon, keys, seed
        self._report = Report()
        self._numbers = count()
        self._trips: dict[int, Trip] = {}
        self._upstream = Upstream(self._trips, keys)
        self._clients = [Client(urlsplit(daemon.url).port) for _ in range(_CLIENTS)]
        self._survivor = min(daemon.workers())

    async def run(self, listener: socket.socket, seconds: float) -> Report:
        report = self._report
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, self._upstream.serve, listeners)
            await self._rage(seconds * _WARM_UP_SHARE, kills=False)
            start = report.usage["after the warm-up"] = await self._rest(None)
            await self._rage(seconds * (1 - _WARM_UP_SHARE), kills=True)
            end = report.usage["at the end"] = await self._rest(start)
            report.violations += end.excess_over(start)
            nursery.cancel_scope.cancel()
        return report

    async def _rage(self, seconds: float, *, kills: bool) -> None:
        until = trio.current_time() + seconds
        reload_seconds = min(_MOST_SECONDS_TO_RELOAD, seconds / 2)
        kill_seconds = min(_MOST_SECONDS_TO_KILL, seconds / 2)
        async with trio.open_nursery() as nursery:
            for client in self._clients:
                nursery.start_soon(self._travel, client, until)
            nursery.start_soon(self._repeat, self._reload, reload_seconds, until)
            if kills:
                nursery.start_soon(self._repeat, self._kill, kill_seconds, until)

    async def _travel(self, client: Client, until: float) -> None:
        while trio.current_time() < until:
            trip = Trip(self._seed, next(self._numbers), self._keys)
            await trio.sleep(trip.client_rng.uniform(0, _LONGEST_PAUSE_SECONDS))
            self._trips[trip.number] = trip
            await client.make(trip)
            del self._trips[trip.number]
            self._report.count(trip)
            for fault in check_trip(trip, self._keys):
                self._report.violations.append(f"{fault}: {trip}, {ending(trip)}")
        client.close()

    async def _repeat(self, act: Callable[[], Awaitable[None]], most: float, until: float) -> None:
        rng = random.Random(f"{self._seed} {act.__name__}")
        while (pause := rng.uniform(most / 2, most)) < until - trio.current_time():
            await trio.sleep(pause)
            await act()

    async def _reload(self) -> None:
        await trio.to_thread.run_sync(self._daemon.reload)
        self._report.reloads += 1

    async def _kill(self) -> None:
        """Stops the worker first, to learn exactly which clients it will take with it."""
        others = await trio.to_thread.run_sync(
            eventually, lambda: set(self._daemon.workers()) - {self._survivor}, PATIENCE_SECONDS
        )
        victim = psutil.Process(others.pop())
        victim.suspend()
        while victim.status() != psutil.STATUS_STOPPED:  # noqa: ASYNC110 (no event tells of it)
            await trio.sleep(0.001)
        ports = {each.raddr.port for each in victim.net_connections("tcp") if each.raddr}
        for client in self._clients:
            client.lost_its_worker |= client.port in ports
        victim.kill()
        self._report.killed.append(victim.pid)

    async def _rest(self, start: Usage | None) -> Usage:
        """Idle connections to the upstream and idle threads take some seconds to go."""
        deadline = trio.current_time() + PATIENCE_SECONDS
        while True:
            is_idle = not self._upstream.connections and len(self._daemon.workers()) == 2
            await trio.sleep(0.2)
            if not is_idle and trio.current_time() < deadline:
                continue
            usage = await trio.to_thread.run_sync(Usage, self._daemon, self._survivor)
            if not any(usage.excess_over(start or usage)) or trio.current_time() >= deadline:
                if not is_idle:
                    self._report.violations.append("the daemon never came to rest")
                return usage
