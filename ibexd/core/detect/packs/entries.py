"""Reads the pack files. Each `[[token]]`, `[[named]]` or `[[rule]]` table becomes an `Entry`.

Patterns are verbose, as with `(?x)`, and `{NAME}` stands for a fragment from `fragments.toml` or
from the file's own `[fragments]`. In `hits` and `misses`, what stands between « and » is a pattern
to draw a random value from, and the rest is plain text.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ibexd.core.detect.packs import credentials, numbers
from ibexd.core.detect.rules import Check, Rule

_FILES = {
    "secrets": ("keys", "tokens", "named", "generic"),
    "pii": ("pii",),
    "contact": ("contact",),
    "network": ("network",),
}
_CHECKS = credentials.CHECKS | numbers.CHECKS
_FRAGMENT = re.compile(r"\{([A-Z][A-Z0-9_]*)\}")

_CUT_SHORT_RUNES = 8
_CERTAIN_RUNES = 20  # vendors change lengths, so this many after a distinctive prefix are enough


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A rule as its pack describes it, with the texts that show what it does."""

    pack: str
    name: str
    description: str
    pattern: str
    hits: Sequence[str]
    misses: Sequence[str]
    check: Check | None = None
    sample: str | None = None
    without_holding_words: str | None = None
    """For a format whose marker comes late: a pattern that no plain word could be the start of."""

    def rule(self, *, words_are_held: bool) -> Rule:
        pattern = self.pattern if words_are_held else self.without_holding_words or self.pattern
        return Rule(
            self.name,
            f"(?x){pattern}",
            pack=self.pack,
            description=self.description,
            check=self.check,
            sample=self.sample and f"(?x){self.sample}",
        )


@cache
def read_pack(pack: str) -> tuple[Entry, ...]:
    return tuple(entry for file in _FILES[pack] for entry in _read_file(pack, file))


def _read_file(pack: str, file: str) -> Iterator[Entry]:
    tables = _toml(file)
    expand = partial(_expand, _toml("fragments") | tables.get("fragments", {}))
    for kind, build in (("token", _token), ("named", _named), ("rule", _rule)):
        for table in tables.get(kind, ()):
            entry = build(pack=pack, **table)
            yield replace(
                entry,
                pattern=expand(entry.pattern),
                without_holding_words=expand(entry.without_holding_words or "") or None,
                hits=[expand(hit, inside="«[^»]*»") for hit in entry.hits],
                misses=[expand(miss, inside="«[^»]*»") for miss in entry.misses],
            )


@cache
def _toml(file: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{file}.toml").read_text("utf-8"))


def _expand(fragments: Mapping[str, str], text: str, inside: str | None = None) -> str:
    if inside:
        return re.sub(inside, lambda part: _expand(fragments, part[0]), text)
    return _FRAGMENT.sub(lambda name: f"(?:{_expand(fragments, fragments[name[1]])})", text)


def _rule(*, check: str | None = None, **fields: Any) -> Entry:
    """Any pattern. `check` names a test of what it matched."""
    return Entry(check=_CHECKS[check] if check else None, **fields)


def _token(
    *,
    prefix: str,
    alphabet: str,
    length: int,
    distinctive: bool = True,
    tail: str | None = None,
    hits: Sequence[str] = (),
    misses: Sequence[str] = (),
    **fields: Any,
) -> Entry:
    """A vendor's prefix, then `length` or more characters of an alphabet, or fewer if cut short.

    A prefix that is not `distinctive` also starts ordinary names, so what follows it must have its
    full length and look random. `tail` is what the run goes on with, if that is not the alphabet.
    """
    char = f"{{{alphabet.upper()}}}"
    enough = min(length, _CERTAIN_RUNES) if distinctive else length
    body = rf"{char}{{{_CUT_SHORT_RUNES}}}(?:{char}{{{enough - _CUT_SHORT_RUNES}}}|{char}*+\Z)"
    return Entry(
        pattern=f"{{START}}(?:{prefix}){body}(?:{tail or char})*",
        check=partial(credentials.token, prefix, distinctive),
        hits=hits or [f"«(?:{prefix}){char}{{{length}}}»"],
        misses=[f"«(?:{prefix}){char}{{4}}» is too short", f"«(?:{prefix})x{{{length}}}»", *misses],
        **fields,
    )


def _named(*, vendor: str, value: str, **fields: Any) -> Entry:
    """A value of a common shape, which is a credential only shortly after its vendor's name."""
    return Entry(
        pattern=f"(?<=(?i:{vendor}){{NAMES_A_KEY}})(?:{value}){{URL64}}*",
        check=credentials.random_value,
        hits=[f"«(?:{value})»"],
        misses=[f"build «(?:{value})»"],
        **fields,
    )
