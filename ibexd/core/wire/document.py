"""JSON documents of any size, one or many, in bounded memory.

A document too large to hold is cut into *fragments*, after a comma or inside a long string. Each
is made a document of its own: text in front reopens the containers that it lies in, and text
behind closes them. So the parser checks every byte, and a dialect reads a fragment as it reads a
small reply. Only the fragment's own bytes are sent.
"""

import codecs
import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from ibexd.core.text.escapes import Unescaping
from ibexd.core.wire.frame import Frame, Seams
from ibexd.core.wire.jsontext import (
    InvalidJson,
    Path,
    RefusedJson,
    brackets,
    parse,
    skip_gap,
    split_at_quotes,
)
from ibexd.core.wire.sse import event_too_large

FRAGMENT_RUNES = 1 << 17  # a few milliseconds of work, so that other streams keep flowing

# The members that say what an object is. Each later fragment of it needs them too.
_TELLING_KEYS = ("type", "object", "role", "index", "thought", "name")
_EMPTY_PAIR = re.compile(rb"\{\}|\[\]")
# What the parser leaves of a bare number whose next digit has yet to come.
_NUMBER_GOES_ON = re.compile(r"(?:\.|[eE][+-]?)?")
_CLOSERS = bytes.maketrans(b"{[", b"}]")


class DocumentFramer:
    def __init__(
        self, max_event_bytes: int, max_depth: int, fragment_runes: int = FRAGMENT_RUNES
    ) -> None:
        self._max_event_bytes = max_event_bytes
        self._max_depth = max_depth
        self._fragment_runes = fragment_runes
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._parts: list[str] = []
        self._size = 0
        self._next_try = fragment_runes
        self._lead = ""
        self._resumed: Path | None = None
        self._skipped: dict[Path, int] = {}

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        self._parts.append(self._decode(chunk))
        self._size += len(self._parts[-1])
        if self._size < self._next_try:
            return
        text = rest = self._lead + "".join(self._parts)
        if self._lead:  # a document that was cut once most likely goes on
            with suppress(InvalidJson):
                rest = yield from self._fragment(text)
        if rest is text:
            rest = yield from self._whole_documents(text, more_follows=True)
            if len(rest) - len(self._lead) >= self._fragment_runes // 2:
                rest = yield from self._fragment(rest)
        self._parts = [rest[len(self._lead) :]]
        self._size = len(self._parts[0])
        if self._size > self._max_event_bytes:
            raise event_too_large(self._max_event_bytes)
        self._next_try = max(self._fragment_runes, 2 * self._size)

    def flush(self) -> Iterator[Frame]:
        text = "".join((self._lead, *self._parts, self._decode(b"", True)))
        if (yield from self._whole_documents(text, more_follows=False)):
            raise InvalidJson("invalid or unfinished JSON")

    def _whole_documents(self, text: str, *, more_follows: bool) -> Generator[Frame, None, str]:
        """Give each document that ends in the text, and return what is left."""
        position = 0
        while position < len(text):
            start = skip_gap(text, position + text.startswith("\ufeff", position))
            if start > position:
                yield Frame(text[position:start].encode())
                position = start
                continue
            try:
                value, end = parse(text, start, self._max_depth)
            except RefusedJson:
                raise
            except InvalidJson:
                break
            if more_follows and isinstance(value, int) and _NUMBER_GOES_ON.fullmatch(text, end):
                break
            position = skip_gap(text, end)
            source = text[start:position]
            frame = self._frame(source, source, value, suspended=None)
            frame.is_last = True
            yield frame
            self._lead, self._resumed, self._skipped = "", None, {}
        return text[position:]

    def _frame(self, own: str, source: str, value: Any, suspended: Path | None) -> Frame:
        if self._lead.endswith("{") and source.startswith("}", skip_gap(source, len(self._lead))):
            raise InvalidJson("invalid JSON")  # the comma before the cut has no member after it
        seams = None
        if self._resumed is not None or suspended is not None:
            seams = Seams(len(self._lead), self._resumed, suspended, self._skipped)
        return Frame(own[len(self._lead) :].encode(), source, 0, value, seams=seams)

    def _fragment(self, text: str) -> Generator[Frame, None, str]:
        """Give as much of an unfinished document as can be cut off, and return the rest."""
        pieces = split_at_quotes(text)
        in_string = len(pieces) % 2 == 0 and len(pieces[-1]) > self._fragment_runes // 16
        if in_string and _awaits_key(pieces):
            in_string = False
        if in_string:
            cut = len(text) - pieces[-1].endswith("\\")
            cut -= Unescaping().incomplete(text[len(text) - len(pieces[-1]) : cut])
            source = text[:cut] + '"'
        else:
            cut = _last_comma(pieces, len(text)) + 1
            if cut <= len(self._lead):
                return text
            source = text[: cut - 1]
            if source.rstrip().endswith(("{", "[")):  # a comma with no member before it
                raise InvalidJson("invalid JSON")
        nesting = brackets(pieces)
        closers = _still_open(nesting).translate(_CLOSERS)[::-1].decode()
        source += closers
        value, end = parse(source, 0, self._max_depth, nesting)
        if end != len(source) or not (closers or in_string):
            raise InvalidJson("invalid JSON")

        suspended, lead, resumed, skipped = self._reopen(value, len(closers), in_string)
        yield self._frame(text[:cut], source, value, suspended)
        self._lead, self._resumed, self._skipped = lead, resumed, skipped
        return lead + text[cut:]

    def _reopen(
        self, value: Any, depth: int, in_string: bool
    ) -> tuple[Path, str, Path, dict[Path, int]]:
        """Follow the last members down to the cut: its path here, the next lead, its path there."""
        here: Path = ()
        there: Path = ()
        lead, skipped = "", {}
        for level in range(depth):
            at_comma = level == depth - 1 and not in_string
            if isinstance(value, list):
                last: Any = len(value) - 1
                skipped[there] = self._skipped.get(here, 0) + last
                lead += "[null," if at_comma else "["
            else:
                last = next(reversed(value), None)
                lead += "{" + "".join(
                    f'"{key}":{json.dumps(value[key])},'
                    for key in _TELLING_KEYS
                    if isinstance(value.get(key), str | int)
                    and len(str(value[key])) < 100
                    and (at_comma or key != last)
                )
                lead += "" if at_comma else json.dumps(last) + ":"
            if not at_comma:
                here, there = (*here, last), (*there, 0 if isinstance(value, list) else last)
                value = value[last]
        return here, lead + '"' * in_string, there, skipped


def _still_open(nesting: bytes) -> bytes:
    removed = 1
    while removed:
        nesting, removed = _EMPTY_PAIR.subn(b"", nesting)
    return nesting


def _awaits_key(pieces: list[str]) -> bool:
    return _still_open(brackets(pieces)).endswith(b"{") and not pieces[-2].rstrip().endswith(":")


def _last_comma(pieces: list[str], end: int) -> int:
    """The offset of the last comma outside strings, or -1. `pieces` is cut back to it."""
    while pieces:
        start = end - len(pieces[-1])
        if len(pieces) % 2 and (comma := pieces[-1].rfind(",")) >= 0:
            pieces[-1] = pieces[-1][:comma]
            return start + comma
        pieces.pop()
        end = start - 1
    return -1
