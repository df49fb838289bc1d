"""A rule, compiled for streaming, and a set of rules that share one prefilter."""

from collections.abc import Callable, Sequence
from functools import cached_property

import regex

from ibexd.core.detect import syntax
from ibexd.core.detect.folding import fold
from ibexd.core.detect.prefilter import Locator, Prefilter, probe, sketch
from ibexd.core.detect.syntax import Chain, Char, Node, Repeat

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
        return sketch(self._head, unfinished=True)

    @cached_property
    def whole_sketch(self) -> str:
        return sketch(self._head, unfinished=False)

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.stream_sketch)


def _split(tree: Chain) -> tuple[Node, Node | None]:
    match tree.parts[-1]:
        case Repeat(unit, least, None, "" | "+") as last if syntax.shortest(unit):
            return Chain((*tree.parts[:-1], Repeat(unit, least, least, last.mode))), unit
    return tree, None


class RuleSet:
    """Rules in order of precedence: where two match at one place, the first names the match."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = tuple(rules)
        self.lookbehind = max((rule.lookbehind for rule in rules), default=0)

    @cached_property
    def in_streams(self) -> Prefilter:
        return Prefilter([rule.stream_sketch for rule in self.rules])

    @cached_property
    def in_wholes(self) -> Prefilter:
        return Prefilter([rule.whole_sketch for rule in self.rules])

    def suspects(self, text: str) -> bool:
        """False only if no rule matches in this whole text."""
        return bool(self.rules and self.in_wholes.candidates(probe(text)))
