"""Replies of every API with a planted value in them, as events that can be mutated."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tests.support import apis
from tests.support.upstream import JSON, NDJSON, SSE

PLANTED = "Zq7Planted4Xv9"
_DELTAS = ["é " + PLANTED[:3], PLANTED[3:9], PLANTED[9:] + " b"]
_TEXT = "".join(_DELTAS)
_ARGUMENTS = ['{"a": "', *_DELTAS, '"}']
_GEMINI = "/v1beta/models/m:generateContent"


class Reply(NamedTuple):
    path: str
    framing: str
    events: list[Any]

    @property
    def content_type(self) -> str:
        return {"sse": SSE, "lines": NDJSON}.get(self.framing, JSON)

    def written(self, *, ascii_only: bool) -> bytes:
        items = [json.dumps(event, ensure_ascii=ascii_only) for event in self.events]
        if self.framing == "sse":
            items = [f"data: {item}\n" for item in items]
        text = f"[{','.join(items)}]" if self.framing == "array" else "\n".join([*items, ""])
        return text.encode(errors="backslashreplace")


def replies() -> Iterator[Reply]:
    def stream(name: str, chunks: list[bytes]) -> Reply:
        api = apis.APIS[name]
        framing = {SSE: "sse", NDJSON: "lines", JSON: "array"}[api.content_type]
        return Reply(api.path, framing, apis.events_of(b"".join(chunks)))

    for name, api in apis.APIS.items():
        yield stream(name, api.stream(_DELTAS))

    span = {"start_index": 2, "end_index": len(_TEXT), "title": _TEXT}
    tokens = [{"token": d, "bytes": [*d.encode()], "top_logprobs": [{"token": d}]} for d in _DELTAS]
    with_tokens = [apis.chunk({"content": t["token"]}, logprobs={"content": [t]}) for t in tokens]
    blocks = apis.thinking_block(_DELTAS, "c2ln"), apis.tool_block(_ARGUMENTS)
    yield stream("chat", [*with_tokens, apis.chunk({}, finish="stop")])
    yield stream("chat", apis.chat_tool_stream(_ARGUMENTS))
    yield stream("responses", apis.responses_tool_stream(_ARGUMENTS))
    yield stream("responses", apis.responses_stream(_DELTAS, [span]))
    yield stream("anthropic", apis.anthropic_blocks(*blocks))

    call = {"name": "run", "arguments": "".join(_ARGUMENTS)}
    chat = apis.chat_reply(
        _TEXT, tool_calls=[{"function": call}], annotations=[{"url_citation": span}]
    )
    chat["choices"][0]["logprobs"] = {"content": tokens}
    content = [
        {"type": "thinking", "thinking": _TEXT, "signature": "c2ln"},
        {"type": "tool_use", "name": "run", "input": {"a": _TEXT}},
        {"type": "text", "text": _TEXT},
    ]
    parts = [
        {"text": _TEXT, "thoughtSignature": "c2ln"},
        {"functionCall": {"name": "run", "args": {"a": _TEXT}}},
        {"functionCall": {"partialArgs": [{"jsonPath": "$.a", "stringValue": _TEXT}]}},
    ]
    cited = {"startIndex": 3, "endIndex": len(_TEXT.encode())}
    gemini = apis.gemini_event(
        parts,
        "STOP",
        groundingMetadata={"groundingSupports": [{"segment": cited | {"text": _TEXT[2:]}}]},
        citationMetadata={"citations": [cited]},
    )
    ollama = apis.ollama_line(_TEXT, done=True, tool_calls=[{"function": {"arguments": span}}])
    yield Reply(apis.APIS["gemini"].path, "sse", [gemini])
    for path, reply in (
        (apis.APIS["chat"].path, chat),
        (apis.APIS["responses"].path, apis.responses_reply(_TEXT, annotations=[span])),
        (apis.APIS["anthropic"].path, apis.anthropic_reply("", content)),
        (_GEMINI, gemini),
        (apis.APIS["ollama"].path, ollama | {"logprobs": tokens, "context": [1, 2]}),
        ("/v1/models", {"data": [{"owned_by": _TEXT}]}),
    ):
        yield Reply(path, "document", [reply])
