"""Builds hits and near misses at run time, so that nothing like a live key is ever stored."""

import re
from random import Random
from typing import NamedTuple

from ibexd.core.detect import syntax
from ibexd.core.detect.packs import PACKS
from ibexd.core.detect.packs.entries import Entry, read_pack
from ibexd.core.detect.syntax import Chain, Char, Choice, Look, Node, Repeat

_MOST_DRAWS = 100_000  # a checksum and a valid date together can be rarer than 1 in 1,000


class Hit(NamedTuple):
    """A value that a rule matches, and the words around it that the rule needs."""

    before: str
    value: str
    after: str


def entries() -> list[Entry]:
    return [entry for pack in PACKS for entry in read_pack(pack)]


def example(rule_name: str, rng: Random | None = None) -> str:
    """A fresh text that the built-in rule matches: the bare value, unless it needs a keyword."""
    for entry in entries():
        if entry.name == rule_name:
            return "".join(hit(entry, entry.hits[0], rng or Random()))
    raise LookupError(f"there is no built-in rule '{rule_name}'")


def hit(entry: Entry, template: str, rng: Random) -> Hit:
    """Draw from one of the entry's `hits`, until the value has the checksum that it needs."""
    before, pattern, after = re.split("[«»]", template)
    tree = syntax.parse(entry.expand(pattern))
    for _ in range(_MOST_DRAWS):
        value = _draw(tree, rng)
        if entry.check is None or entry.check(value) == len(value):
            return Hit(before, value, after)
    raise ValueError(f"the rule '{entry.name}' accepts no value of {template}")


def miss(entry: Entry, template: str, rng: Random) -> str:
    """Draw from one of the entry's `misses`."""
    return re.sub(
        "«([^»]*)»", lambda part: _draw(syntax.parse(entry.expand(part[1])), rng), template
    )


def _draw(node: Node, rng: Random) -> str:
    match node:
        case Char(ascii=codes):
            return chr(rng.choice(sorted(codes)))
        case Chain(parts):
            return "".join(_draw(part, rng) for part in parts)
        case Choice(options):
            return _draw(rng.choice(options), rng)
        case Look():
            return ""
        case Repeat(body, least, int(most)):
            return "".join(_draw(body, rng) for _ in range(rng.randint(least, most)))
    raise ValueError("only characters, choices and bounded repeats can be drawn from")
