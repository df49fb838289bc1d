"""Settings of the interpreter, the allocator and the kernel that suit a proxy."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress

import trio

from ibexd.telemetry.metrics import Metrics

# Requests make many objects and few cycles. At CPython's 700, most collections find nothing.
_GC_THRESHOLD = 20_000
# While a thread scans a large text, each system call of the event loop waits this long.
_SWITCH_SECONDS = 0.0005
_RECURSION_LIMIT = 2500  # reading JSON takes up to two frames a level, and 768 levels are allowed
_UPKEEP_SECONDS = 2

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "malloc_trim")


def tune_process() -> None:
    """Call before any thread starts."""
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_SWITCH_SECONDS)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own heap would not be trimmed at its top


async def keep_up(metrics: Metrics) -> None:
    while True:
        metrics.tasks.set(trio.lowlevel.current_statistics().tasks_living)
        if _is_glibc:
            _libc.malloc_trim(0)  # it keeps what a burst freed, if anything live lies above that
        await trio.sleep(_UPKEEP_SECONDS)
