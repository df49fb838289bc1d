"""Starts the daemon, and answers its signals."""

import gc
import logging
import resource
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import trio

from ibexd.config.load import Config
from ibexd.config.server import Address, is_loopback
from ibexd.config.state import prepare_state_dir
from ibexd.errors import ConfigError
from ibexd.service.worker import Worker

logger = logging.getLogger("ibexd")


def serve(load: Callable[[], Config], state_dir: Path) -> None:
    logging.basicConfig(format="ibexd: %(message)s")
    logger.setLevel(logging.INFO)
    config = load()
    prepare_state_dir(state_dir)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    proxy, admin = _listen(config.server.listen), _listen(config.server.admin_listen)
    if not is_loopback(proxy.getsockname()[0]):
        config.require_keys(config.server.listen)
    worker = Worker(config, state_dir)
    gc.freeze()
    trio.run(_run, worker, proxy, admin)


async def _run(worker: Worker, proxy: socket.socket, admin: socket.socket) -> None:
    async def watch() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for _ in signals:
                worker.drain()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        logger.info("serving on http://%s", Address(*proxy.getsockname()[:2]))
        await worker.run([proxy], [admin])
        nursery.cancel_scope.cancel()


def _listen(text: str) -> socket.socket:
    address = Address.parse(text)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(f"cannot listen on {address}: {error.strerror}") from None
