"""A rule's pattern as a small tree, from which its matchers and its prefilter are all derived.

Only what can be streamed exactly has a node, so parsing is also the check. Anchors and word
boundaries become lookarounds: `regex` reports that it ran out of text only where it tried to read
a character.
"""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]  # the only parser for Python's own syntax
from typing import Any, Literal

import regex

MAX_LOOKBEHIND_RUNES = 256
ASCII = frozenset(range(128))


class PatternError(ValueError):
    """The pattern is malformed, or cannot be streamed exactly."""


@dataclass(frozen=True, slots=True)
class Char:
    """Any one character of a set."""

    source: str
    ascii: frozenset[int]
    beyond_ascii: bool


@dataclass(frozen=True, slots=True)
class Chain:
    parts: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Choice:
    options: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    mode: Literal["", "?", "+"] = ""  # greedy, lazy, possessive


@dataclass(frozen=True, slots=True)
class Atomic:
    body: "Node"


@dataclass(frozen=True, slots=True)
class Look:
    body: "Node"
    behind: bool
    negated: bool


Node = Char | Chain | Choice | Repeat | Atomic | Look


def source(node: Node, *, backwards: bool = False) -> str:
    """The node in the syntax of `regex`, written around two faults in its partial matching.

    After each turn of a repeat it peeks at what comes next. At the end of the text it can then go
    on without saying that it ran out, and in a lookbehind it takes the start of the text for
    running out. It does not peek into a lookaround, so one that always succeeds goes in between.
    """
    match node:
        case Char():
            return node.source
        case Chain():
            return "".join([source(part, backwards=backwards) for part in node.parts])
        case Choice():
            options = [source(option, backwards=backwards) for option in node.options]
            return f"(?:{'|'.join(options)})"
        case Repeat():
            body = source(node.body, backwards=backwards)
            count = f"{{{node.least},{'' if node.most is None else node.most}}}{node.mode}"
            if backwards:
                return rf"(?>(?<=[\s\S])|)(?:{body}){count}"
            if isinstance(node.body, Char):
                return body + count
            return rf"(?:(?>(?=[\s\S])|){body}){count}"
        case Atomic():
            return f"(?>{source(node.body, backwards=backwards)})"
        case Look():
            body = source(node.body, backwards=node.behind)
            return f"(?{'<' * node.behind}{'!' if node.negated else '='}{body})"


def shortest(node: Node) -> int:
    """The fewest characters that the node can consume."""
    match node:
        case Char():
            return 1
        case Chain():
            return sum(map(shortest, node.parts))
        case Choice():
            return min(map(shortest, node.options))
        case Repeat():
            return node.least * shortest(node.body)
        case Atomic():
            return shortest(node.body)
        case Look():
            return 0


def openers(node: Node, *, backwards: bool = False) -> Iterator[Char]:
    """The characters that the node can consume first, or last."""
    match node:
        case Char():
            yield node
        case Chain(parts) | Choice(parts):
            for part in reversed(parts) if backwards else parts:
                yield from openers(part, backwards=backwards)
                if isinstance(node, Chain) and shortest(part):
                    return
        case Repeat() | Atomic():
            yield from openers(node.body, backwards=backwards)


def leading_looks(parts: Iterable[Node]) -> Iterator[Look]:
    for part in parts:
        if not isinstance(part, Look):
            return
        yield part


def lookbehind(node: Node) -> int:
    """An upper bound on how far before its start the node can read."""
    match node:
        case Char():
            return 0
        case Chain(parts) | Choice(parts):
            return max((lookbehind(part) for part in parts if type(part) is not Char), default=0)
        case Look(behind=True):
            return longest(node.body) + lookbehind(node.body)
        case _:
            return lookbehind(node.body)


def longest(node: Node) -> int:
    """The most characters that the node can consume."""
    match node:
        case Char():
            return 1
        case Chain():
            return sum(map(longest, node.parts))
        case Choice():
            return max(map(longest, node.options))
        case Repeat():
            return longest(node.body) * (1 << 30 if node.most is None else node.most)
        case Atomic():
            return longest(node.body)
        case Look():
            return 0


def parse(pattern: str) -> Chain:
    """Parse Python's `re` syntax, plus `\\p{...}` and lookbehind of varying width."""
    reader = _Reader()
    try:
        with warnings.catch_warnings(action="error"):
            parsed = _parser.parse(_ESCAPE.sub(reader.hide_property, pattern))
        tree = reader.chain(parsed, parsed.state.flags)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise PatternError(f"bad syntax: {getattr(error, 'msg', error)}") from None
    except Warning as warning:
        raise PatternError(f"ambiguous syntax, escape it: {warning}") from None
    if shortest(tree) == 0:
        raise PatternError("it can match the empty string")
    if lookbehind(tree) > MAX_LOOKBEHIND_RUNES:
        raise PatternError(
            f"it cannot be streamed: a lookbehind may reach {MAX_LOOKBEHIND_RUNES} characters back"
            " at most"
        )
    return tree


_ESCAPE = re.compile(r"\\(?:([pP]\{[^}]*\})|.)", re.DOTALL)
_STAND_INS = 0x10FF00  # private-use code points that carry `\p{...}` through the parser
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_REPEATS: dict[str, Literal["", "?", "+"]] = {
    "MAX_REPEAT": "",
    "MIN_REPEAT": "?",
    "POSSESSIVE_REPEAT": "+",
}
_ALL_ASCII = "".join(map(chr, range(128)))


def _escaped(code: int) -> str:
    char = chr(code)
    if char.isalnum():
        return char
    return f"\\{char}" if "!" <= char <= "~" else f"\\U{code:08x}"


def _range(run: tuple[int, int]) -> str:
    return "-".join(map(_escaped, dict.fromkeys(run)))


def runs(codes: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each stretch of consecutive codes."""
    groups = groupby(enumerate(sorted(codes)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(group) for _, group in groups)]


@cache
def _ascii_class(ranges: tuple[tuple[int, int], ...], blind: bool, negated: bool) -> Char:
    """The common case, worked out without compiling anything."""
    codes = {code for low, high in ranges for code in range(low, high + 1)}
    if blind:
        codes |= {ord(chr(code).swapcase()) for code in codes}
    members = "".join(map(_range, runs(codes)))
    if negated:
        return Char(f"[^{members}]", ASCII - codes, True)
    return Char(members if len(codes) == 1 else f"[{members}]", frozenset(codes), False)


@cache
def _any_class(members: str, flags: int) -> Char:
    letters = "a" * bool(flags & re.ASCII) + "i" * bool(flags & re.IGNORECASE)
    text = f"(?{letters}:[{members}])" if letters else f"[{members}]"
    return Char(text, frozenset(map(ord, regex.findall(text, _ALL_ASCII))), True)


_ANY = Char(r"[\s\S]", ASCII, True)
_NEWLINE = _ascii_class(((10, 10),), False, False)
_NOT_NEWLINE = _ascii_class(((10, 10),), False, True)
_END = Look(_ANY, behind=False, negated=True)


class _Reader:
    """Turns the standard parser's output into nodes."""

    def __init__(self) -> None:
        self._properties: dict[int, str] = {}
        self._behind = False

    def hide_property(self, escape: re.Match[str]) -> str:
        if not escape[1]:
            return escape[0]
        code = _STAND_INS + 2 * len(self._properties)
        self._properties[code] = escape[0]
        return chr(code)

    def chain(self, items: Any, flags: int) -> Chain:
        parts: list[Node] = []
        for kind, value in items:
            node = self._node(kind.name, value, flags)
            parts += node.parts if type(node) is Chain else (node,)
        return Chain(tuple(parts))

    def _group(self, items: Any, flags: int) -> Node:
        chain = self.chain(items, flags)
        return chain.parts[0] if len(chain.parts) == 1 else chain

    def _node(self, kind: str, value: Any, flags: int) -> Node:
        match kind:
            case "LITERAL" | "NOT_LITERAL":
                return self._class(((value, value),), "", flags, negated=kind != "LITERAL")
            case "IN":
                return self._class(
                    tuple(
                        item if part.name == "RANGE" else (item, item)
                        for part, item in value
                        if part.name in ("RANGE", "LITERAL")
                    ),
                    "".join(
                        _CATEGORIES[item.name] for part, item in value if part.name == "CATEGORY"
                    ),
                    flags,
                    negated=value[0][0].name == "NEGATE",
                )
            case "ANY":
                return _ANY if flags & re.DOTALL else _NOT_NEWLINE
            case "BRANCH":
                return Choice(tuple(self._group(option, flags) for option in value[1]))
            case "SUBPATTERN":
                _, on, off, items = value
                return self.chain(items, (flags | on) & ~off)
            case "ATOMIC_GROUP":
                return Atomic(self._group(value, flags))
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, items = value
                most = None if most is _parser.MAXREPEAT else most
                return Repeat(self._group(items, flags), least, most, _REPEATS[kind])
            case "ASSERT" | "ASSERT_NOT":
                return self._look(value[1], flags, behind=value[0] < 0, negated=kind != "ASSERT")
            case "AT":
                return _anchor(value.name, flags)
        raise PatternError("it cannot be streamed: backreferences and conditionals are not allowed")

    def _look(self, items: Any, flags: int, *, behind: bool, negated: bool) -> Look:
        if self._behind and not behind:
            raise PatternError("it cannot be streamed: a lookbehind cannot hold a lookahead")
        outer, self._behind = self._behind, behind
        body = self._group(items, flags)
        self._behind = outer
        return Look(body, behind, negated)

    def _class(
        self, ranges: tuple[tuple[int, int], ...], named: str, flags: int, *, negated: bool
    ) -> Char:
        if not named and all(high < 128 for _, high in ranges):
            return _ascii_class(ranges, bool(flags & _parser.SRE_FLAG_IGNORECASE), negated)
        members = "".join(self._properties.get(low) or _range((low, high)) for low, high in ranges)
        return _any_class("^" * negated + members + named, flags)


def _anchor(name: str, flags: int) -> Node:
    by_line = flags & re.MULTILINE and not name.endswith("_STRING")
    if name.startswith("AT_BEGINNING"):
        return Look(_NOT_NEWLINE if by_line else _ANY, behind=True, negated=True)
    if by_line and name == "AT_END":
        return Look(_NOT_NEWLINE, behind=False, negated=True)
    if name == "AT_END":
        return Look(Chain((Repeat(_NEWLINE, 0, 1), _END)), behind=False, negated=False)
    if name == "AT_END_STRING":
        return _END
    word = _any_class(r"\w", flags & re.ASCII)
    boundary = name == "AT_BOUNDARY"
    return Choice(
        (
            Chain((Look(word, True, negated=False), Look(word, False, negated=boundary))),
            Chain((Look(word, True, negated=True), Look(word, False, negated=not boundary))),
        )
    )
