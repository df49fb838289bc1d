"""What each API's requests and replies look like on the wire, with the fields real ones carry."""

import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

import msgspec
from msgspec.json import encode

from bench.text import letters

MODEL = "mock"
DONE = b"data: [DONE]\n\n"
CHAT_USAGE = {"prompt_tokens": 24, "completion_tokens": 200, "total_tokens": 224}


@dataclass(frozen=True)
class Stream:
    """A streamed reply: what opens it, one event for each delta, and what closes it."""

    opening: bytes
    events: list[bytes]
    closing: bytes


@dataclass(frozen=True)
class Api:
    name: str
    path: str
    request: Callable[[str], dict]
    stream: Callable[[Random, list[str]], Stream]
    content_type: str = "text/event-stream"


def _identifier(rng: Random, size: int) -> str:
    return letters(rng, string.ascii_letters + string.digits, size)


def _obfuscation(rng: Random) -> str:
    return _identifier(rng, rng.randrange(16))


def _named_event(kind: str, **fields) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def chat_request(prompt: str, stream: bool = True) -> dict:
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "stream": stream}


def _chat_envelope(rng: Random, kind: str) -> dict:
    return {
        "id": "chatcmpl-" + _identifier(rng, 29),
        "object": kind,
        "created": 1_790_000_000,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_" + rng.randbytes(5).hex(),
    }


def chat_choices(rng: Random, choices: list[dict], finish_reason: str = "stop") -> Stream:
    envelope = _chat_envelope(rng, "chat.completion.chunk")

    def event(**fields) -> bytes:
        choice = {"index": 0, "delta": {}, "logprobs": None, "finish_reason": None} | fields
        chunk = envelope | {"choices": [choice], "obfuscation": _obfuscation(rng)}
        return b"data: %b\n\n" % encode(chunk)

    return Stream(
        event(delta={"role": "assistant", "content": "", "refusal": None}),
        [event(**choice) for choice in choices],
        event(finish_reason=finish_reason) + DONE,
    )


def chat_stream(rng: Random, deltas: list[str], field: str = "content") -> Stream:
    return chat_choices(rng, [{"delta": {field: delta}} for delta in deltas])


def _tool_call(rng: Random, arguments: str) -> dict:
    function = {"name": "write_file", "arguments": arguments}
    return {"id": "call_" + _identifier(rng, 24), "type": "function", "function": function}


def chat_tool_stream(rng: Random, deltas: list[str]) -> Stream:
    calls = [_tool_call(rng, ""), *({"function": {"arguments": delta}} for delta in deltas)]
    choices = [{"delta": {"tool_calls": [{"index": 0} | call]}} for call in calls]
    return chat_choices(rng, choices, "tool_calls")


def _chat_body(rng: Random, message: dict, finish_reason: str) -> bytes:
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": None, "refusal": None} | message,
        "logprobs": None,
        "finish_reason": finish_reason,
    }
    envelope = _chat_envelope(rng, "chat.completion")
    return encode(envelope | {"choices": [choice], "usage": CHAT_USAGE})


def chat_body(rng: Random, text: str) -> bytes:
    return _chat_body(rng, {"content": text}, "stop")


def chat_tool_body(rng: Random, arguments: str) -> bytes:
    return _chat_body(rng, {"tool_calls": [_tool_call(rng, arguments)]}, "tool_calls")


def chat_documents(body: bytes) -> Iterator[dict]:
    """The JSON of a Chat reply: each event of a stream, or the whole body."""
    if body.startswith(b"{"):
        yield msgspec.json.decode(body)
        return
    for line in body.splitlines():
        if line.startswith(b"data: {"):
            yield msgspec.json.decode(line.removeprefix(b"data: "))


def chat_text(body: bytes) -> str:
    return "".join(
        (choice.get("delta") or choice.get("message") or {}).get("content") or ""
        for document in chat_documents(body)
        for choice in document.get("choices", ())
    )


def chat_finished(body: bytes) -> bool:
    choices = (choice for each in chat_documents(body) for choice in each.get("choices", ()))
    terminated = body.startswith(b"{") or body.rstrip().endswith(DONE.rstrip())
    return terminated and any(choice.get("finish_reason") for choice in choices)


def _responses_stream(rng: Random, deltas: list[str]) -> Stream:
    text = "".join(deltas)
    numbers = iter(range(len(deltas) + 8))
    item = {"id": "msg_" + rng.randbytes(25).hex(), "type": "message", "role": "assistant"}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
    new_item = item | {"status": "in_progress", "content": []}
    done_item = item | {"status": "completed", "content": [part]}
    response = {"id": "resp_" + rng.randbytes(25).hex(), "object": "response", "model": MODEL}
    started = response | {"status": "in_progress", "output": [], "usage": None}
    usage = {"input_tokens": 24, "output_tokens": len(deltas), "total_tokens": len(deltas) + 24}
    completed = response | {"status": "completed", "output": [done_item], "usage": usage}

    def event(kind: str, **fields) -> bytes:
        return _named_event(f"response.{kind}", sequence_number=next(numbers), **fields)

    def delta_event(delta: str) -> bytes:
        padding = _obfuscation(rng)
        return event("output_text.delta", **place, delta=delta, logprobs=[], obfuscation=padding)

    return Stream(
        event("created", response=started)
        + event("in_progress", response=started)
        + event("output_item.added", output_index=0, item=new_item)
        + event("content_part.added", **place, part=part | {"text": ""}),
        [delta_event(delta) for delta in deltas],
        event("output_text.done", **place, text=text, logprobs=[])
        + event("content_part.done", **place, part=part)
        + event("output_item.done", output_index=0, item=done_item)
        + event("completed", response=completed),
    )


def _anthropic_stream(rng: Random, deltas: list[str]) -> Stream:
    message = {
        "id": "msg_" + _identifier(rng, 24),
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [],
        "stop_reason": None,
        "usage": {"input_tokens": 24, "output_tokens": 1},
    }
    stop = {"stop_reason": "end_turn", "stop_sequence": None}

    def event(kind: str, **fields) -> bytes:
        # Anthropic pads each event with spaces before its last brace.
        return _named_event(kind, **fields)[:-3] + b" " * rng.randrange(16) + b"}\n\n"

    return Stream(
        event("message_start", message=message)
        + event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        [
            event("content_block_delta", index=0, delta={"type": "text_delta", "text": delta})
            for delta in deltas
        ],
        event("content_block_stop", index=0)
        + event("message_delta", delta=stop, usage={"output_tokens": len(deltas)})
        + event("message_stop"),
    )


def _gemini_stream(rng: Random, deltas: list[str]) -> Stream:
    envelope = {"modelVersion": MODEL, "responseId": _identifier(rng, 23)}

    def event(count: int, text: str, **fields) -> bytes:
        candidate = {"content": {"parts": [{"text": text}], "role": "model"}, **fields, "index": 0}
        usage = {
            "promptTokenCount": 24,
            "candidatesTokenCount": count,
            "totalTokenCount": count + 24,
        }
        chunk = {"candidates": [candidate], "usageMetadata": usage} | envelope
        return b"data: %b\r\n\r\n" % encode(chunk)

    events = [event(count, delta) for count, delta in enumerate(deltas, 1)]
    return Stream(b"", events, event(len(deltas), "", finishReason="STOP"))


def _ollama_stream(rng: Random, deltas: list[str]) -> Stream:
    def line(text: str, **fields) -> bytes:
        created_at = f"2026-10-01T12:00:00.{rng.randrange(10**9):09}Z"
        message = {"role": "assistant", "content": text}
        head = {"model": MODEL, "created_at": created_at, "message": message}
        return encode(head | fields) + b"\n"

    last = line("", done=True, done_reason="stop", prompt_eval_count=24, eval_count=len(deltas))
    return Stream(b"", [line(delta, done=False) for delta in deltas], last)


CHAT = Api("Chat", "/v1/chat/completions", chat_request, chat_stream)
APIS = (
    CHAT,
    Api(
        "Responses",
        "/v1/responses",
        lambda prompt: {"model": MODEL, "input": prompt, "stream": True},
        _responses_stream,
    ),
    Api(
        "Anthropic",
        "/v1/messages",
        lambda prompt: chat_request(prompt) | {"max_tokens": 4096},
        _anthropic_stream,
    ),
    Api(
        "Gemini",
        f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse",
        lambda prompt: {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        _gemini_stream,
    ),
    Api("Ollama", "/api/chat", chat_request, _ollama_stream, "application/x-ndjson"),
)
