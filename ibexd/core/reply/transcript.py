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
        # As UTF-8, since a list of deltas would take ten times the memory.
        self._lanes: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._runes = 0

    def add(self, lane: str, text: str) -> None:
        if text and not self.is_capped:
            self._runes += len(text)
            if not text.isascii():
                text = valid_unicode(text[: self.room + 1])
            self._lanes[lane] += text.encode()
            if self._runes >= _PIECE_RUNES:
                self.flush()

    def flush(self) -> None:
        for lane, data in self._lanes.items():
            self.is_capped |= len(data) > self.room
            if kept := data[: self.room]:
                self.room -= len(kept)
                self._emit(lane, kept.decode(errors="ignore"))
        self._lanes.clear()
        self._runes = 0
