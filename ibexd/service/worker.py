"""One serving process: the proxy and the admin pages, beside the tasks that outlive requests."""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from ibexd.admin.app import create_app
from ibexd.config.load import Config
from ibexd.config.state import private_secret
from ibexd.proxy.admission import Occupancy
from ibexd.proxy.connection import Server
from ibexd.proxy.gateway import Gateway
from ibexd.service.listeners import Listeners
from ibexd.service.records import Recorder
from ibexd.service.tuning import keep_up

_FLUSH_SECONDS = 10  # for the log at the end; a dead disk must not keep the process alive


class Worker:
    def __init__(
        self,
        config: Config,
        state_dir: Path,
        tls: ssl.SSLContext | None = None,
        occupancy: Occupancy | None = None,
    ) -> None:
        self.config = config
        self.recorder = Recorder(state_dir, lambda: self.config)
        secret = private_secret(state_dir, "secret-key")
        self._gateway = Gateway(config, secret, self.recorder, occupancy)
        self._proxy = Server(self._gateway, config.server, tls)
        admin = create_app(
            state_dir, lambda: self.config, self.recorder.metrics.render, self._problems
        )
        self._admin = Server(admin, config.server)

    async def run(
        self,
        proxy_sockets: list[socket.socket],
        admin_sockets: list[socket.socket],
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Serves until `drain`, and returns when the log has been flushed."""
        recorder = self.recorder
        async with trio.open_nursery() as lasting:
            await lasting.start(recorder.log.run)
            async with trio.open_nursery() as helpers:
                helpers.start_soon(recorder.oversight.run)
                helpers.start_soon(self._gateway.transport.close_idle_connections)
                helpers.start_soon(keep_up, recorder.metrics)
                helpers.start_soon(self._admin.serve, admin_sockets)
                task_status.started()
                await self._proxy.serve(proxy_sockets)
                helpers.cancel_scope.cancel()
            with trio.move_on_after(_FLUSH_SECONDS):
                await recorder.log.aclose()
            lasting.cancel_scope.cancel()
        if recorder.traces:
            recorder.traces.close()

    @asynccontextmanager
    async def running(self, listeners: Listeners) -> AsyncIterator[trio.Nursery]:
        """`run`, with a nursery for tasks that last exactly as long."""
        async with trio.open_nursery() as beside:
            async with trio.open_nursery() as serving:
                await serving.start(self.run, listeners.proxy, listeners.admin)
                yield beside
            beside.cancel_scope.cancel()

    def configure(self, config: Config, tls: ssl.SSLContext | None = None) -> None:
        """New requests get this configuration. Those under way keep theirs."""
        self._gateway.configure(config)
        self._proxy.settings = self._admin.settings = config.server
        self._proxy.tls = tls or self._proxy.tls
        self.config = config

    def drain(self) -> None:
        if not self._proxy.is_draining:
            self._proxy.drain(self.config.server.drain_seconds)

    def halt(self) -> None:
        """Cuts the requests under way. The log is still flushed."""
        self._proxy.drain(0)

    def _problems(self) -> list[str]:
        draining = "the daemon is stopping" if self._proxy.is_draining else None
        return [problem for problem in (draining, self.recorder.log.problem) if problem]
