"""Parsing JSON where it stands in a text, and finding its values again in order to edit them.

The standard parser is used for its tolerance: real replies hold `-Infinity` and lone surrogates.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from ibexd.core.text.edits import Edit
from ibexd.core.text.escapes import escape, skip_runes
from ibexd.core.text.patterns import end_of

Path = tuple[str | int | None, ...]
"""Keys and positions from the root. A last step of `KEY` means the key that leads there."""
KEY = None

Change = tuple[int, int, str]

_GAP = re.compile(r"[ \t\r\n]*")
_NOT_BRACKETS = bytes(set(range(256)).difference(b"[]{}"))
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class InvalidJson(ValueError):
    """Malformed or unfinished. The message quotes none of the text."""


class RefusedJson(InvalidJson):
    """Nothing that follows could make it acceptable."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    # The earlier value of a repeated key would pass unseen.
    if len(found) != len(pairs) and any(
        found[key] is not value and (found[key] != value or isinstance(value, dict | list))
        for key, value in pairs
    ):
        raise RefusedJson("JSON that gives one key two values")
    return found


_Scan = Callable[[str, int], tuple[Any, int]]
# No rule reads a fraction, and converting one costs more than all the rest of an embedding.
_scan: _Scan = json.JSONDecoder(object_pairs_hook=_object, parse_float=bool).scan_once  # type: ignore[attr-defined]
_skip: _Scan = json.JSONDecoder(parse_float=bool).scan_once  # type: ignore[attr-defined]


def skip_gap(text: str, position: int) -> int:
    return end_of(_GAP, text, position) if text[position : position + 1] <= " " else position


def parse(text: str, start: int, max_depth: int, nesting: bytes | None = None) -> tuple[Any, int]:
    """The value that begins exactly at `start`, and where it ends. Fractions are not kept.

    `nesting` is its `brackets`, if those are known already.
    """
    try:
        value, end = _scan(text, start)
    except RefusedJson:
        raise
    except (StopIteration, ValueError):
        raise InvalidJson("invalid JSON") from None
    except RecursionError:
        raise _too_deep(max_depth) from None
    if (nesting is None and end - start > max_depth) and (
        text.count("{", start, end) + text.count("[", start, end) > max_depth
    ):
        nesting = brackets(split_at_quotes(text[start:end]))
    if nesting and max(accumulate(map(_DEPTH_STEPS.__getitem__, nesting))) > max_depth:
        raise _too_deep(max_depth)
    return value, end


def _too_deep(max_depth: int) -> RefusedJson:
    return RefusedJson(f"JSON nested deeper than {max_depth} (max_json_depth)")


def parse_whole(text: str, max_depth: int, start: int = 0) -> tuple[Any, int]:
    """The one value of a text, and where it starts."""
    start = skip_gap(text, start)
    value, end = parse(text, start, max_depth)
    if skip_gap(text, end) != len(text):
        raise InvalidJson("invalid JSON")
    return value, start


def split_at_quotes(text: str) -> list[str]:
    """Alternately what is outside and inside strings, at its own length."""
    return text.replace("\\\\", "__").replace('\\"', "__").split('"')


def brackets(pieces: list[str]) -> bytes:
    return "".join(pieces[::2]).encode().translate(None, _NOT_BRACKETS)


def locate(text: str, start: int, paths: Iterable[Path]) -> dict[Path, list[tuple[int, int]]]:
    """The source spans of these paths in valid JSON, in one pass. A repeated key has several."""
    locator = _Locator(text, set(paths))
    locator.visit((), start)
    return locator.spans


class _Locator:
    """Not a closure: one that calls itself is a cycle, and would keep the text in memory."""

    def __init__(self, text: str, wanted: set[Path]) -> None:
        self.spans: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        self._text = text
        self._wanted = wanted
        self._on_the_way = {path[:length] for path in wanted for length in range(len(path))}

    def visit(self, path: Path, start: int) -> int:
        text, wanted, spans = self._text, self._wanted, self.spans
        opener = text[start]
        if path not in self._on_the_way or opener not in "{[":
            end = _skip(text, start)[1]
        else:
            end, index = skip_gap(text, start + 1), 0
            while text[end] not in "}]":
                step: str | int = index
                if opener == "{":
                    step, key_end = _skip(text, end)
                    if (key := (*path, step, KEY)) in wanted:
                        spans[key].append((end, key_end))
                    end = skip_gap(text, skip_gap(text, key_end) + 1)
                end = skip_gap(text, self.visit((*path, step), end))
                if text[end] == ",":
                    end = skip_gap(text, end + 1)
                index += 1
            end += 1
        if path in wanted:
            spans[path].append((start, end))
        return end


def string_changes(text: str, span: tuple[int, int], edits: Sequence[Edit]) -> Iterator[Change]:
    """Edits to a decoded string, as changes to its source. Other escapes stay as they were."""
    position, decoded = span[0] + 1, 0
    for edit in edits:
        start = skip_runes(text, position, edit.start - decoded)
        position, decoded = skip_runes(text, start, edit.end - edit.start), edit.end
        yield start, position, escape(edit.text)
