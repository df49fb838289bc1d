"""Turns logged text, and what a user searches for, into the same words for SQLite's FTS5."""

import re
from collections.abc import Iterable
from zlib import crc32

from ibexd.log.errors import BadQuery

# Scripts that put no space between words (or, in Korean, before a particle). Each character is
# indexed as a word, and a search for several of them is a search for that phrase.
_UNSPACED = re.compile(
    "["
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u3000-\u31ff\uff61-\uff9f"  # CJK punctuation, kana
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\uac00-\ud7af"  # Hangul
    "\u2190-\u2bff\U0001f000-\U0001faff"  # symbols: FTS5 takes newer emoji for letters
    "]+"
)


def searchable(text: str) -> str:
    text = text.replace("\0", " ")  # SQLite would stop reading there
    if text.isascii():
        return text
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def labels(fields: Iterable[tuple[str, object]]) -> str:
    """A word for each field that has a value, led by a private-use letter so that it is no one's.

    Labels only narrow a search. Two values may share one, and a text may imitate it.
    """
    return " ".join(
        f"\ue000{crc32(f'{name}={value}'.encode()):x}" for name, value in fields if value
    )


def match_expression(search: str) -> str:
    """An FTS5 query for texts that hold every word of `search`. Nothing in it is an operator."""
    words = [word for word in search.split() if any(map(str.isalnum, word))]
    if not words:
        raise BadQuery("a search needs at least one letter or digit")
    return " ".join('"' + searchable(word).replace('"', " ") + '"' for word in words)
