"""What other people's parsers make of a body: the standard library's and the OpenAI SDK's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from openai._streaming import SSEDecoder

from ibexd.core.wire.jsontext import KEY, Path

# Python's stack is the standard parser's only limit, so deeper inputs have no reference.
MAX_DEPTH = 200
JSON_SAMPLES = (
    b'{"type":"text","index":0,"a":[1,-2.5e3,true,null,{},[],["b",["c"]]],"name":"a, \\"b\\" ]"}',
    b'{"a":"\\ud83d\\ude00 \\u00e9\\n\\\\ \\\\u0041 \\/ \\ud800 caf\xc3\xa9 \xf0\x9f\x90\x90 a"}',
    b'{ "choices" : [ { "text" : "a" , "role" : "a" } , { "\\u0061" : -Infinity } ] }\r\n',
    b'{"a":"a","a":"a","":{"b":[[],[[1,"a"],{"c":"a"}]]},"thought":true}',
)


class Members(list):
    """An object as the pairs that it was written as, so that a repeated key keeps every value."""


_GAP = re.compile(r"[ \t\r\n\ufeff]*")
# ibexd keeps no fractions, so neither does what it is compared with.
_decode = json.JSONDecoder(object_pairs_hook=Members, parse_float=bool).raw_decode


def is_too_deep(body: bytes) -> bool:
    return body.count(b"[") + body.count(b"{") > MAX_DEPTH


def documents(body: bytes) -> list[Any] | None:
    """The JSON values of a body, one after another. None if it is anything else."""
    values, position = [], 0
    try:
        text = body.decode()
        while (position := _GAP.match(text, position).end()) < len(text):
            value, position = _decode(text, position)
            values.append(value)
    except ValueError:
        return None
    return values


def sse_data(body: bytes) -> list[str]:
    """The data of each event that has any, the last one too if it lacks its empty line."""
    events = SSEDecoder().iter_bytes(iter([body.removeprefix(b"\xef\xbb\xbf") + b"\n\n"]))
    return [event.data for event in events if event.data.strip() not in ("", "[DONE]")]


def plain(value: Any) -> Any:
    """As `json.loads` gives it."""
    if isinstance(value, Members):
        return {key: plain(item) for key, item in value}
    return [*map(plain, value)] if isinstance(value, list) else value


def nodes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value and key, in the order that they were written."""
    yield path, value
    if isinstance(value, Members | dict):
        for key, item in value.items() if isinstance(value, dict) else value:
            yield (*path, key, KEY), key
            yield from nodes(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from nodes(item, (*path, index))


def strings(value: Any) -> list[tuple[Path, str]]:
    return [(path, node) for path, node in nodes(value) if isinstance(node, str)]


def repeats_a_key(value: Any) -> bool:
    """ibexd may refuse such JSON, since parsers disagree on what it means."""
    return any(isinstance(n, Members) and len(dict(n)) < len(n) for _, n in nodes(value))
