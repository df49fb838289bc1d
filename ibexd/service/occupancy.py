"""Counts each agent's open requests across workers."""

import fcntl
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from ibexd.proxy.admission import Occupancy
from ibexd.telemetry.sharing import MEMORY_FOLDER

_NAME_BYTES = 64
_COUNT_BYTES = 4
_TABLE_BYTES = 1 << 28  # only the pages in use take memory


class SharedOccupancy(Occupancy):
    """A table in shared memory, made before the fork: a row for each agent, a column a worker.

    A worker writes only to its own `column`, so a dead one's requests can be struck out. The lock
    is the kernel's, which frees it when its holder dies.
    """

    def __init__(self, workers: int) -> None:
        self.column = 0
        self._row_bytes = _NAME_BYTES + workers * _COUNT_BYTES
        self._table = memoryview(mmap.mmap(-1, _TABLE_BYTES))
        # Not a memfd, which Pythons built for an old glibc, such as conda's, cannot make.
        self._lock = tempfile.TemporaryFile(dir=MEMORY_FOLDER)  # noqa: SIM115
        self._known: dict[str, memoryview] = {}

    def enter(self, agent: str, limit: int | None) -> bool:
        counts = self._counts(agent)
        if limit is None:  # counted all the same, since a reload may bring a limit
            counts[self.column] += 1
            return True
        with self._locked():
            has_room = sum(counts) < limit
            counts[self.column] += has_room
        return has_room

    def leave(self, agent: str) -> None:
        self._counts(agent)[self.column] -= 1

    def clear(self, column: int) -> None:
        for name, counts in self._rows():
            if not any(name):
                return
            counts[column] = 0

    def _counts(self, agent: str) -> memoryview:
        if agent not in self._known:
            wanted = agent.encode().ljust(_NAME_BYTES, b"\0")
            with self._locked():
                name, self._known[agent] = next(
                    row for row in self._rows() if row[0] == wanted or not any(row[0])
                )
                name[:] = wanted
        return self._known[agent]

    def _rows(self) -> Iterator[tuple[memoryview, memoryview]]:
        for start in count(0, self._row_bytes):
            row = self._table[start : start + self._row_bytes]
            yield row[:_NAME_BYTES], row[_NAME_BYTES:].cast("i")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._lock, fcntl.LOCK_UN)
