"""A rule, compiled for streaming, and a set of rules that share one prefilter."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import regex

from ibexd.core.detect import syntax
from ibexd.core.detect.folding import fold
from ibexd.core.detect.prefilter import (
    Locator,
    Prefilter,
    bulk_sketch,
    family,
    lead_runes,
    probe,
    readable,
    sketch,
)
from ibexd.core.detect.syntax import Chain, Char, Choice, Look, Node, Repeat

_LONG_LOOKBEHIND_RUNES = 8
_FOLDED_BY_NAME = r"\\p\{(Cf|Format)|\x1b|\\(x1[bB]|u001[bB]|033)"
ENDING_RUNES = 256  # an attempt that is still open began this near the end, for most rules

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
        self.sketched = _with_lookahead(self._head)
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
        return fold(spelled) != spelled or bool(regex.search(_FOLDED_BY_NAME, self.pattern))

    @cached_property
    def head(self) -> Matcher:
        return Matcher(_cheapest_first(self._head))

    @cached_property
    def samples(self) -> regex.Pattern[str]:
        return regex.compile(self.sample or "(*FAIL)")

    @cached_property
    def reads(self) -> frozenset[int]:
        """The bytes of a probe that an attempt can read on through."""
        return readable(self._head)

    @cached_property
    def locator(self) -> Locator:
        return Locator(sketch(self.sketched, unfinished=True, coarse=False))


def _cheapest_first(head: Node) -> Node:
    """The same pattern, but a long leading lookbehind runs only where all else allows a start."""
    parts = head.parts if isinstance(head, Chain) else (head,)
    looks = list(syntax.leading_looks(parts))
    rest = parts[len(looks) :]
    if max(map(syntax.lookbehind, looks), default=0) < _LONG_LOOKBEHIND_RUNES:
        return head
    opening = Look(Choice(tuple(dict.fromkeys(syntax.openers(Chain(rest))))), False, False)
    closings = [
        Look(Choice(tuple(dict.fromkeys(syntax.openers(look.body, backwards=True)))), True, False)
        for look in looks
        if look.behind and not look.negated and syntax.shortest(look.body)
    ]
    return Chain((opening, *closings, *sorted(looks, key=syntax.lookbehind), *rest))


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
    def _nearby(self) -> tuple[Prefilter | None, Prefilter | None]:
        """For the rules whose sketch begins where they do, and for those led by a keyword.

        One automaton would have too many states to stay warm. The shortest rules come first.
        """
        groups: tuple[dict[int, str], ...] = ({}, {})
        for index in sorted(range(len(self.rules)), key=self.shortest.__getitem__):
            tree = self.rules[index].sketched
            is_led = lead_runes(tree) > _LONG_LOOKBEHIND_RUNES
            groups[is_led][index] = sketch(tree, unfinished=True, coarse=True)
        bare, led = (Prefilter(group) if group else None for group in groups)
        return bare, led

    def near_the_end(self, probed: bytes, start: int) -> list[int]:
        """For a short probe: the rules that may match, or be under way, from `start` on."""
        bare, led = self._nearby
        found = bare.candidates(probed[max(0, start - _LONG_LOOKBEHIND_RUNES) :]) if bare else []
        return found + led.candidates(probed) if led else found

    @cached_property
    def _anywhere(self) -> list[Prefilter]:
        """An automaton's states are the product of its sketches', so unlike ones go apart.

        A rule's number stands for its whole matches. Its complement stands for an attempt that is
        open from further back than the ending.
        """
        groups: defaultdict[object, dict[int, str]] = defaultdict(dict)
        for index, rule in enumerate(self.rules):
            kind = family(rule.sketched)
            # The secrets' keywords are sketched as little more than words, much as prefixes are.
            group = groups["prefix" if kind == "keyword" and rule.pack == "secrets" else kind]
            group[index] = bulk_sketch(rule.sketched, unfinished=False)
            if syntax.longest(rule.sketched) + rule.lookbehind > ENDING_RUNES:
                group[~index] = bulk_sketch(rule.sketched, unfinished=True)
        return list(map(Prefilter, groups.values()))

    def far_from_the_end(self, probed: bytes) -> list[int]:
        """The rules that may match, or be under way from before the last `ENDING_RUNES`."""
        found = [each for prefilter in self._anywhere for each in prefilter.candidates(probed)]
        return list({max(number, ~number) for number in found})

    def suspects(self, text: str) -> bool:
        """False only if no rule matches in this whole text."""
        if self.rules:
            probed = probe(text)
            for prefilter in self._anywhere:
                for index in prefilter.candidates(probed):
                    if index >= 0 and self.rules[index].locator.next(probed, 0) is not None:
                        return True
        return False
