"""A rule, compiled for streaming, and a set of rules that share one prefilter."""

from collections.abc import Callable, Sequence
from functools import cached_property

import regex

from ibexd.core.detect import syntax
from ibexd.core.detect.folding import fold
from ibexd.core.detect.prefilter import (
    ENDING_RUNES,
    Locator,
    Prefilter,
    bulk_sketch,
    probe,
    readable,
    sketch,
)
from ibexd.core.detect.syntax import Chain, Char, Look, Node, Repeat

_BULK_RUNES = 1 << 12  # above this, a looser prefilter that warms up sooner is the faster one

Check = Callable[[str], int]
"""Given what a rule's head matched: how much of it is a hit, from its start, or 0 for none."""


class Matcher:
    """A piece of pattern. It is compiled on first use, since most rules never get that far."""

    def __init__(self, tree: Node) -> None:
        self._tree = tree

    @cached_property
    def whole(self) -> regex.Pattern[str]:
        return regex.compile(syntax.source(self._tree))

    @cached_property
    def undecided(self) -> regex.Pattern[str]:
        """Never matches in full; matches partially where an attempt runs out of text."""
        return regex.compile(f"(?>{syntax.source(self._tree)})(*FAIL)")


class Rule:
    """A named pattern.

    If the pattern ends in an open-ended greedy repeat, that is its *tail* and the rest its *head*.
    The head alone decides whether there is a match, so a tail of any length can be suppressed as
    it arrives.
    """

    def __init__(
        self,
        name: str,
        pattern: str,
        *,
        pack: str = "custom",
        description: str = "",
        check: Check | None = None,
        sample: str | None = None,
    ) -> None:
        """`sample` is a pattern for the published sample values among the hits."""
        self.name = name
        self.pattern = pattern
        self.pack = pack
        self.description = description
        self.check = check
        self.sample = sample

        self._tree = tree = syntax.parse(pattern)
        self.lookbehind = syntax.lookbehind(tree)
        self._head, unit = _split(tree)
        self.head = Matcher(self._head)
        self._read = _with_lookahead(self._head)
        self.shortest = syntax.shortest(self._head)
        # A tail of one character class is taken in one step, any other a unit at a time.
        self.tail_is_run = isinstance(unit, Char)
        if isinstance(unit, Char):
            unit = Repeat(unit, 0, None, "+")
        self.tail = Matcher(unit) if unit else None

    def __repr__(self) -> str:
        return f"Rule({self.name!r})"  # the pattern may spell out a secret

    @property
    def names_folded_characters(self) -> bool:
        """Whether the pattern spells out a character that folded text never holds."""
        spelled = regex.sub(
            r"\\U(\w{8})", lambda code: chr(int(code[1], 16)), syntax.source(self._tree)
        )
        spelled = regex.sub(r"[\x00-\x7f\ud800-\udfff]", "", spelled)
        return fold(spelled) != spelled or bool(regex.search(r"\\p\{(Cf|Format)", self.pattern))

    @cached_property
    def stream_sketch(self) -> str:
        return sketch(self._read, unfinished=True, coarse=True)

    @cached_property
    def whole_sketch(self) -> str:
        return sketch(self._read, unfinished=False, coarse=True)

    @cached_property
    def bulk_sketch(self) -> str:
        return bulk_sketch(self._read)

    @cached_property
    def reads(self) -> frozenset[int]:
        """The bytes of a probe that an attempt can read on through."""
        return readable(self._head)

    @cached_property
    def locator(self) -> Locator:
        return Locator(sketch(self._read, unfinished=True, coarse=False))


def _with_lookahead(head: Node) -> Node:
    """RE2 has no lookahead either, but a sketch may consume the one that a head ends with."""
    match head:
        case Chain((*parts, Look(body, behind=False, negated=False))):
            return Chain((*parts, body))
    return head


def _split(tree: Chain) -> tuple[Node, Node | None]:
    match tree.parts[-1]:
        case Repeat(unit, least, None, "" | "+") as last if syntax.shortest(unit):
            required = [Repeat(unit, least, least, last.mode)] if least else []
            return Chain((*tree.parts[:-1], *required)), unit
    return tree, None


class RuleSet:
    """Rules in order of precedence: where two match at one place, the first names the match."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = tuple(rules)
        self.lookbehind = max((rule.lookbehind for rule in rules), default=0)
        self.shortest = [rule.shortest for rule in rules]

    @cached_property
    def in_streams(self) -> Prefilter:
        return Prefilter([rule.stream_sketch for rule in self.rules])

    @cached_property
    def in_wholes(self) -> Prefilter:
        return Prefilter([rule.whole_sketch for rule in self.rules])

    @cached_property
    def in_bulk(self) -> Prefilter:
        return Prefilter([rule.bulk_sketch for rule in self.rules])

    def candidates(self, probed: bytes) -> list[int]:
        """The rules that may match in this probe, or be under way at its end."""
        if len(probed) <= _BULK_RUNES:
            return self.in_streams.candidates(probed)
        under_way = self.in_streams.candidates(probed[-ENDING_RUNES:])
        return list({*self.in_bulk.candidates(probed), *under_way})

    def suspects(self, text: str) -> bool:
        """False only if no rule matches in this whole text."""
        if not self.rules:
            return False
        prefilter = self.in_bulk if len(text) > _BULK_RUNES else self.in_wholes
        return bool(prefilter.candidates(probe(text)))
