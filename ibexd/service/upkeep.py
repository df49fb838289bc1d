"""What a worker does for itself every few seconds."""

import ctypes

import trio

from ibexd.telemetry.metrics import Metrics

_PERIOD_SECONDS = 2
_M_ARENA_MAX = -8
# glibc keeps the pages that a burst freed, wherever something live lies above them.
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "malloc_trim")


def share_one_heap() -> None:
    """Call before any thread starts. A thread's own heap is not trimmed at its top."""
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_up(metrics: Metrics) -> None:
    while True:
        metrics.tasks.set(trio.lowlevel.current_statistics().tasks_living)
        if _is_glibc:
            _libc.malloc_trim(0)
        await trio.sleep(_PERIOD_SECONDS)
