"""Changes that keep a reply valid JSON, so that they reach the dialects and the guard.

Four bytes of the fuzzer's input make one change, so it can keep the ones that reached new code.
"""

import copy
import json
import random
import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from bench.fuzz.reference import nodes
from bench.fuzz.replies import PLANTED
from ibexd.core import dialects
from ibexd.core.wire.jsontext import KEY

STEP_BYTES = 4
_MOST_STEPS = 8
_SCALARS = (None, True, False, 0, 1, -1, 7, 10**30, 0.5, "", "a", "\ud83d", '"}', "\\", "{", "[")
_PLANTS = (PLANTED, f"é {PLANTED} b", json.dumps({PLANTED: [PLANTED]}))
_WORDS = sorted(
    {
        word
        for source in Path(dialects.__file__).parent.glob("*.py")
        for literal in re.findall(r'"([\w. ]+)"', source.read_text())
        for word in literal.split()
    }
)
"""Every key and type that a dialect names."""


def mutate(events: list[Any], program: bytes) -> None:
    for start in range(0, min(len(program), _MOST_STEPS * STEP_BYTES), STEP_BYTES):
        _change(events, random.Random(program[start : start + STEP_BYTES]))


def _change(events: list[Any], rng: random.Random) -> None:
    places = [(path, node) for path, node in nodes(events) if path and path[-1] is not KEY]
    if not places:
        return
    (*route, step), node = rng.choice(places)
    parent = reduce(getitem, route, events)
    values = _values(rng, [node for _, node in places])
    match rng.choice(("replace", "add", "add", "move", "remove", "wrap")):
        case "replace":
            parent[step] = next(values)
        case "add" if isinstance(parent, dict):
            parent[rng.choice((*_WORDS, *_PLANTS))] = next(values)
        case "add":
            parent.insert(step, rng.choice((copy.deepcopy(node), next(values))))
        case "move" if isinstance(parent, dict):
            parent[rng.choice((step, rng.choice(_WORDS)))] = parent.pop(step)
        case "move":
            parent.insert(rng.randrange(len(parent)), parent.pop(step))
        case "remove":
            del parent[step]
        case "wrap":
            parent[step] = rng.choice(([node], {rng.choice(_WORDS): node}))


def _values(rng: random.Random, others: list[Any]) -> Iterator[Any]:
    while True:
        value = copy.deepcopy(rng.choice(rng.choice((_SCALARS, _PLANTS, _PLANTS, _WORDS, others))))
        while rng.random() < 0.3:
            value = rng.choice(([value], {rng.choice(_WORDS): value}))
        yield value
