"""The daemon as one process."""

from collections.abc import AsyncIterator
from contextlib import suppress

import trio

from ibexd.service import signals
from ibexd.service.lifecycle import Lifecycle
from ibexd.service.worker import Worker


async def serve(lifecycle: Lifecycle) -> None:
    worker = Worker(lifecycle.setup.config, lifecycle.state_dir, lifecycle.setup.tls)
    # Signals that come during a reload ask for one more, not for one each.
    ask_for_reload, reloads = trio.open_memory_channel[None](1)

    async def answer(received: AsyncIterator[int]) -> None:
        async for number in received:
            if number == signals.RELOAD:
                with suppress(trio.WouldBlock):
                    ask_for_reload.send_nowait(None)
            elif lifecycle.is_stopping:
                worker.halt()
            else:
                lifecycle.stopping()
                worker.drain()

    async def reload() -> None:
        async for _ in reloads:
            if lifecycle.is_stopping:
                return
            if setup := await trio.to_thread.run_sync(lifecycle.load_again, abandon_on_cancel=True):
                worker.configure(*setup)
                lifecycle.reloaded()

    async def beat() -> None:
        while True:
            lifecycle.notifier.alive()
            await trio.sleep(lifecycle.beat_seconds)

    with signals.receiver() as received:
        async with worker.running(lifecycle.listeners) as beside:
            lifecycle.started()
            beside.start_soon(answer, received)
            beside.start_soon(reload)
            beside.start_soon(beat)
