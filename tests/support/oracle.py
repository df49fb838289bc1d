"""Redaction of a whole text, written as plainly as possible, for the engine to be held against."""

import regex


def spans(text, patterns):
    """(start, end, name) of every match of `{name: pattern}`, with overlapping ones merged."""
    found = sorted(
        (match.start(), rank, match.end(), name)
        for rank, (name, pattern) in enumerate(patterns.items())
        for match in regex.finditer(pattern, text, timeout=1)
    )
    merged = []
    for start, _, end, name in found:
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end, name])
    return [tuple(span) for span in merged]


def redacted(text, patterns):
    for start, end, name in reversed(spans(text, patterns)):
        text = f"{text[:start]}[REDACTED:{name}]{text[end:]}"
    return text
