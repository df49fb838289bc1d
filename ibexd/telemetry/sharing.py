"""The folder through which workers share their metrics.

It is in memory, because writing to a mapped file on a slow or full disk stalls or kills a worker.
Every process of a daemon holds a lock on it. So the last one to leave can remove it, and the
next daemon can if they were all killed.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from prometheus_client import multiprocess, values

from ibexd.config.locks import folder_lock
from ibexd.errors import ConfigError

MEMORY_FOLDER = Path("/dev/shm")

_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LOCKED_SUFFIX = ".metrics"  # given once the lock is held, so that no new folder looks unused


class SharedMetrics:
    """Make it in the parent before that forks: any worker's `render` then covers them all."""

    def __init__(self) -> None:
        _remove_unused_folders()
        try:
            folder = tempfile.mkdtemp(prefix="ibexd-", dir=MEMORY_FOLDER)
        except OSError as error:
            raise ConfigError(f"workers must write to {MEMORY_FOLDER}: {error.strerror}") from None
        self._lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        os.environ[_VARIABLE] = str(Path(folder).rename(folder + _LOCKED_SUFFIX))
        # The library chose its kind of value when it was imported; have it choose again.
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]

    def forget(self, pid: int) -> None:
        """Call in the parent for a worker that has ended. Its gauges go; its counts stay."""
        multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]

    def close(self) -> None:
        """Call in each process as it ends."""
        os.close(self._lock)
        _remove_unused_folders()


def is_shared() -> bool:
    return _VARIABLE in os.environ


def _remove_unused_folders() -> None:
    for folder in MEMORY_FOLDER.glob(f"ibexd-*{_LOCKED_SUFFIX}"):
        # An error means that the folder is gone, or is another user's.
        with suppress(OSError), folder_lock(folder, wait=False) as is_unused:
            if is_unused:
                shutil.rmtree(folder)
