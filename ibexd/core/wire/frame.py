"""A frame: some bytes of a body, what they parse to, and a way to change only part of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec import Struct

from ibexd.core.text.edits import Edit, splice, union
from ibexd.core.wire.jsontext import KEY, Change, Path, locate, skip_gap, string_changes


@dataclass(frozen=True, slots=True)
class Seams:
    """How a fragment of a large document joins its neighbours."""

    lead: int  # length of the made-up text that reopens the document
    resumed: Path | None  # the innermost value that began in an earlier fragment
    suspended: Path | None  # the innermost value that goes on in the next
    skipped: dict[Path, int]  # for each reopened array, what to add to a position in it

    def resumes(self, path: Path) -> bool:
        return self.resumed is not None and self.resumed[: len(path)] == path

    def suspends(self, path: Path) -> bool:
        return self.suspended is not None and self.suspended[: len(path)] == path


class Frame(Struct):
    raw: bytes
    text: str = ""  # `raw`, decoded, if anything has needed that: a JSON value begins at `start`
    start: int = 0
    value: Any = None
    asides: Sequence[tuple[int, int]] = ()  # spans of `raw`, decoded, that are text but not JSON
    is_keep_alive: bool = False
    is_last: bool = False  # the framing itself says that the reply is over
    seams: Seams | None = None
    charset: str = "utf-8"


class Framer(Protocol):
    """Cuts a body into frames whose `raw` add up to it. Keeps only the incomplete one."""

    def feed(self, chunk: bytes) -> Iterator[Frame]: ...

    def flush(self) -> Iterator[Frame]: ...


@dataclass(slots=True)
class Patch:
    """Changes to one frame. Every byte that they do not name stays as it came."""

    frame: Frame
    _strings: dict[Path, Sequence[Edit]] = field(default_factory=dict)
    _values: dict[Path, str] = field(default_factory=dict)
    _changes: list[Change] = field(default_factory=list)

    def edit(self, where: Path | int, edits: Sequence[Edit]) -> None:
        """Edit the decoded string at a path, or the frame's own text from an offset."""
        if isinstance(where, int):
            self._changes += [(where + e.start, where + e.end, e.text) for e in edits]
        elif edits:
            earlier = self._strings.get(where)
            self._strings[where] = union([*earlier, *edits]) if earlier else edits

    def replace(self, path: Path, source: str) -> None:
        self._values[path] = source

    def remove(self, path: Path) -> None:
        """Remove a member of an object, with one of the commas beside it."""
        text, key = self.frame.text, (*path, KEY)
        spans = locate(text, self.frame.start, [key, path])
        taken = None  # the comma that went with a later repeat of the member
        for (start, _), (_, end) in zip(spans[key][::-1], spans[path][::-1], strict=True):
            if text[after := skip_gap(text, end)] == "," and after != taken:
                end = after + 1
            elif (before := text[:start].rstrip()).endswith(","):
                start = taken = len(before) - 1
            self._changes.append((start, end, ""))

    def render(self) -> bytes:
        frame, changes = self.frame, self._changes
        if self._strings or self._values:
            source = frame.text or frame.raw.decode()
            spans = locate(source, frame.start, [*self._strings, *self._values])
            for path, found in spans.items():
                for span in found:
                    if path in self._values:
                        changes.append((*span, self._values[path]))
                    else:
                        changes += string_changes(source, span, self._strings[path])
        if not changes:
            return frame.raw
        original = frame.raw.decode(frame.charset)
        lead = frame.seams.lead if frame.seams else 0
        own = (
            (start - lead, end - lead, text)
            for start, end, text in sorted(changes, key=lambda change: change[:2])
            if start >= lead  # what stands before is made up, and was sent in its own fragment
        )
        return splice(original, own).encode(frame.charset, "backslashreplace")
