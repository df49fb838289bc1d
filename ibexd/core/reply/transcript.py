"""Text on its way to the log: already redacted, gathered into pieces, and capped."""

from collections import defaultdict
from collections.abc import Callable

from ibexd.core.detect.literals import valid_unicode

_PIECE_RUNES = 1 << 14


class Transcript:
    def __init__(self, max_bytes: int, emit: Callable[[str, str], object]) -> None:
        """`emit` is given a lane's name and the next piece of its text."""
        self.is_capped = False
        self.room = max_bytes
        self._emit = emit
        self._lanes: defaultdict[str, list[str]] = defaultdict(list)
        self._runes = 0

    def add(self, lane: str, text: str) -> None:
        if text and not self.is_capped:
            self._lanes[lane].append(text)
            self._runes += len(text)
            if self._runes >= _PIECE_RUNES:
                self.flush()

    def flush(self) -> None:
        for lane, parts in self._lanes.items():
            data = valid_unicode("".join(parts)[: self.room + 1]).encode()
            self.is_capped |= len(data) > self.room
            if data := data[: self.room]:
                self.room -= len(data)
                self._emit(lane, data.decode(errors="ignore"))
        self.discard()

    def discard(self) -> None:
        self._lanes.clear()
        self._runes = 0
