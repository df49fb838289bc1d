"""Appends to this process's own segments. Every call blocks, so it belongs in a thread."""

import fcntl
import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import FileIO
from pathlib import Path

from ibexd.config.log import LogSettings
from ibexd.log.segments import SUFFIX

# Retention removes whole segments, so each is kept to a small share of either limit.
_MIN_SEGMENTS = 30
_DAY_SECONDS = 86400


class SegmentWriter:
    def __init__(self, folder: Path, settings: LogSettings) -> None:
        self._folder = folder
        self._max_bytes = min(settings.segment_bytes, settings.retention_bytes // _MIN_SEGMENTS)
        self._max_seconds = _DAY_SECONDS * min(1, settings.retention_days / _MIN_SEGMENTS)
        self._file: FileIO | None = None
        self._size = 0
        self._begun = datetime.fromtimestamp(0, UTC)

    def append(self, lines: bytearray) -> None:
        """Moves `lines` to the disk. After an `OSError` it holds those still to be written."""
        if self._file and self._is_finished(self._file):
            self.close()
        if not lines:
            return
        file = self._file = self._file or self._begin()
        written = 0
        try:
            while written < len(lines):
                written += os.write(file.fileno(), lines[written:] if written else lines)
        except OSError:
            written = lines.rfind(b"\n", 0, written) + 1
            self._abandon(file, self._size + written)
            raise
        finally:
            self._size += written
            del lines[:written]

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with file:
                os.fsync(file.fileno())

    def _is_finished(self, file: FileIO) -> bool:
        return (
            self._size >= self._max_bytes
            or time.time() - self._begun.timestamp() >= self._max_seconds
            or os.fstat(file.fileno()).st_nlink == 0  # someone deleted it
        )

    def _begin(self) -> FileIO:
        # One writer's names keep their order even if the clock steps back.
        self._begun = max(datetime.now(UTC), self._begun + timedelta(microseconds=1))
        self._size = 0
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._folder / f"{self._begun:%Y%m%dT%H%M%S.%f}Z-{os.getpid()}{SUFFIX}"
        file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600))
        fcntl.flock(file, fcntl.LOCK_EX)  # tells retention that the segment is in use
        return file

    def _abandon(self, file: FileIO, whole_bytes: int) -> None:
        """Leaves neither a torn line nor, for every retry on a full disk, an empty file."""
        self._file = None
        with suppress(OSError), file:
            if whole_bytes:
                file.truncate(whole_bytes)
            else:
                os.unlink(file.name)
