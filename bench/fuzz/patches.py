"""`locate` finds what the standard parser finds, and a `Patch` changes only what it names."""

import json
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from bench.fuzz import reference
from bench.fuzz.case import Case
from ibexd.core.text.edits import Edit
from ibexd.core.wire.frame import Frame, Patch
from ibexd.core.wire.jsontext import KEY, InvalidJson, Path, locate, parse_whole

_CAPITALS = str.maketrans({"a": 'A"\\', "é": "É\u2028", "\n": "\0", "🐐": "GOAT"})


def seeds() -> Iterator[bytes]:
    yield from reference.JSON_SAMPLES


def edits_to_capitalise(text: str) -> list[Edit]:
    """Edits that change lengths, need escapes, and fall on characters that may be escaped."""
    return [
        Edit(at, at + 1, rune.translate(_CAPITALS))
        for at, rune in enumerate(text)
        if ord(rune) in _CAPITALS
    ]


def capitalised(value: Any) -> list[tuple[Path, str]]:
    """The strings that a value has after those edits."""

    def after(step: Any) -> Any:
        return step.translate(_CAPITALS) if isinstance(step, str) else step

    return [(tuple(map(after, path)), after(text)) for path, text in reference.strings(value)]


def check(case: Case) -> None:
    if reference.is_too_deep(case.body):
        return
    try:
        text = case.body.decode()
        value, start = parse_whole(text, reference.MAX_DEPTH)
    except (UnicodeDecodeError, InvalidJson):
        return
    assert repr(value) == repr(json.loads(text, parse_float=bool))
    frame, nodes = Frame(case.body, text, start, value), dict(reference.nodes(value))

    spans = locate(text, start, nodes)
    for path, node in nodes.items():
        begin, end = spans[path][-1]
        assert repr(json.loads(text[begin:end], parse_float=bool)) == repr(node)

    patch = Patch(frame)
    for path, string in reference.strings(value):
        patch.edit(path, edits_to_capitalise(string))
    written = reference.documents(case.body)
    assert reference.strings(reference.documents(patch.render())) == capitalised(written)

    if paths := [path for path in nodes if path and path[-1] is not KEY]:
        _check_change(frame, case.rng.choice(paths), removes=case.rng.random() < 0.5)


def _check_change(frame: Frame, path: Path, *, removes: bool) -> None:
    patch, expected = Patch(frame), json.loads(frame.text)
    parent = reduce(getitem, path[:-1], expected)
    if removes and isinstance(parent, dict):
        patch.remove(path)
        del parent[path[-1]]
    else:
        patch.replace(path, "[0]")
        parent[path[-1]] = [0]
    assert repr(json.loads(patch.render().decode())) == repr(expected)
