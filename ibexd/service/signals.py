"""Signals are held back while nothing can act on them, so that none is lost and none is fatal."""

import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import trio

RELOAD = signal.SIGHUP
ALL = (RELOAD, signal.SIGTERM, signal.SIGINT)


def while_starting() -> None:
    """There is nothing to drain yet, so stop at once; a reload waits."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [RELOAD])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))


def hold() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, ALL)
    for number in ALL:
        signal.signal(number, lambda *_: None)


def release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ALL)


def ignore() -> None:
    """For the way out, on which Python would put the fatal defaults back."""
    for number in ALL:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def receiver() -> Iterator[AsyncIterator[int]]:
    with trio.open_signal_receiver(*ALL) as received:
        release()
        yield received
    ignore()
