"""Keeps the index in step with the segments. Every call blocks.

Any process may run a pass, one at a time. A batch's rows and the offset that it reached are
committed together, so after a crash the next pass goes on from exactly there.
"""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path

from ibexd.config.locks import folder_lock
from ibexd.config.log import LogSettings
from ibexd.log.batch import Batch
from ibexd.log.database import IndexFile, is_damage
from ibexd.log.retention import prune
from ibexd.log.schema import words_table
from ibexd.log.segments import Segment, lines_from, list_segments, log_folder, starts_line
from ibexd.log.sql import SIZE, fetch

logger = logging.getLogger("ibexd")

# A few hundred requests: the Python part of a batch then keeps the GIL for a few milliseconds.
_BATCH_BYTES = 256 << 10

Progress = Callable[[int, int], None]  # the bytes indexed so far, and the bytes there are


class Indexer:
    """Given the settings, as it is in the daemon, each pass also applies their retention."""

    def __init__(self, state_dir: Path, settings: LogSettings | None = None) -> None:
        self._settings = settings
        self._folder = log_folder(state_dir)
        self._file = IndexFile(self._folder)

    def catch_up(
        self, *, wait: bool = True, seconds: float = inf, progress: Progress | None = None
    ) -> bool:
        """Indexes what has been written so far, rebuilding a missing or damaged index.

        False if `seconds` ran out first, or if another process is at it and `wait` is off.
        """
        if not self._folder.exists():
            return True
        deadline = time.monotonic() + seconds
        with folder_lock(self._folder, wait=wait) as held:
            if not held:
                return False
            try:
                return self._pass(self._file.connect() or self._file.create(), deadline, progress)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                self._file.close()
                if not is_damage(error):
                    self._prune(index_bytes=0)  # it may be what frees a full disk
                    raise
                logger.warning("log: the index is damaged (%s); rebuilding it", error)
                return self._pass(self._file.create(), deadline, progress)

    def rebuild(self, progress: Progress | None = None) -> None:
        with folder_lock(self._folder, wait=True):
            self._update(self._file.create(), inf, progress)

    def close(self) -> None:
        self._file.close()

    def _pass(self, db: sqlite3.Connection, deadline: float, progress: Progress | None) -> bool:
        finished = self._update(db, deadline, progress)
        if self._prune(_bytes_in_use(db)):
            self._forget_stale(db, list_segments(self._folder))
        return finished

    def _prune(self, index_bytes: int) -> bool:
        return self._settings is not None and prune(self._folder, self._settings, index_bytes)

    def _update(self, db: sqlite3.Connection, deadline: float, progress: Progress | None) -> bool:
        segments = list_segments(self._folder)
        known = self._forget_stale(db, segments)
        total = sum(segment.size for segment in segments)
        done = 0
        for segment in segments:
            number, offset, seen = known.get(segment.name) or _register(db, segment.name)
            while seen < segment.size:
                offset, seen = self._index_batch(db, segment, number, offset)
                if progress:
                    progress(done + min(seen, segment.size), total)
                if time.monotonic() > deadline:
                    return False
            done += segment.size
        return True

    def _forget_stale(
        self, db: sqlite3.Connection, segments: list[Segment]
    ) -> dict[str, tuple[int, int, int]]:
        """Forgets segments that are gone or were edited, and returns where the others stand."""
        sizes = {segment.name: segment.size for segment in segments}
        known = {}
        select = "SELECT name, segment, indexed_bytes, seen_bytes FROM segments"
        for name, number, indexed, seen in fetch(db, select, (), columns=(str, int, SIZE, SIZE)):
            # An edit that changes a segment's length moves the lines after it.
            if name in sizes and (sizes[name] == seen or starts_line(self._folder / name, indexed)):
                known[name] = (number, indexed, seen)
            else:
                _forget(db, number)
        return known

    def _index_batch(
        self, db: sqlite3.Connection, segment: Segment, number: int, offset: int
    ) -> tuple[int, int]:
        """Returns how many of the segment's bytes are now indexed, and how many seen."""
        lines = []
        with suppress(FileNotFoundError), open(self._folder / segment.name, "rb") as file:
            lines = lines_from(file, offset, _BATCH_BYTES)
        if not lines:  # the rest is a torn line
            db.execute(
                "UPDATE segments SET seen_bytes = ? WHERE segment = ?", (segment.size, number)
            )
            return offset, segment.size
        batch = Batch(self._folder, number, segment.name, offset)
        for line in lines:
            batch.add(line)
        with db:
            db.execute("BEGIN IMMEDIATE")
            batch.store(db)
        return batch.offset, batch.offset


def _bytes_in_use(db: sqlite3.Connection) -> int:
    """Not the file's size: that never falls, though its free pages are used again."""
    (size,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return int(size)


def _register(db: sqlite3.Connection, name: str) -> tuple[int, int, int]:
    cursor = db.execute("INSERT INTO segments VALUES (NULL, ?, 0, 0, 0, NULL)", (name,))
    assert cursor.lastrowid is not None
    return cursor.lastrowid, 0, 0


def _forget(db: sqlite3.Connection, segment: int) -> None:
    its_keys = "(SELECT key FROM requests WHERE segment = ?)"
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute(f"DELETE FROM due_reviews WHERE key IN {its_keys}", (segment,))
        db.execute(f"UPDATE verdicts SET key = NULL WHERE key IN {its_keys}", (segment,))
        for table in ("requests", "texts", "verdicts", "totals", "rule_totals", "segments"):
            db.execute(f"DELETE FROM {table} WHERE segment = ?", (segment,))
        db.execute(
            "DELETE FROM kinds WHERE NOT EXISTS (SELECT 1 FROM requests WHERE kind = kinds.kind)"
        )
        db.execute(f"DROP TABLE IF EXISTS {words_table(segment)}")
