"""Made-up keys, and a search for any eight characters of them."""

import random
import string
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

TELLING_RUNES = 8
_KEYS_OF_A_KIND = 16
_ALPHANUMERIC = string.ascii_letters + string.digits
_KINDS = (
    ("github-token", "ghp_", _ALPHANUMERIC, 36),
    ("npm-token", "npm_", _ALPHANUMERIC, 36),
    ("google-api-key", "AIza", _ALPHANUMERIC, 35),
)


class Key(NamedTuple):
    rule: str
    value: str


class Keys:
    def __init__(self, rng: random.Random) -> None:
        self.all = [
            Key(rule, prefix + "".join(rng.choices(alphabet, k=length)))
            for rule, prefix, alphabet, length in _KINDS * _KEYS_OF_A_KIND
        ]
        # In lower case, which is how a search index would keep them.
        parts = {
            key.value[start : start + TELLING_RUNES].lower().encode(): key
            for key in self.all
            for start in range(len(key.value) - TELLING_RUNES + 1)
        }
        self._owners = list(parts.values())
        self._parts = BytesAhoCorasick(list(parts))

    def found_in(self, data: bytes) -> set[Key]:
        matches = self._parts.find_matches_as_indexes(data.lower())
        return {self._owners[part] for part, _, _ in matches}
