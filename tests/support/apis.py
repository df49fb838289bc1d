"""Replies in each API's own format, built from deltas, and the text read back from them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.upstream import JSON, NDJSON, SSE

DONE = b"data: [DONE]\n\n"


def data(event, *, named=False, newline="\n", ascii_only=False):
    name = f"event: {event['type']}{newline}" if named else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=ascii_only)}{newline}{newline}".encode()


def events_of(body):
    """Every JSON event of a body, in any framing."""
    text = body.decode().lstrip("\ufeff")
    if re.match(r"\s*[{\[]", text):
        try:
            whole = json.loads(text)
        except ValueError:
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return whole if isinstance(whole, list) else [whole]
    lines = re.split(r"\r\n|\n", text)
    return [json.loads(line[5:]) for line in lines if re.match(r"data: ?\{", line)]


def strings_of(value):
    """Every string and key in parsed JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from strings_of(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings_of(item)


def chunk(delta, *, index=0, finish=None, **more):
    choice = {"index": index, "delta": delta, "finish_reason": finish, **more}
    envelope = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return data(envelope | {"choices": [choice]})


def chat_stream(deltas, finish="stop", field="content"):
    middle = [chunk({field: delta}) for delta in deltas]
    return [chunk({"role": "assistant"}), *middle, chunk({}, finish=finish), DONE]


def chat_tool_stream(deltas, name="run"):
    first = {
        "index": 0,
        "id": "t1",
        "type": "function",
        "function": {"name": name, "arguments": ""},
    }
    rest = [{"index": 0, "function": {"arguments": delta}} for delta in deltas]
    calls = [chunk({"tool_calls": [call]}) for call in (first, *rest)]
    return [chunk({"role": "assistant"}), *calls, chunk({}, finish="tool_calls"), DONE]


def chat_reply(text, **message):
    message = {"role": "assistant", "content": text, **message}
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8},
    }


def chat_text(events, field="content", index=0):
    choices = [c for event in events for c in event.get("choices", ()) if c["index"] == index]
    return "".join((c.get("delta") or c.get("message") or {}).get(field) or "" for c in choices)


def chat_arguments(events):
    deltas = [c.get("delta") or c.get("message") or {} for e in events for c in e["choices"]]
    return "".join(t["function"]["arguments"] for d in deltas for t in d.get("tool_calls", ()))


def completions_stream(deltas):
    def event(text, finish=None):
        choice = {"index": 0, "text": text, "finish_reason": finish}
        return data({"id": "c1", "object": "text_completion", "model": "m", "choices": [choice]})

    return [*map(event, deltas), event("", "stop"), DONE]


def responses_reply(text, output=None, annotations=()):
    part = {"type": "output_text", "text": text, "annotations": list(annotations)}
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
    return {
        "id": "r1",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": "m",
        "output": output or [message | {"content": [part]}],
        "usage": {"input_tokens": 3, "output_tokens": 5, "total_tokens": 8},
    }


def _numbered(events):
    return [
        data({"type": f"response.{name}", "sequence_number": number} | fields, named=True)
        for number, (name, fields) in enumerate(events)
    ]


def responses_stream(deltas, annotations=()):
    text = "".join(deltas)
    reply = responses_reply(text, annotations=annotations)
    item = reply["output"][0]
    part, place = item["content"][0], {"item_id": "m1", "output_index": 0, "content_index": 0}
    return _numbered(
        [
            ("created", {"response": reply | {"output": [], "status": "in_progress"}}),
            ("output_item.added", {"output_index": 0, "item": item | {"content": []}}),
            ("content_part.added", place | {"part": part | {"text": "", "annotations": []}}),
            *(("output_text.delta", place | {"delta": each, "logprobs": []}) for each in deltas),
            *(("output_text.annotation.added", place | {"annotation": a}) for a in annotations),
            ("output_text.done", place | {"text": text, "logprobs": []}),
            ("content_part.done", place | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": reply}),
        ]
    )


def responses_tool_stream(deltas, name="run"):
    whole = "".join(deltas)
    item = {"type": "function_call", "id": "f1", "call_id": "t1", "name": name, "arguments": whole}
    reply, place = responses_reply("", [item]), {"item_id": "f1", "output_index": 0}
    return _numbered(
        [
            ("created", {"response": reply | {"output": [], "status": "in_progress"}}),
            ("output_item.added", {"output_index": 0, "item": item | {"arguments": ""}}),
            *(("function_call_arguments.delta", place | {"delta": each}) for each in deltas),
            ("function_call_arguments.done", place | {"arguments": whole}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": reply}),
        ]
    )


def responses_text(events):
    return "".join(e["delta"] for e in events if e["type"].endswith(".delta"))


def anthropic_reply(text, content=None):
    return {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": text}] if content is None else content,
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 3, "output_tokens": 5},
    }


def anthropic_blocks(*blocks):
    """Each block is its start and its deltas."""
    events = [{"type": "message_start", "message": anthropic_reply("", []) | {"stop_reason": None}}]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}
    events += [{"type": "message_delta"} | stop, {"type": "message_stop"}]
    return [data(event, named=True) for event in events]


def text_block(deltas):
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": d} for d in deltas]


def thinking_block(deltas, signature):
    thoughts = [{"type": "thinking_delta", "thinking": delta} for delta in deltas]
    signed = [*thoughts, {"type": "signature_delta", "signature": signature}]
    return {"type": "thinking", "thinking": "", "signature": ""}, signed


def tool_block(deltas, name="run"):
    start = {"type": "tool_use", "id": "t1", "name": name, "input": {}}
    return start, [{"type": "input_json_delta", "partial_json": delta} for delta in deltas]


def anthropic_text(events, field="text"):
    return "".join(event.get("delta", {}).get(field, "") for event in events)


def gemini_event(parts, finish=None, **more):
    candidate = {"content": {"role": "model", "parts": parts}, **more}
    if finish:
        candidate["finishReason"] = finish
    counts = {"promptTokenCount": 3, "candidatesTokenCount": 5}
    return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": "m"}


def gemini_events(deltas):
    return [*(gemini_event([{"text": d}]) for d in deltas), gemini_event([{"text": ""}], "STOP")]


def gemini_array(deltas):
    items = [json.dumps(event, indent=2, ensure_ascii=False) for event in gemini_events(deltas)]
    return [f"[{items[0]}".encode(), *(f"\n,\r\n{item}".encode() for item in items[1:]), b"\n]"]


def gemini_text(events):
    replies = [event.get("response", event) for event in events]
    return "".join(
        p.get("text", "") for r in replies for p in r["candidates"][0]["content"]["parts"]
    )


def ollama_line(text, *, done=False, **message):
    message = {"role": "assistant", "content": text, **message}
    counts = {"prompt_eval_count": 3, "eval_count": 5} if done else {}
    return {"model": "m", "message": message, "done": done} | counts


def lines(values):
    return [json.dumps(value, ensure_ascii=False).encode() + b"\n" for value in values]


@dataclass(frozen=True)
class Api:
    path: str
    content_type: str
    stream: Callable
    text: Callable


GEMINI_STREAM = "/v1beta/models/m:streamGenerateContent"
APIS = {
    "chat": Api("/v1/chat/completions", SSE, chat_stream, chat_text),
    "completions": Api(
        "/v1/completions",
        SSE,
        completions_stream,
        lambda events: "".join(event["choices"][0]["text"] for event in events),
    ),
    "responses": Api("/v1/responses", SSE, responses_stream, responses_text),
    "anthropic": Api(
        "/v1/messages", SSE, lambda deltas: anthropic_blocks(text_block(deltas)), anthropic_text
    ),
    "anthropic, a block a delta": Api(
        "/v1/messages",
        SSE,
        lambda deltas: anthropic_blocks(*(text_block([delta]) for delta in deltas)),
        anthropic_text,
    ),
    "gemini": Api(
        GEMINI_STREAM,
        SSE,
        lambda deltas: [data(event, newline="\r\n") for event in gemini_events(deltas)],
        gemini_text,
    ),
    "gemini array": Api(GEMINI_STREAM, JSON, gemini_array, gemini_text),
    "code assist": Api(
        "/v1internal:streamGenerateContent",
        SSE,
        lambda deltas: [data({"response": e, "traceId": "t"}) for e in gemini_events(deltas)],
        gemini_text,
    ),
    "ollama": Api(
        "/api/chat",
        NDJSON,
        lambda deltas: lines([*map(ollama_line, deltas), ollama_line("", done=True)]),
        lambda events: "".join(event["message"]["content"] for event in events),
    ),
}
