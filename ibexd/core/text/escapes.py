"""The escapes of a JSON string, in both directions."""

import json
import re

from ibexd.core.detect.folding import Folding

_SHORT = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_HIGH, _HEX = "u[dD][89abAB]", "[0-9a-fA-F]"
_PAIR = rf"{_HIGH}{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = re.compile(rf"\\(?:{_PAIR}|u{_HEX}{{4}}|[^u])")
_WHOLE_RUNES = re.compile(rf"(?:[^\\]++|\\(?:{_PAIR}|(?!{_HIGH})u{_HEX}{{4}}|[^u]))++")
_CUT_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}\Z")
# Some clients split lines at these, and UTF-8 cannot carry a lone surrogate.
_UNSAFE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")


def escape(text: str) -> str:
    """The text as it is written between the quotes of a JSON string."""
    return escape_unsafe(json.dumps(text, ensure_ascii=False)[1:-1])


def unescape(source: str) -> str:
    """What the inside of a JSON string stands for. A bad escape stays as it is."""
    if "\\" not in source:
        return source
    try:
        return str(json.loads(f'"{source}"', strict=False))
    except ValueError:
        return Unescaping().fold(source + " ")[:-1]


def skip_runes(source: str, position: int, runes: int) -> int:
    """Where a valid string's source stands after this many more decoded runes."""
    while runes > 0:
        # Each rune takes a character at least, so this never goes too far.
        stretch = _WHOLE_RUNES.match(source, position, position + runes)
        stretch = stretch or _ESCAPE.match(source, position)
        assert stretch is not None
        runes, position = runes - len(unescape(stretch[0])), stretch.end()
    return position


def escape_unsafe(source: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", source)


class Unescaping(Folding):
    """Decodes the inside of a JSON string. A piece never ends right after a backslash."""

    ascii_is_folded = False
    resized = _ESCAPE

    def replace(self, found: re.Match[str]) -> str:
        kind = found[0][1]
        return unescape(found[0]) if kind == "u" else _SHORT.get(kind, kind)

    def translate(self, text: str) -> str:
        return text

    def incomplete(self, text: str) -> int:
        cut = _CUT_ESCAPE.search(text, max(0, len(text) - 5))
        if cut is None:
            return 0
        before = text[: cut.start()]
        is_escaped = (len(before) - len(before.rstrip("\\"))) % 2
        return 0 if is_escaped else len(cut[0])
