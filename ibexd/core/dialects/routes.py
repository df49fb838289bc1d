"""Which dialect a request speaks, by the end of its path, and which an event does."""

import re
from dataclasses import replace
from functools import lru_cache

from ibexd.core.dialects.anthropic import ANTHROPIC
from ibexd.core.dialects.chat import CHAT
from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.gemini import GEMINI
from ibexd.core.dialects.ollama import OLLAMA, OLLAMA_PROGRESS
from ibexd.core.dialects.other import OTHER
from ibexd.core.dialects.responses import RESPONSES


def _other(like: Dialect) -> Dialect:
    return replace(OTHER, error=like.error)


_ROUTES = [
    (re.compile(pattern), dialect)
    for pattern, dialect in (
        (r"POST .*/completions", CHAT),
        (r"POST .*/responses", RESPONSES),
        (r"GET .*/responses/[^/]+", replace(RESPONSES, stream_switch=None, replay=None)),
        (r"POST (?!.*/threads/).*/messages", ANTHROPIC),
        (r"POST .*/publishers/anthropic/.*:(?:streamR|r)awPredict", ANTHROPIC),
        (r"POST .*:(?:streamG|g)enerateContent", GEMINI),
        (r"POST .*/api/(?:chat|generate)", OLLAMA),
        (r"POST .*/api/(?:pull|push|create)", OLLAMA_PROGRESS),
        # No text of their own, but their errors have their API's shape.
        (r".*/v1/messages(?:/.*)?", _other(ANTHROPIC)),
        (r".*(?:/v1(?:alpha|beta|internal).*|:[a-zA-Z]+[A-Z][a-z]+)", _other(GEMINI)),
        (r".*/api/[a-z]+", _other(OLLAMA)),
    )
]
_ANTHROPIC_OTHER = _other(ANTHROPIC)


@lru_cache(maxsize=256)
def dialect_for(method: str, path: str, *, speaks_anthropic: bool = False) -> Dialect:
    line = f"{method} {path.rstrip('/')}"
    for pattern, dialect in _ROUTES:
        if pattern.fullmatch(line):
            return dialect
    return _ANTHROPIC_OTHER if speaks_anthropic else OTHER


def api_of(event: object) -> str | None:
    """The name of the API whose text this event carries, where its form tells."""
    match event:
        case {"choices": [_, *_]}:
            return CHAT.name
        case {"candidates": [_, *_]} | {"response": {"candidates": [_, *_]}}:
            return GEMINI.name
        case {"type": "content_block_delta"}:
            return ANTHROPIC.name
        case {"type": str(kind), "delta": _} if kind.startswith("response."):
            return RESPONSES.name
        case {"done": False, "message": _} | {"done": False, "response": _}:
            return OLLAMA.name
    return None
