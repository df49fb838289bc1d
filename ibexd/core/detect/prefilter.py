"""Says, in one linear pass, which rules are worth running on a text, and from where.

A rule's *sketch* is an RE2 pattern that matches wherever the rule matches, and wherever the rule
is still under way at the end of the text. It may match more, never less. Sketches read a *probe*:
the text with one byte a code point, so that offsets are the same in both.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import dropwhile
from typing import Literal

import re2

from ibexd.core.detect.syntax import (
    ASCII,
    Atomic,
    Chain,
    Char,
    Choice,
    Look,
    Node,
    Repeat,
    leading_looks,
    longest,
    lookbehind,
    runs,
    shortest,
)

SEPARATOR = "\0"
"""Texts joined by this can be probed at once: it passes for the start of a text."""

_BOUNDARY_RUNES = 3
_FEW_CHARACTERS = 4
_NOT_ASCII = ord("?")
_NOTHING = r"\xff"  # no probe holds this byte
_MOST_COPIES = 1000  # RE2's limit on the product of nested counts
# Run together, sketches multiply the states of their counts, until the automaton never warms up.
_COARSE_COPIES = 12

_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_OPTIONS.never_capture = True
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 32 << 20  # a ceiling on the cache of automaton states, which grows on demand


def probe(text: str) -> bytes:
    return text.encode("ascii", "replace")


class Prefilter:
    """The sketches of many rules, by number, run as one automaton."""

    def __init__(self, sketches: Mapping[int, str]) -> None:
        self._numbers = list(sketches)
        self._set = re2.Set.SearchSet(_OPTIONS)
        for pattern in sketches.values():
            self._set.Add(pattern.encode())
        # RE2 reports running out of memory as "no match". This pattern tells the two apart.
        self._alive = self._set.Add(rb"\z")
        self._set.Compile()

    def candidates(self, probe: bytes) -> list[int]:
        """The numbers of the sketches that match, in the order that they were given in."""
        found: list[int] | None = self._set.Match(probe)
        if found:
            found.sort()
            if found.pop() == self._alive:
                return found and [self._numbers[position] for position in found]
        return self._numbers


class Locator:
    """One sketch, for skipping to where its rule could start."""

    def __init__(self, sketch: str) -> None:
        # Lazy repeats: only the start matters, so stop at the first end.
        self._search = re2.compile(f"(?U){sketch}".encode(), _OPTIONS).search

    def next(self, probe: bytes, position: int) -> int | None:
        found = self._search(probe, position)
        return found.start() if found else None


def readable(node: Node) -> frozenset[int]:
    """The bytes of a probe that the node can consume, or look ahead past."""
    match node:
        case Char():
            return node.ascii | {_NOT_ASCII} if node.beyond_ascii else node.ascii
        case Chain(parts) | Choice(parts):
            return frozenset().union(*map(readable, parts))
        case Look(behind=True) | Look(body=Char()):
            return frozenset()
        case _:
            return readable(node.body)


def sketch(tree: Node, *, unfinished: bool, coarse: bool) -> str:
    """With `unfinished`, the sketch also matches where the text ends inside the rule.

    A `coarse` one leaves long repeats uncounted.
    """
    if coarse and (keyword := _before_a_gap(tree)):
        return _sketch(keyword, False, _COARSE_COPIES)
    return _sketch(tree, unfinished, _COARSE_COPIES if coarse else _MOST_COPIES)


def lead_runes(tree: Node) -> int:
    """An upper bound on how far before the rule's start its sketch begins."""
    parts = tree.parts if isinstance(tree, Chain) else (tree,)
    if len(parts) == 1 and isinstance(parts[0], Choice):
        return max(map(lead_runes, parts[0].options))
    return next((lookbehind(look) for look in _looks_behind(parts) if not look.negated), 1)


def family(tree: Node) -> Literal["prefix", "keyword", "shape"]:
    """What the rule is known by: a fixed opening, the words before it, or only its form."""
    match tree:
        case Chain((Look(lead, behind=True, negated=False), *_)) if longest(lead) > _BOUNDARY_RUNES:
            return "keyword"
        case Chain((Look(), *rest)):
            return family(Chain(tuple(rest)))
        case Chain((first, *_)) | Choice((first, *_)) | Repeat(first) | Atomic(first):
            return family(first)
        case Char(ascii=codes) if len(codes) > _FEW_CHARACTERS:
            return "shape"
    return "prefix"


def bulk_sketch(tree: Node, *, unfinished: bool) -> str:
    """For long texts, where building the automaton's states is the main cost."""
    if family(tree) == "prefix" and isinstance(tree, Chain):
        # Without the boundary before them, RE2 merges the rules' prefixes into one tree.
        tree = Chain(tuple(dropwhile(lambda part: isinstance(part, Look), tree.parts)))
    return sketch(tree, unfinished=unfinished, coarse=True)


def _before_a_gap(tree: Node) -> Node | None:
    """The keyword of a rule that allows any text between that and its value.

    Uncounted, such a gap never ends, and the automaton needs a state for each set of keywords seen.
    """
    match tree:
        case Chain((Look(Chain(lead), behind=True, negated=False), *_)):
            for position, part in enumerate(lead):
                is_gap = isinstance(part, Repeat) and readable(part) >= ASCII
                if is_gap and shortest(keyword := Chain(lead[:position])):
                    return keyword
    return None


def _sketch(tree: Node, unfinished: bool, copies: int) -> str:
    parts = tree.parts if isinstance(tree, Chain) else (tree,)
    if len(parts) == 1 and isinstance(parts[0], Choice):
        options = (_sketch(option, unfinished, copies) for option in parts[0].options)
        return f"(?:{'|'.join(options)})"
    body = _begun(tree, copies) if unfinished else _loose(tree, copies, "")
    return _lead(parts, copies) + body


def _looks_behind(parts: Sequence[Node]) -> list[Look]:
    return [look for look in leading_looks(parts) if look.behind]


def _lead(parts: Sequence[Node], copies: int) -> str:
    """RE2 has no lookbehind, so consume what the most telling leading one asks for."""
    looks = _looks_behind(parts)
    for look in looks:
        if not look.negated:
            return _sketch(look.body, False, copies)
    for look in looks:
        if isinstance(look.body, Char):
            return f"(?:\\A|{_class(ASCII - look.body.ascii | {ord(SEPARATOR)}, True)})"
    return ""


def _loose(node: Node, copies: int, escape: str) -> str:
    """The node without its lookarounds. `escape` is what may stand in for any character."""
    match node:
        case Char():
            members = _class(node.ascii, node.beyond_ascii)
            return f"(?:{members}|{escape})" if escape else members
        case Chain():
            return "".join([_loose(part, copies, escape) for part in node.parts])
        case Choice():
            return f"(?:{'|'.join([_loose(option, copies, escape) for option in node.options])})"
        case Atomic():
            return _loose(node.body, copies, escape)
        case Look():
            return ""
        case Repeat(body=Char() as char):
            members = _class(char.ascii, char.beyond_ascii)
            counted = members + _count(node, min(copies, 64))[0]
            return f"(?:{counted}|{members}*{escape})" if escape and node.least else counted
        case Repeat():
            count, used = _count(node, min(copies, 20))
            return f"(?:{_loose(node.body, copies // used, escape)}){count}"


def _count(node: Repeat, limit: int) -> tuple[str, int]:
    """A quantifier of at most `limit` copies that allows all that the node's does."""
    if node.most is not None and node.most <= limit:
        return f"{{{node.least},{node.most}}}", max(1, node.most)
    least = min(node.least, limit // 2)
    return f"{{{least},}}", max(1, least)


def _begun(node: Node, copies: int) -> str:
    """The node, or any beginning of it that reaches the end of the text; one character at least."""
    match node:
        case Char():
            return _class(node.ascii, node.beyond_ascii)
        case Chain(parts=(first, *others)):
            rest = Chain(tuple(others))
            if isinstance(first, Look):
                return _begun(rest, copies)
            begun = _begun(first, copies) + _loose(rest, copies, r"\z")
            return begun if shortest(first) else f"(?:{begun}|{_begun(rest, copies)})"
        case Choice():
            return f"(?:{'|'.join([_begun(option, copies) for option in node.options])})"
        case Atomic():
            return _begun(node.body, copies)
        case Chain() | Look() | Repeat(most=0):
            return _NOTHING
        case Repeat():
            most = None if node.most is None else node.most - 1
            again = Repeat(node.body, max(0, node.least - 1), most)
            return _begun(node.body, copies) + _loose(again, copies, r"\z")


@cache
def _class(codes: frozenset[int], beyond_ascii: bool) -> str:
    members = codes | {_NOT_ASCII} if beyond_ascii else codes
    ranges = "".join(f"\\x{first:02x}-\\x{last:02x}" for first, last in runs(members))
    return f"[{ranges}]" if ranges else _NOTHING
