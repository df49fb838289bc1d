"""Scans a tool call's arguments, JSON text that arrives in pieces, by what it decodes to.

Each key, string and number is a text of its own, read after the key that it belongs to. Arguments
that come as an object go through here as their source text, so both forms get one verdict. Where
the text turns out not to be JSON, the rest of it is scanned as it stands.
"""

import re
from collections.abc import Callable

from ibexd.core.detect.folding import Folded
from ibexd.core.detect.stage import Match, Scan, Verdict
from ibexd.core.text.escapes import Unescaping, unescape
from ibexd.core.text.patterns import end_of

KEY_CONTEXT_RUNES = 64

_GAP = re.compile(r"[ \t\r\n]*")
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_BARE = re.compile(r"[\w.+-]*")
_SCALAR = re.compile(r"-?[0-9][0-9.eE+-]*|true|false|null")
_LONGEST_SCALAR = 1024
_DEEPEST = 512


def key_context(key: str, *, quoted: bool = True) -> str:
    """What stands before a value in JSON, for rules that go by a value's name."""
    return f'"{key[-KEY_CONTEXT_RUNES:]}": ' + '"' * quoted if key else ""


def _could_be_scalar(start: str) -> bool:
    words = ("true", "false", "null", "-")
    return bool(_SCALAR.fullmatch(start)) or any(word.startswith(start) for word in words)


class ArgumentsScan:
    """Feeds each token to a scan of its own, made by `new_scan(context)`."""

    def __init__(
        self, new_scan: Callable[[str], Scan], suspects: Callable[[str, str], bool]
    ) -> None:
        self._new_scan = new_scan
        self._suspects = suspects
        self._length = 0
        self._settled = 0
        self._carry = ""  # an unfinished number, or a backslash whose escape has not arrived
        self._open: list[str] = []
        self._expects_key = False
        self._key = ""
        self._token: Scan | None = None
        self._token_start = 0
        self.plain_from: int | None = None
        """Where the text stopped being JSON."""
        self.numbers: set[int] = set()
        """Where the matched numbers start. Their replacements need quotes."""

    def feed(self, delta: str) -> Verdict:
        text, self._carry = self._carry + delta, ""
        self._length += len(delta)
        origin = self._length - len(text)
        matches: list[Match] = []
        position = 0
        if not text and self._token:
            self._feed_token("", matches)
        while position < len(text):
            if self.plain_from is not None:
                self._feed_token(text[position:], matches)
                break
            step = self._in_string if self._token else self._between_tokens
            position = step(text, position, origin, matches)
        if self._token is None:
            self._settled = self._length - len(self._carry)
        return self._settled, matches

    def flush(self) -> Verdict:
        matches: list[Match] = []
        if self._token:
            self._collect(self._token.flush(), matches)
        elif self._carry:
            self._number(self._carry, self._length - len(self._carry), matches)
        return self._length, matches

    def _between_tokens(self, text: str, position: int, origin: int, matches: list[Match]) -> int:
        char = text[position]
        if char in " \t\r\n":
            return end_of(_GAP, text, position)
        if char == '"':
            return self._open_string(text, position + 1, origin)
        if char in "{[" and len(self._open) < _DEEPEST:
            self._open.append(char)
            self._expects_key = char == "{"
            return position + 1
        if self._open:
            if char in "}],:":
                if char in "}]":
                    self._open.pop()
                self._expects_key = char == "," and self._open[-1] == "{"
                return position + 1
            end = end_of(_BARE, text, position)
            if end - position <= _LONGEST_SCALAR:
                if end == len(text) and _could_be_scalar(text[position:]):
                    self._carry = text[position:]
                    return end
                if _SCALAR.fullmatch(text, position, end) and text[end] in ",]} \t\r\n":
                    self._number(text[position:end], origin + position, matches)
                    return end
        self.plain_from = self._token_start = origin + position
        self._token = self._new_scan(key_context(self._key, quoted=False))
        return position

    def _open_string(self, text: str, position: int, origin: int) -> int:
        context = "" if self._expects_key else key_context(self._key)
        if self._expects_key:
            self._key = ""
        end = end_of(_STRING_BODY, text, position)
        if text.startswith('"', end):
            body = text[position:end]
            if not self._suspects(unescape(body), context):
                if self._expects_key:
                    self._key = body[-KEY_CONTEXT_RUNES:]
                return end + 1
        self._token = Folded(Unescaping(), self._new_scan(context))
        self._token_start = self._settled = origin + position
        return position

    def _in_string(self, text: str, position: int, origin: int, matches: list[Match]) -> int:
        assert self._token is not None
        end = end_of(_STRING_BODY, text, position)
        self._feed_token(text[position:end], matches)
        if self._expects_key:
            self._key = (self._key + text[position:end])[-KEY_CONTEXT_RUNES:]
        if text.startswith('"', end):
            self._collect(self._token.flush(), matches)
            self._token = None
            return end + 1
        self._carry = text[end:]
        return len(text)

    def _number(self, number: str, start: int, matches: list[Match]) -> None:
        context = key_context(self._key, quoted=False)
        if number[0] not in "tfn" and self._suspects(number, context):
            scan = self._new_scan(context)
            found = [*scan.feed(number)[1], *scan.flush()[1]]
            # Part of a number cannot be replaced and leave valid JSON.
            matches += [match._replace(start=start, end=start + len(number)) for match in found]
            if found:
                self.numbers.add(start)

    def _feed_token(self, text: str, matches: list[Match]) -> None:
        assert self._token is not None
        self._collect(self._token.feed(text), matches)

    def _collect(self, verdict: Verdict, matches: list[Match]) -> None:
        at = self._token_start
        self._settled = at + verdict[0]
        matches += [m._replace(start=at + m.start, end=at + m.end) for m in verdict[1]]
