"""Reads the pack files. Each table in them becomes an `Entry`, by the function named after it.

Patterns are verbose, as with `(?x)`, and `{NAME}` stands for a fragment from `fragments.toml` or
from the file's own `[fragments]`. In `hits` and `misses`, what stands between « and » is a pattern
to draw a random value from, and the rest is plain text.
"""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from ibexd.core.detect.packs import credentials, personal
from ibexd.core.detect.rules import Check, Rule

FILES = {
    "secrets": ("keys", "tokens", "named", "generic"),
    "pii": ("pii",),
    "contact": ("contact",),
    "network": ("network",),
}
_CHECKS = credentials.CHECKS | personal.CHECKS
_FRAGMENT = re.compile(r"\{([A-Z][A-Z0-9_]*)\}")

_CUT_SHORT_RUNES = 8
_CERTAIN_RUNES = 20  # vendors change lengths, so this many after a distinctive prefix are enough


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A rule as its pack describes it, with the texts that show what it does."""

    pack: str
    file: str
    name: str
    description: str
    pattern: str
    hits: Sequence[str]
    misses: Sequence[str]
    check: Check | None = None
    sample: str | None = None
    without_holding_words: str | None = None
    """For a format whose marker comes late: a pattern that no plain word could be the start of."""

    def expand(self, pattern: str) -> str:
        """The pattern with its fragments written out."""
        return _FRAGMENT.sub(lambda name: _fragment(self.file, name[1]), pattern)

    def rule(self, *, words_are_held: bool) -> Rule:
        pattern = self.pattern if words_are_held else self.without_holding_words or self.pattern
        return Rule(
            self.name,
            f"(?x){self.expand(pattern)}",
            pack=self.pack,
            description=self.description,
            check=self.check,
            sample=self.sample and f"(?x){self.expand(self.sample)}",
        )


@cache
def read_pack(pack: str) -> tuple[Entry, ...]:
    return tuple(
        entry
        for file in FILES[pack]
        for kind, build in _KINDS.items()
        for table in _toml(file).get(kind, ())
        for entry in build(pack=pack, file=file, **table)
    )


@cache
def _toml(file: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{file}.toml").read_text("utf-8"))


@cache
def _fragment(file: str, name: str) -> str:
    pattern = _toml(file).get("fragments", {}).get(name) or _toml("fragments")[name]
    return f"(?:{_FRAGMENT.sub(lambda inner: _fragment(file, inner[1]), pattern)})"


def _rule(*, check: str | None = None, **fields: Any) -> Iterator[Entry]:
    """Any pattern. `check` names a test of what it matched."""
    yield Entry(check=_CHECKS[check] if check else None, **fields)


def _token(
    *,
    alphabet: str,
    length: int,
    prefix: str = "",
    prefix_is: Literal["distinctive", "wordlike", "common"] = "distinctive",
    after: str | None = None,
    tail: str | None = None,
    hits: Sequence[str] = (),
    misses: Sequence[str] = (),
    **fields: Any,
) -> Iterator[Entry]:
    """A vendor's prefix, then a run of an alphabet that is `length` long, or is cut short.

    A `wordlike` prefix also starts names, so the run must have its full length and look random. A
    `common` one tells so little that it never counts cut short. `after` is a URL that stands before
    the secret and stays. `tail` is what the run goes on with, if not with its alphabet.
    """
    char = f"{{{alphabet.upper()}}}"
    enough = min(length, _CERTAIN_RUNES) if prefix_is == "distinctive" else length
    run = f"{char}{{{enough}}}"
    if prefix_is != "common":
        more = enough - _CUT_SHORT_RUNES
        run = rf"{char}{{{_CUT_SHORT_RUNES}}}(?:{char}{{{more}}}|{char}{{0,{more}}}+\Z)"
    start = f"(?<={after})" if after else "{PREFIX_START}"
    if prefix_is == "common" and not after:
        start += "(?<![A-Za-z0-9+/]{24})"  # any long blob holds a few such prefixes
    tail = tail or ("{ALNUM}" if alphabet in ("hex", "lower", "upper") else char)
    opening = f"(?:{after or ''})(?:{prefix})"
    yield Entry(
        pattern=f"{start}(?:{prefix}){run}(?:{tail})*",
        check=partial(credentials.token, prefix, prefix_is == "distinctive"),
        hits=hits or [f"«{opening}{char}{{{length}}}»"],
        misses=[f"«{opening}{char}{{4}}» is short", f"«{opening}x{{{length}}}»", *misses],
        **fields,
    )


def _named(*, vendor: str, value: str, label: str, **fields: Any) -> Iterator[Entry]:
    """A `value` of a common shape, shortly after a `vendor`'s name such as `label`."""
    named = f"(?<=(?i:{vendor}){{SOON_AFTER}})"
    other_field = f"{{ALNUM}}(?<!(?:(?i:{vendor})|{{KEY_FIELD}}){{URL64}}{{0,16}}){{FIELD_IS}}"
    yield Entry(
        pattern=f"{named}{{START}}{{NO_OTHER_ID}}(?<!{other_field})(?:{value}){{VALUE_END}}",
        check=credentials.random,
        hits=[f"My {label} key is «{value}»", f'{label.upper()}_API_KEY="«{value}»"'],
        misses=[
            f"{label} fixed it in commit «[0-9a-f]{{40}}»",
            f"Update {label}\n«[0-9a-f]{{40}}» Fix a typo",
            f"{label} call done, trace=«[0-9a-f]{{32}}»",
            "build «{ALNUM}{32}»",
        ],
        **fields,
    )


def _national_id(
    *,
    module: str,
    shape: str | None = None,
    keyword: str | None = None,
    value: str = "",
    label: str = "",
    hits: Sequence[str] = (),
    **fields: Any,
) -> Iterator[Entry]:
    """A number that a python-stdnum `module` accepts, in a `shape` or after a `keyword`."""
    entry = partial(Entry, check=partial(personal.national_id, module), **fields)
    if shape:
        yield entry(
            pattern=f"{{NUMBER_START}}(?:{shape}){{NUMBER_END}}",
            hits=hits or [f"«{shape}»"],
            misses=[f"build77«{shape}»"],
        )
    if keyword:
        named = f"(?<=(?<![a-z])(?i:{keyword}){{THEN}})"
        yield entry(
            pattern=f"{named}{{NUMBER_START}}(?:{value}){{NUMBER_END}}",
            hits=[f"{label}: «{value}»"],
            misses=[f"{label}: 12"],
        )


_KINDS: dict[str, Callable[..., Iterator[Entry]]] = {
    "token": _token,
    "named": _named,
    "rule": _rule,
    "national_id": _national_id,
}
