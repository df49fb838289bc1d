"""Finding many fixed strings at once: quarantined strings, and values found in a request."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from ahocorasick_rs import AhoCorasick

from ibexd.core.detect.folding import INVISIBLE, STYLE_CODE, SURROGATE_PAIR, Folded, Folding
from ibexd.core.detect.stage import Match, Scan, Verdict

QUARANTINE = "quarantine"

_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Every character whose case folding is longer than itself, such as ß, lies in these ranges.
_EXPANDING = (
    r"\u00df\u0130\u0149\u01f0\u0390\u03b0\u0587\u1e96-\u1e9e\u1f50-\u1f56\u1f80-\u1ffc"
    r"\ufb00-\ufb17"
)
_GAP = rf"(?:[\s{INVISIBLE}]|{STYLE_CODE})"


def valid_unicode(text: str) -> str:
    """The text, at the same length, without the lone surrogates that UTF-8 cannot carry."""
    try:
        text.encode()  # many times faster than a search
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


class Literals:
    """A set of strings, found wherever they occur, overlapping or not."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._automaton = AhoCorasick(map(valid_unicode, strings), store_patterns=False)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        found = self._automaton.find_matches_as_indexes(valid_unicode(text), overlapping=True)
        return ((start, end) for _, start, end in found)


class _Caseless(Folding):
    """Also folds case, and any run of white space to one space."""

    ascii_is_folded = False
    _inside = re.compile(rf"{_GAP}{{2,}}+|[{INVISIBLE}{_EXPANDING}]|{SURROGATE_PAIR}|{STYLE_CODE}")
    _after_space = re.compile(rf"\A{_GAP}++|{_inside.pattern}")
    _space = re.compile(r"[^\S ]")
    resized = _inside

    def fold(self, delta: str) -> str:
        is_tidy = delta.isascii() and delta.isprintable() and "  " not in delta
        if (
            is_tidy
            and not self._carry
            and not (delta[:1] == " " and self.resized is self._after_space)
        ):
            folded = self._same_length(delta.lower())
        else:
            folded = super().fold(delta)
        if folded:
            self.resized = self._after_space if folded[-1] == " " else self._inside
        return folded

    def replace(self, found: re.Match[str]) -> str:
        stretch = found[0]
        if any(map(str.isspace, stretch)):
            continues_a_run = found.start() == 0 and self.resized is self._after_space
            return "" if continues_a_run else " "
        return stretch.casefold() if stretch.isalpha() else super().replace(found)

    def translate(self, text: str) -> str:
        return self._space.sub(" ", text if text.isascii() else super().translate(text)).casefold()


def _caseless(text: str) -> str:
    return _Caseless().fold(text + " ").strip()


class Quarantine:
    """Strings that must not appear in a reply, in any case or spacing."""

    def __init__(self, strings: Iterable[str]) -> None:
        folded = set()
        for string in strings:
            if string.isascii() and string.isprintable():
                folded.add(" ".join(string.lower().split()))
            else:  # editors and models differ in how they write accents
                folded.add(_caseless(unicodedata.normalize("NFC", string)))
                folded.add(_caseless(unicodedata.normalize("NFD", string)))
                folded.add(_caseless(string))
        folded.discard("")
        self.longest = max(map(len, folded), default=0)
        self._literals = Literals(folded)

    def scan(self) -> Scan:
        return Folded(_Caseless(), _QuarantineScan(self._literals, self.longest))

    def suspects(self, text: str) -> bool:
        return any(self._literals.spans(_caseless(text)))


class _QuarantineScan:
    """Always holds the same amount: a hold that varied would spell the strings out."""

    name = QUARANTINE
    critical = True

    def __init__(self, literals: Literals, longest: int) -> None:
        self._literals = literals
        self._longest = longest
        self._recent = ""
        self._length = 0

    def feed(self, delta: str) -> Verdict:
        text, seen = self._recent + delta, len(self._recent)
        origin = self._length - seen
        self._length += len(delta)
        self._recent = text[-self._longest :]
        matches = [
            Match(origin + start, origin + end, QUARANTINE)
            for start, end in self._literals.spans(text)
            if end > seen
        ]
        return self._length - len(self._recent), matches

    def flush(self) -> Verdict:
        return self._length, ()
