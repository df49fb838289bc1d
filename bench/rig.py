"""A running gateway between the load client and the mock upstream, and what a load costs it.

A load is first run unpaced by two clients to warm the gateway up. CPU is counted from an idle
gateway to an idle gateway, so work put off until after the reply is included. Replies are verified
afterwards, off the clock, and a single wrong one fails the measurement.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import ssl
import tempfile
import time
import urllib.request
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import trustme

from bench import client, upstream
from bench.exchange import Call, Exchange, Failure
from bench.gateways import CLIENT_KEY, Gateway, Launch, Site, free_port
from bench.process import Processes, spawn

START_TIMEOUT_S = 120
LOAD_TIMEOUT_S = 300
WARM_UP_S = 0.3


@dataclass(frozen=True)
class Usage:
    calls: list[Call]
    cpu_us: float
    idle_mb: float
    peak_mb: float


@dataclass
class Rig:
    gateway: Gateway
    processes: Processes
    port: int
    headers: dict[str, str]
    expected: dict[int, Call]
    start_up_s: float

    async def send(
        self, exchanges: Sequence[Exchange], clients: int = 1, ramp_s: float = 0
    ) -> list[Call]:
        """Share the exchanges among clients that start evenly over `ramp_s`. Verify nothing."""
        return await self.make([Call(exchange) for exchange in exchanges], clients, ramp_s)

    async def make(self, calls: list[Call], clients: int = 1, ramp_s: float = 0) -> list[Call]:
        async def run_client(index: int) -> None:
            await asyncio.sleep(ramp_s * index / clients)
            await client.send(self.port, self.headers, calls[index::clients])

        self.expected.update((call.number, call) for call in calls)
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_S), asyncio.TaskGroup() as group:
                for index in range(clients):
                    group.create_task(run_client(index))
        except* OSError as errors:
            raise Failure(f"no answer: {errors.exceptions[0]!r}") from None
        finally:
            for call in calls:
                del self.expected[call.number]
        return calls

    async def warm_up(self, exchanges: Sequence[Exchange]) -> None:
        unpaced = itertools.cycle(dataclasses.replace(each, interval_s=0) for each in exchanges)
        until = time.monotonic() + WARM_UP_S
        while time.monotonic() < until:
            for call in await self.send([next(unpaced), next(unpaced)], clients=2):
                call.verify()

    async def measure(
        self,
        exchanges: Sequence[Exchange],
        clients: int = 1,
        ramp_s: float | None = None,
        warm_up: Sequence[Exchange] = (),
    ) -> Usage:
        await self.warm_up(warm_up or exchanges)
        await self.processes.idle(self.gateway.deferred_s)
        self.processes.reset_peak()
        idle_mb, cpu_before_s = self.processes.peak_mb(), self.processes.cpu_s()
        # Streams that all tick at the same instant would let a gateway batch its work.
        calls = await self.send(exchanges, clients, ramp_s or exchanges[0].interval_s)
        await self.processes.idle(self.gateway.deferred_s)
        cpu_us = (self.processes.cpu_s() - cpu_before_s) * 1e6
        for call in calls:
            call.verify()
        return Usage(calls, cpu_us, idle_mb, self.processes.peak_mb())


@contextlib.asynccontextmanager
async def running(gateway: Gateway, installed: Path, core: int) -> AsyncIterator[Rig]:
    async with contextlib.AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ibexd-bench-")))
        ca_file = home / "ca.pem" if gateway.upstream_tls else None
        tls = _private_tls(ca_file) if ca_file else None
        expected: dict[int, Call] = {}
        upstream_port = await stack.enter_async_context(upstream.serve(expected, tls))
        upstream_url = f"{'https' if tls else 'http'}://127.0.0.1:{upstream_port}"
        port = free_port()
        launch = gateway.launch(Site(home, installed, port, upstream_url, ca_file))
        spawned_at = time.monotonic()
        processes = stack.enter_context(spawn(launch.command, launch.environment, home, core))
        while not await _is_ready(launch, port):
            too_late = time.monotonic() - spawned_at > START_TIMEOUT_S
            if too_late or processes.leader.poll() is not None:
                raise Failure(f"it did not start: {processes.output.read_text()[-2000:]}")
            await asyncio.sleep(0.005)
        headers = {"authorization": f"Bearer {CLIENT_KEY}", **launch.headers}
        yield Rig(gateway, processes, port, headers, expected, time.monotonic() - spawned_at)


def _private_tls(ca_file: Path) -> ssl.SSLContext:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


async def _is_ready(launch: Launch, port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.close()
        if launch.ready_url:
            without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            without_proxies.open(launch.ready_url, timeout=START_TIMEOUT_S).close()
    except OSError:
        return False
    return True
