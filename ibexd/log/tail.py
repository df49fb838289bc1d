"""The end of the log, read straight from the segments: it needs no index."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ibexd.log.records import LossRecord, RequestRecord, ReviewRecord, TextRecord
from ibexd.log.segments import (
    Segment,
    decode,
    lines_backward,
    lines_from,
    list_segments,
    log_folder,
)

Event = RequestRecord | ReviewRecord | LossRecord

_TEXT_LINE = b'{"type":"text"'
_READ_BYTES = 1 << 20


class Tail:
    """Splits the log at the moment of its making: `last` reads before it and `new` after."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = log_folder(state_dir)
        self._segments = list_segments(self._folder)
        self._ends = {segment.name: segment.size for segment in self._segments}
        self._offsets: dict[str, int] = {}

    def last(self, count: int) -> list[Event]:
        """The last events, in the order in which they ended."""
        events: list[Event] = []
        for segment in sorted(self._segments, key=lambda segment: -segment.modified):
            if len(events) == count and (not count or segment.modified < _ended(events[-1])):
                break
            events += islice(self._backward(segment), count)
            events = sorted(events, key=_ended, reverse=True)[:count]
        return events[::-1]

    def new(self) -> list[Event]:
        """The events that any process has written since the previous call."""
        events: list[Event] = []
        for name, size, _ in list_segments(self._folder):
            if size > self._ends.get(name, 0):
                events += self._forward(name, size)
                self._ends[name] = size
        return sorted(events, key=_ended)

    def _backward(self, segment: Segment) -> Iterator[Event]:
        with suppress(FileNotFoundError), open(self._folder / segment.name, "rb") as file:
            for offset, line in lines_backward(file, segment.size):
                if event := _event(line, segment.name, offset):
                    yield event

    def _forward(self, name: str, size: int) -> Iterator[Event]:
        with suppress(FileNotFoundError), open(self._folder / name, "rb") as file:
            offset = self._offsets.get(name)
            if offset is None:  # the split may have fallen in the middle of a line
                start, line = next(lines_backward(file, self._ends.get(name, 0)), (0, b""))
                offset = start + len(line)
            while offset < size and (lines := lines_from(file, offset, _READ_BYTES)):
                for line in lines:
                    if event := _event(line, name, offset):
                        yield event
                    offset += len(line)
            self._offsets[name] = offset


def _event(line: bytes, segment: str, offset: int) -> Event | None:
    record = None if line.startswith(_TEXT_LINE) else decode(line, segment, offset)
    return None if isinstance(record, TextRecord) else record


def _ended(event: Event) -> float:
    duration_ms = event.duration_ms if isinstance(event, RequestRecord) else 0
    return event.time.timestamp() + duration_ms / 1000
