"""Anthropic Messages. Adjacent text blocks are one lane, because clients join them."""

import json
from collections.abc import Iterator

from ibexd.core.dialects.chat import Form
from ibexd.core.dialects.dialect import Dialect, Json, describe
from ibexd.core.dialects.roles import (
    ERROR,
    FINISH,
    MODEL,
    OTHER_MODEL,
    TERMINAL,
    TOOL_NAME,
    UNKNOWN_DELTA,
    Mark,
    Signature,
    Text,
    arguments,
    usage,
)
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Each, Object, Shape, by_type, named
from ibexd.errors import RequestFailed

_USAGE = usage(
    "input_tokens", "output_tokens", iterations=Each(Object({"model": OTHER_MODEL}, rest=WORD))
)
_CITATION = Object({"type": WORD, **named(OPAQUE, "encrypted_index file_id")})
SOURCE = by_type({"base64": Object({"data": OPAQUE, "type": WORD})}, Object({"type": WORD}))

# A tool's result nests `content` to varying depths.
_RESULT = Object(
    {"type": WORD, "source": SOURCE, **named(OPAQUE, "encrypted_content encrypted_stdout file_id")}
)
_RESULT.fields["content"] = Each(_RESULT, _RESULT)

_STOP: dict[str, Shape] = {
    "stop_reason": FINISH,
    "stop_sequence": ANY,
    "stop_details": Object({"recommended_model": OTHER_MODEL, "fallback_credit_token": OPAQUE}),
    "container": Object({"id": OPAQUE}),
    "resumption": Object({"token": OPAQUE}),
    "fallback_credit_token": OPAQUE,
}


def _block(form: Form, *, by_position: bool) -> Shape:
    fields = {
        "type": WORD,
        "text": Text("text", unscoped=True, signed="text"),
        "citations": Each(_CITATION),
        "thinking": Text("thinking", form, signed="thinking"),
        "signature": Signature(),
        "name": TOOL_NAME,
        "input": arguments("whole"),
        "content": _RESULT.fields["content"],
        "source": SOURCE,
        "caller": Object({"type": WORD, "tool_id": OPAQUE}),
        **named(Object({"model": OTHER_MODEL}), "from to"),
        **named(OPAQUE, "id tool_use_id file_id encrypted_content"),
    }

    def other(**more: Shape) -> Object:
        return Object(fields | more, by_position=by_position, then=Mark("interrupts"))

    summary = Text("compaction", "whole", signed="compaction")
    return by_type(
        {
            "text": Object(fields, by_position=by_position),
            "redacted_thinking": other(data=OPAQUE),
            "compaction": other(content=summary, signature=Signature(frozenset(("compaction",)))),
        },
        other(),
    )


def _message(form: Form) -> Object:
    return Object(
        {
            "id": OPAQUE,
            "request_id": OPAQUE,
            "model": MODEL,
            "content": Each(_block(form, by_position=True)),
            "usage": _USAGE,
            "error": ERROR,
            **named(WORD, "type role"),
            **_STOP,
        }
    )


_DELTA = Object(
    {
        "type": WORD,
        "text": Text("text", unscoped=True, signed="text", is_part=False),
        "thinking": Text("thinking", signed="thinking", is_part=False),
        "partial_json": arguments("delta"),
        "signature": Signature(frozenset(("text", "thinking", "arguments", "compaction"))),
        "citation": _CITATION,
        "content": Text("compaction", "whole", signed="compaction"),  # replaces, not appends
        "encrypted_content": OPAQUE,
    },
    rest=UNKNOWN_DELTA,
)


def _event(then: Mark | None = None, *, in_block: bool = False, **fields: Shape) -> Object:
    common = {"type": WORD, "index": ANY, "error": ERROR}
    return Object(common | fields, scope=("index",) if in_block else (), then=then)


_EVENTS = by_type(
    {
        "message_start": _event(message=_message("delta")),
        "content_block_start": _event(
            in_block=True, content_block=_block("delta", by_position=False)
        ),
        "content_block_stop": _event(Mark("closes"), in_block=True),
        "message_delta": _event(delta=Object(_STOP), usage=_USAGE),
        "message_stop": _event(TERMINAL),
        "ping": _event(Mark("keep-alive")),
    },
    _event(in_block=True, delta=_DELTA),
)


def _replay(reply: Json, request: Json) -> Iterator[Json]:
    stop = {key: reply[key] for key in _STOP if key in reply}
    counts = {"output_tokens": 0} | (reply.get("usage") or {})
    started: Json = reply | {"content": [], "stop_reason": None, "stop_sequence": None}
    yield {"type": "message_start", "message": started}
    for index, block in enumerate(reply["content"]):
        start, deltas = _replay_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": counts}
    yield {"type": "message_stop"}


def _replay_block(block: Json) -> tuple[Json, list[Json]]:
    """The block as it starts, and the deltas that fill it."""
    if block["type"] == "text":
        citations = block.get("citations") or []
        deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
        start: Json = block | {"text": ""} | ({"citations": []} if citations else {})
        return start, [*deltas, {"type": "text_delta", "text": block["text"]}]
    if block["type"] == "thinking":
        keys = [key for key in ("thinking", "signature") if key in block]
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
        return block | dict.fromkeys(keys, ""), deltas
    if block["type"] in ("tool_use", "server_tool_use", "mcp_tool_use"):
        source = json.dumps(block["input"], ensure_ascii=False)
        # The SDK gathers an MCP call's deltas only in its beta interface.
        start = block if block["type"] == "mcp_tool_use" else block | {"input": {}}
        return start, [{"type": "input_json_delta", "partial_json": source}]
    return block, []


_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def _error(failure: RequestFailed) -> Json:
    general = "invalid_request_error" if failure.status < 500 else "api_error"
    kind = _ERROR_TYPES.get(failure.status, general)
    return {"type": "error", "error": {"type": kind, "message": describe(failure)}}


ANTHROPIC = Dialect(
    name="anthropic",
    event=_EVENTS,
    document=_message("whole"),
    framing="named sse",
    stream_switch="body",
    error=_error,
    replay=_replay,
)
