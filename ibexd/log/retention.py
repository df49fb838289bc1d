"""Keeps the log within its age and size."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path

from ibexd.config.log import LogSettings
from ibexd.log.segments import list_segments


def prune(folder: Path, settings: LogSettings, index_bytes: int) -> bool:
    """Deletes the oldest segments, each charged its share of the index. True if any went."""
    segments = sorted(list_segments(folder), key=lambda segment: segment.modified)
    total = sum(segment.size for segment in segments)
    excess_bytes = total - settings.retention_bytes * total // max(1, total + index_bytes)
    pruned = False
    expiry = time.time() - settings.retention_days * 86400
    for segment in segments:
        if excess_bytes <= 0 and segment.modified >= expiry:
            break
        path = folder / segment.name
        # A writer locks the segment that it has open, and that one stays.
        with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
            excess_bytes -= segment.size
            pruned = True
    return pruned
