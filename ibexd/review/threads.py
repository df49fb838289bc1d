"""Blocking work, kept off the event loop and out of the way of requests."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Background:
    """One thread at a time, so reviews compete with streams for the GIL as little as they can."""

    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(1)

    async def call(self, work: Callable[[*Args], T], *args: *Args) -> T:
        # Abandoned on cancellation, so that a dead disk cannot keep the daemon from stopping.
        return await trio.to_thread.run_sync(
            work, *args, abandon_on_cancel=True, limiter=self._limiter
        )
