"""Finding segments and reading their lines.

A line counts once its newline is there. So a reader never sees a write in progress, and the
torn line that a crash leaves behind harms nothing.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from ibexd.log.records import Record

logger = logging.getLogger("ibexd")

SUFFIX = ".v1.ndjson"  # the format's version
_BACKWARD_STEP_BYTES = 32 << 10
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)

Place = tuple[str, int, int]  # a line's segment, offset and length


class Segment(NamedTuple):
    name: str
    size: int
    modified: float


def log_folder(state_dir: Path) -> Path:
    return state_dir / "log"


def list_segments(folder: Path) -> list[Segment]:
    """The segments in the order in which they were begun."""
    segments = []
    with suppress(FileNotFoundError):
        # Names before sizes: a segment whose successor is listed has its final size.
        for name in sorted(name for name in os.listdir(folder) if name.endswith(SUFFIX)):
            with suppress(FileNotFoundError):
                status = os.stat(f"{folder}/{name}")
                segments.append(Segment(name, status.st_size, status.st_mtime))
    return segments


def decode(line: bytes, segment: str, offset: int) -> Record | None:
    """The line's record. A damaged line is reported, and gives None."""
    try:
        return _decoder.decode(line)
    except (ValueError, msgspec.DecodeError, RecursionError):
        logger.warning("log: skipped a damaged line in %s at byte %d", segment, offset)
        return None


def read_places(folder: Path, places: Iterable[Place]) -> list[Record | None]:
    """The records at places that the index gave, with None for any since pruned or damaged."""
    records: list[Record | None] = []
    for segment, group in groupby(places, key=itemgetter(0)):
        lines = list(group)
        try:
            with open(f"{folder}/{segment}", "rb", buffering=0) as file:
                records += [
                    decode(os.pread(file.fileno(), length, offset), segment, offset)
                    for _, offset, length in lines
                ]
        except FileNotFoundError:
            records += [None] * len(lines)
    return records


def starts_line(path: Path, offset: int) -> bool:
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return not offset or os.pread(file.fileno(), 1, offset - 1) == b"\n"
    return False


def lines_from(file: BinaryIO, offset: int, about_bytes: int) -> list[bytes]:
    """The next whole lines, newlines included."""
    file.seek(offset)
    block = file.read(about_bytes)
    if not block.endswith(b"\n"):
        block += file.readline()
    return [line + b"\n" for line in block.split(b"\n")[:-1]]


def lines_backward(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """The whole lines before `end` and their offsets, the last one first."""
    start, block = end, b""
    while start:
        step = min(start, max(_BACKWARD_STEP_BYTES, len(block)))
        start -= step
        block = os.pread(file.fileno(), step, start) + block
        stop = block.rfind(b"\n") + 1
        while stop and ((begin := block.rfind(b"\n", 0, stop - 1) + 1) or not start):
            yield start + begin, block[begin:stop]
            stop = begin
        block = block[:stop]
