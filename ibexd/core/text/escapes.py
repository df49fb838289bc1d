"""The escapes of a JSON string, in both directions."""

import json
import re

from ibexd.core.detect.folding import Folding

_SHORT = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_CUT_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}\Z")
# Some clients split lines at these, and UTF-8 cannot carry a lone surrogate.
_UNSAFE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")


def escape(text: str) -> str:
    """The text as it is written between the quotes of a JSON string."""
    return escape_unsafe(json.dumps(text, ensure_ascii=False)[1:-1])


def unescape(source: str) -> str:
    return Unescaping().fold(source + " ")[:-1] if "\\" in source else source


def escape_unsafe(source: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", source)


class Unescaping(Folding):
    """Decodes the inside of a JSON string. A piece never ends right after a backslash."""

    ascii_is_folded = False
    resized = re.compile(
        r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[^u])"
    )

    def replace(self, found: re.Match[str]) -> str:
        kind = found[0][1]
        return str(json.loads(f'"{found[0]}"')) if kind == "u" else _SHORT.get(kind, kind)

    def translate(self, text: str) -> str:
        return text

    def incomplete(self, text: str) -> int:
        cut = _CUT_ESCAPE.search(text, max(0, len(text) - 5))
        if cut is None:
            return 0
        before = text[: cut.start()]
        is_escaped = (len(before) - len(before.rstrip("\\"))) % 2
        return 0 if is_escaped else len(cut[0])
