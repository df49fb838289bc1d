"""Tells a credential from a name, a template or a stand-in. Each check returns a length, or 0."""

import re

from ibexd.core.detect.rules import Check

_STAND_IN = re.compile(r"(?i)\A(?:your|xxxx)|x{8}")
_SNAKE_CASE = re.compile(r"[a-z]+(?:[_-][a-z]+)+[_-]?|[A-Z]+(?:[_-][A-Z]+)+[_-]?")
_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*")


def token(prefix: str, distinctive: bool, value: str) -> int:
    body = re.sub(f"^(?:{prefix})", "", value)
    if _STAND_IN.search(body) or _SNAKE_CASE.fullmatch(body):
        return 0
    return len(value) if distinctive or not _WORDS.fullmatch(body) else 0


def random_value(value: str) -> int:
    return 0 if _WORDS.fullmatch(value) else len(value)


CHECKS: dict[str, Check] = {}
