"""Lets a scan read a normal form of the text, while its answers refer to the original."""

import re
from bisect import bisect_left, bisect_right
from operator import itemgetter

from ibexd.core.detect.stage import Scan, Verdict

# Zero-width and direction marks, the soft hyphen and the invisible mathematical operators.
INVISIBLE = r"\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
# A terminal's codes. Those for style are invisible; those that move the cursor part two words.
_PARAMETERS = r"\[\??(?:[0-9]{0,3}[;:]){0,11}[0-9]{0,3}"
_STYLE = rf"(?:{_PARAMETERS}[mK]|\(B)"
STYLE_CODE = rf"\x1b{_STYLE}"
SURROGATE_PAIR = r"[\ud800-\udbff][\udc00-\udfff]"

# Full-width ASCII, and the typographer's spaces and hyphens that models put inside numbers.
_PLAIN_FORMS = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000), ord(" "))
    | dict.fromkeys((0x2010, 0x2011, 0x2012, 0x2212), ord("-"))
)
_PLAIN = "".join(map(chr, _PLAIN_FORMS))
# These open with one bare class, which `re` searches for several times faster than a repeat.
_HAS_PLAIN_FORM = re.compile(f"[{_PLAIN}][{_PLAIN}]*")
_RESIZED = re.compile(
    rf"[{INVISIBLE}\ud800-\udbff\x1b]"
    rf"(?:(?<=[{INVISIBLE}])[{INVISIBLE}]*|(?<=[\ud800-\udbff])[\udc00-\udfff]"
    rf"|(?<=\x1b)(?:{_STYLE}|{_PARAMETERS}(?P<move>[A-HJhl])))"
)
_CUT_CODE = re.compile(rf"\x1b(?:{_PARAMETERS}|\()?")
_FOLDABLE = re.compile(rf"[{INVISIBLE}{_PLAIN}\ud800-\udbff]")

_ASCII = bytes(range(128))
_SLICE_RUNES = 4096  # most slices of a long text are ASCII, which needs no search
_FOLDED_START, _FOLDED_END = itemgetter(0), itemgetter(1)


def _beyond_ascii(text: str) -> str:
    """Dropping ASCII is faster than searching through it."""
    encoded = text.encode(errors="surrogatepass")
    return encoded.translate(None, _ASCII).decode(errors="surrogatepass")


class Folding:
    """Rewrites a text piece by piece, and maps offsets in the result back to the original.

    This one undoes what hides a match from a pattern but not from a reader. It also joins
    surrogate pairs, which a delta can cut in two and a client joins again.
    """

    ascii_is_folded = True
    resized = _RESIZED
    """Stretches whose folded form, given by `replace`, may have another length."""

    def __init__(self) -> None:
        self.length = 0
        self._folded_length = 0
        self._carry = ""
        # (folded start, folded end, original start, original end) of each resized stretch.
        self._anchors: list[tuple[int, int, int, int]] = []

    def replace(self, found: re.Match[str]) -> str:
        if "\ud800" <= found[0][0] <= "\udbff":
            return found[0].encode("utf-16", "surrogatepass").decode("utf-16")
        return " " if found.lastgroup == "move" else ""

    def translate(self, text: str) -> str:
        """Fold without changing the length."""
        return _HAS_PLAIN_FORM.sub(lambda run: run[0].translate(_PLAIN_FORMS), text)

    def incomplete(self, text: str) -> int:
        """How many runes at the end cannot be folded until more arrive."""
        escape = text.rfind("\x1b")
        if escape >= 0 and _CUT_CODE.fullmatch(text, escape):
            return len(text) - escape
        return "\ud800" <= text[-1:] <= "\udbff"

    def fold(self, delta: str) -> str:
        if self.ascii_is_folded and "\x1b" not in delta:
            is_plain = delta.isascii()
            if not is_plain and len(delta) > _SLICE_RUNES:
                starts = range(0, len(delta), _SLICE_RUNES)
                return "".join([self.fold(delta[at : at + _SLICE_RUNES]) for at in starts])
            if not self._carry and (is_plain or not _FOLDABLE.search(_beyond_ascii(delta))):
                return self._same_length(delta)
        text = self._carry + delta
        origin = self.length - len(self._carry)
        self.length += len(delta)
        ready = len(text) - self.incomplete(text)
        text, self._carry = text[:ready], text[ready:]

        shift = self._folded_length

        def resize(found: re.Match[str]) -> str:
            nonlocal shift
            start, end = found.span()
            folded = self.replace(found)
            at = start + shift
            self._anchors.append((at, at + len(folded), origin + start, origin + end))
            shift += len(folded) - (end - start)
            return folded

        folded = self.translate(self.resized.sub(resize, text))
        self._folded_length += len(folded)
        return folded

    def _same_length(self, folded: str) -> str:
        self.length += len(folded)
        self._folded_length += len(folded)
        return folded

    def start(self, offset: int) -> int:
        """Where the folded rune at `offset` starts in the original."""
        index = bisect_right(self._anchors, offset, key=_FOLDED_START)
        if not index:
            return offset
        _, folded_end, start, end = self._anchors[index - 1]
        return start if offset < folded_end else end + offset - folded_end

    def end(self, offset: int) -> int:
        """Where the folded rune before `offset` ends in the original."""
        index = bisect_left(self._anchors, offset, key=_FOLDED_START)
        if not index:
            return offset
        _, folded_end, _, end = self._anchors[index - 1]
        return end + max(0, offset - folded_end)

    def forget(self, offset: int) -> None:
        """Offsets before this one will not be asked about again."""
        if len(self._anchors) > 1 and self._anchors[1][1] < offset:
            del self._anchors[: bisect_left(self._anchors, offset, key=_FOLDED_END) - 1]

    @property
    def moved(self) -> bool:
        return bool(self._anchors)


def fold(text: str) -> str:
    """A whole text as `Folding` leaves it."""
    return text if text.isascii() and "\x1b" not in text else Folding().fold(text + " ")[:-1]


class Folded:
    """A scan that reads through a folding."""

    __slots__ = ("_folding", "_matched_to", "_scan")

    def __init__(self, folding: Folding, scan: Scan) -> None:
        self._folding = folding
        self._scan = scan
        self._matched_to = 0

    def feed(self, delta: str) -> Verdict:
        folding = self._folding
        verdict = self._scan.feed(folding.fold(delta))
        settled, matches = verdict
        for match in matches:
            self._matched_to = max(self._matched_to, match.end)
        if not folding.moved:
            return verdict
        # What was dropped right after a match belongs to it if the match goes on.
        point = folding.end(settled) if 0 < settled <= self._matched_to else folding.start(settled)
        verdict = self._unfold(point, verdict) if matches else (point, matches)
        folding.forget(settled - 1)
        return verdict

    def flush(self) -> Verdict:
        return self._unfold(self._folding.length, self._scan.flush())

    def _unfold(self, settled: int, verdict: Verdict) -> Verdict:
        start, end = self._folding.start, self._folding.end
        return settled, [m._replace(start=start(m.start), end=end(m.end)) for m in verdict[1]]
