"""The built-in rules, as data files."""

from functools import cache

from ibexd.core.detect.packs.entries import FILES, read_pack
from ibexd.core.detect.rules import Rule

PACKS = tuple(FILES)
DEFAULT_PACKS = ("secrets", "pii", "contact")


@cache
def load_rules(packs: tuple[str, ...]) -> tuple[Rule, ...]:
    """The rules of these packs, in order of precedence."""
    # `contact` holds every word anyway, so beside it other rules may do so at no cost.
    words_are_held = "contact" in packs
    return tuple(
        entry.rule(words_are_held=words_are_held)
        for pack in PACKS
        if pack in packs
        for entry in read_pack(pack)
    )
