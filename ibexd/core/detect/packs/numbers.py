"""Checks of numbers. Each returns how much of the text is the number, or 0."""

import re

from ibexd.core.detect.rules import Check


def card(value: str) -> int:
    from stdnum import luhn

    return len(value) * luhn.is_valid(re.sub(r"\D", "", value))


CHECKS: dict[str, Check] = {"card": card}
