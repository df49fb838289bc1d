"""The log as the daemon sees it: `write` a record and forget it.

    write() -> backlog -> [persister] -> segments -> [indexer] -> SQLite

Both tasks work in batches, by the clock, and do all their file work in threads. They are
separate so that a slow or broken index never keeps a record from the disk.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import trio

from ibexd.config.log import LogSettings
from ibexd.errors import ConfigError
from ibexd.log.backlog import Backlog, encode_into, type_name
from ibexd.log.indexer import Indexer
from ibexd.log.records import Record, RequestRecord, ReviewRecord, TextRecord
from ibexd.log.segments import log_folder
from ibexd.log.writer import SegmentWriter

logger = logging.getLogger("ibexd")

_PERSIST_SECONDS = 0.25  # how long a record waits for company, and so what `kill -9` can lose
_INDEX_SECONDS = 0.5  # between passes, and the longest that one holds the index's lock
_CATCH_UP_PAUSE_SECONDS = 0.1  # between passes that leave work undone
_IDLE_SECONDS = 5  # between looks at an idle log, for retention and other processes' segments
_RETRY_SECONDS = 1
_WATCH_SECONDS = 1
_STALL_SECONDS = 5  # a write that takes this long is a problem, even before anything is shed

T = TypeVar("T")


class LogMeter(Protocol):
    """What the log reports about itself; `Metrics` is one."""

    def set_log_queue_depth(self, records: int) -> None: ...

    def count_log_drop(self, record_type: str) -> None: ...


class RequestLog:
    """`problem` says why records are not reaching the disk, and is None while they are."""

    def __init__(
        self, state_dir: Path, settings: LogSettings, meter: LogMeter | None = None
    ) -> None:
        self.problem: str | None = None
        self._meter = meter
        self._backlog = Backlog()
        self._unwritten = bytearray()
        self._writer = SegmentWriter(_make_folder(state_dir), settings)
        self._indexer = Indexer(state_dir, settings)
        self._index_problem: str | None = None
        self._threads = trio.CapacityLimiter(2)  # never queued behind other users of threads
        self._writing_since: float | None = None
        self._has_records = trio.Event()
        self._has_lines = trio.Event()
        self._closing = trio.Event()
        self._persisted = trio.Event()
        self._closed: trio.Event | None = None

    def write(self, record: TextRecord | RequestRecord | ReviewRecord) -> None:
        """Queues the record, or counts it as lost. Call it on the event loop's thread."""
        if not self._backlog.put(record):
            self._count_drop(record)
            if self._backlog.is_full():
                self._set_problem("the disk is too slow for the log; records are being dropped")
        self._has_records.set()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        self._closed = trio.Event()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._persist)
                nursery.start_soon(self._index)
                nursery.start_soon(self._watch)
                task_status.started()
        finally:
            self._closed.set()

    async def aclose(self) -> None:
        """Writes what is queued and ends `run`."""
        self._closing.set()
        self._has_records.set()
        if self._closed is not None:
            await self._closed.wait()

    async def _persist(self) -> None:
        while not self._closing.is_set():
            if not self.problem:
                await _wait(self._has_records, _IDLE_SECONDS)
            await _wait(self._closing, _RETRY_SECONDS if self._unwritten else _PERSIST_SECONDS)
            await self._write_batch()
        while (self._backlog or self._backlog.losses) and await self._write_batch():
            pass
        if self._backlog:
            logger.error("log: stopping with up to %d records unwritten", len(self._backlog))
        try:
            await self._in_thread(self._writer.close)
        except OSError as error:
            logger.error("log: cannot flush the last segment: %s", error.strerror)
        self._persisted.set()
        self._has_lines.set()

    async def _write_batch(self) -> bool:
        """Writes the backlog, or what is left of a batch that failed."""
        records = []
        if not self._unwritten:
            self._has_records = trio.Event()
            records = self._backlog.take()
        had_lines = bool(records or self._unwritten)
        rejected: list[Record] = []
        self._writing_since = trio.current_time()
        try:
            await self._in_thread(partial(self._encode_and_append, records, rejected))
        except OSError as error:
            self._set_problem(f"cannot write the log: {error.strerror}", replace=True)
            return False
        finally:
            self._writing_since = None
            for record in rejected:
                logger.error("log: dropped a %s record that is not valid JSON", type_name(record))
                self._backlog.count_loss(record)
                self._count_drop(record)
        self._backlog.release()
        if had_lines:
            self._has_lines.set()
        if self._backlog or self._backlog.losses:
            self._has_records.set()
        if self.problem and not self._backlog.is_full():
            self.problem = None
            logger.warning("log: writing has resumed")
        return True

    def _encode_and_append(self, records: list[Record], rejected: list[Record]) -> None:
        rejected += encode_into(self._unwritten, records)
        self._writer.append(self._unwritten)

    async def _index(self) -> None:
        while not self._persisted.is_set():
            self._has_lines = trio.Event()
            if await self._index_pass():
                await _wait(self._persisted, _INDEX_SECONDS)
                await _wait(self._has_lines, _IDLE_SECONDS)
            else:
                await _wait(self._persisted, _CATCH_UP_PAUSE_SECONDS)
        await self._index_pass()  # whatever this leaves, the next reader or daemon picks up
        await self._in_thread(self._indexer.close)

    async def _index_pass(self) -> bool:
        """False when another pass should follow soon."""
        catch_up = partial(self._indexer.catch_up, wait=False, seconds=_INDEX_SECONDS)
        try:
            finished = await self._in_thread(catch_up)
        except Exception as error:  # whatever a broken index does, it must not end the proxy
            if self._index_problem != str(error):
                self._index_problem = str(error)
                logger.error("log: cannot update the index, and will keep trying: %s", error)
            return True
        self._index_problem = None
        return finished

    async def _watch(self) -> None:
        """Reports on the persister, which cannot do so itself while a write hangs."""
        while not self._persisted.is_set():
            await _wait(self._persisted, _WATCH_SECONDS)
            if self._meter:
                self._meter.set_log_queue_depth(len(self._backlog))
            since = self._writing_since
            if since is not None and trio.current_time() - since >= _STALL_SECONDS:
                self._set_problem("the log's disk is not answering")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        # Abandoned on cancellation, so that a dead disk cannot keep the daemon from stopping.
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def _count_drop(self, record: Record) -> None:
        if self._meter:
            self._meter.count_log_drop(type_name(record))

    def _set_problem(self, problem: str, *, replace: bool = False) -> None:
        if self.problem is None or (replace and problem != self.problem):
            self.problem = problem
            logger.error("log: %s", problem)


async def _wait(event: trio.Event, seconds: float) -> None:
    with trio.move_on_after(seconds):
        await event.wait()


def _make_folder(state_dir: Path) -> Path:
    folder = log_folder(state_dir)
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot keep the log in {folder}: {error.strerror}") from error
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise ConfigError(f"cannot keep the log in {folder}: it is not writable")
    return folder
