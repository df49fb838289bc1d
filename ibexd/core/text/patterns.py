"""A small help with regular expressions that always match."""

import re


def end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    """How far the pattern reaches from this position."""
    found = pattern.match(text, position)
    return found.end() if found else position
