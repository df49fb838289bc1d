"""A forked worker's side of its link to the supervisor.

Down the link come pickled configurations, and its end means "stop at once": that is how a worker
dies with its parent. Up it go single bytes, `ALIVE` and `CONFIGURED`.
"""

import logging
import pickle
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

import trio

from ibexd.proxy.admission import Occupancy
from ibexd.service import signals
from ibexd.service.diagnostics import describe
from ibexd.service.lifecycle import Lifecycle
from ibexd.service.setup import Setup, prepare
from ibexd.service.worker import Worker

logger = logging.getLogger("ibexd")

ALIVE = b"."
CONFIGURED = b"+"  # once for the configuration at the fork, and once for each that follows


async def serve(lifecycle: Lifecycle, link: socket.socket, occupancy: Occupancy) -> None:
    worker = Worker(lifecycle.setup.config, lifecycle.state_dir, lifecycle.setup.tls, occupancy)
    configurations = link.makefile("rb")

    def report(news: bytes) -> None:
        with suppress(OSError):
            link.send(news, socket.MSG_DONTWAIT)

    def next_setup() -> Setup:
        return prepare(pickle.load(configurations))

    async def follow() -> None:
        while True:
            try:
                setup = await trio.to_thread.run_sync(next_setup, abandon_on_cancel=True)
            except (EOFError, ConnectionError):
                return worker.halt()
            except Exception as error:  # its replacement is forked with the new configuration
                logger.error("a worker cannot reload, and is stopping: %s", describe(error))
                worker.drain()
                await trio.to_thread.run_sync(configurations.read, abandon_on_cancel=True)
            else:
                worker.configure(*setup)
                report(CONFIGURED)

    async def answer(received: AsyncIterator[int]) -> None:
        # A terminal sends SIGINT and SIGHUP to the whole group. They are the supervisor's.
        async for number in received:
            if number == signal.SIGTERM:
                worker.drain()

    async def beat() -> None:
        while True:
            report(ALIVE)
            await trio.sleep(lifecycle.beat_seconds / 2)

    with signals.receiver() as received:
        async with worker.running(lifecycle.listeners) as beside:
            report(CONFIGURED)
            beside.start_soon(answer, received)
            beside.start_soon(follow)
            beside.start_soon(beat)
