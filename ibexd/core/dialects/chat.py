"""OpenAI Chat Completions and legacy Completions, with the additions of compatible servers."""

from collections.abc import Iterator
from typing import Literal

from ibexd.core.dialects.dialect import Dialect, Json, describe
from ibexd.core.dialects.roles import (
    ERROR,
    FINISH,
    MODEL,
    OTHER_MODEL,
    TOOL_NAME,
    UNKNOWN_DELTA,
    Mark,
    Offset,
    Signature,
    Text,
    Tokens,
    arguments,
    usage,
)
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Each, Object, Shape, named
from ibexd.errors import RequestFailed

Form = Literal["delta", "whole"]

_GEMINI_SIGNATURE: dict[str, Shape] = {
    "thought_signature": Signature(),
    "extra_content": Object({"google": Object({"thought_signature": Signature()})}),
}
_CITATION = Object(
    {
        "start_index": Offset("content", "start"),
        "end_index": Offset("content", "end"),
        **named(ANY, "title url content"),
    }
)
# Mistral's content is a string or a list of parts, and switches within one stream.
_CONTENT_PART = Object(
    {
        "type": WORD,
        "text": Text("content", signed="text"),
        "thinking": Each(Object({"type": WORD, "text": Text("thinking")}), Text("thinking")),
        "image_url": Object({"url": OPAQUE}),
    }
)


def message(form: Form) -> Object:
    rest = UNKNOWN_DELTA if form == "delta" else ANY
    call = Object({"name": TOOL_NAME, "arguments": arguments(form)}, rest=rest)
    tool_call = {
        "id": OPAQUE,
        "index": ANY,
        "type": WORD,
        "function": call,
        "custom": Object({"name": TOOL_NAME, "input": Text("input", form, tool=True)}, rest=rest),
        **_GEMINI_SIGNATURE,
    }
    detail = {
        "text": Text("reasoning_details", form, signed="details"),
        "summary": Text("reasoning_summary", form),
        "signature": Signature(frozenset(("details",))),
        **named(OPAQUE, "data id"),
        **named(ANY, "format index"),
        "type": WORD,
    }
    executed_tool = {"arguments": arguments("whole", "executed_arguments"), "type": WORD}
    return Object(
        {
            "role": Mark("begins") if form == "delta" else WORD,
            "content": Each(_CONTENT_PART, Text("content", form, signed="text", is_part=False)),
            "refusal": Text("refusal", form),
            "reasoning": Text("reasoning", form),
            "reasoning_content": Text("reasoning_content", form),
            "reasoning_details": Each(Object(detail, rest=rest, scope=("index",))),
            "tool_calls": Each(Object(tool_call, rest=rest, scope=("index",), by_position=True)),
            "function_call": call,
            "executed_tools": Each(Object(executed_tool, scope=("index",))),
            "annotations": Each(Object({"type": WORD, "url_citation": _CITATION})),
            "audio": Object(
                {"transcript": Text("transcript", form), **named(OPAQUE, "id data")}, rest=rest
            ),
            "images": Each(_CONTENT_PART),
            "channel": WORD,
            **_GEMINI_SIGNATURE,
        },
        rest=rest,
    )


def _reply(form: Form, choice: dict[str, Shape]) -> Object:
    prompt_copies = {
        "prompt_token_ids": Tokens("[]", "whole"),
        "prompt_logprobs": Tokens("null", "whole"),
    }
    choice |= {
        **prompt_copies,
        "index": ANY,
        "text": Text("text", form),
        "finish_reason": Mark("finishes", unset="null"),
        "logprobs": Tokens("null", form),
        "token_ids": Tokens("[]", form),
        "error": ERROR,
        **named(WORD, "native_finish_reason content_filter_results"),
    }
    counts = usage("prompt_tokens", "completion_tokens")
    breakdown = Object({"models": Each(Object({"model": OTHER_MODEL, "usage": WORD}))})
    groq = {"id": OPAQUE, "usage": counts, "usage_breakdown": breakdown}
    return Object(
        {
            "choices": Each(Object(choice, scope=("index",), by_position=True)),
            "model": MODEL,
            "usage": counts,
            "usage_breakdown": breakdown,
            "x_groq": Object(groq),
            "error": ERROR,
            # llama.cpp repeats the text here, with its token ids.
            "__verbose": Tokens("null", form),
            # Its own API is served at `/completions` too.
            "content": Text("content", form),
            "stop": FINISH,
            **named(Tokens("[]", form), "tokens completion_probabilities"),
            **prompt_copies,
            **named(OPAQUE, "id system_fingerprint obfuscation p"),
            **named(WORD, "object created service_tier timings prompt_filter_results"),
        }
    )


# Perplexity sends the message so far beside each delta.
_SO_FAR = Object(
    {**message("whole").fields, "content": Text("content", "cumulative", is_turn=False)}
)


def _replay(reply: Json, request: Json) -> Iterator[Json | str]:
    envelope = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
    if envelope.get("object") != "text_completion":
        envelope["object"] = "chat.completion.chunk"
    choices = [{"index": index} | choice for index, choice in enumerate(reply["choices"])]
    for choice in sorted(choices, key=lambda choice: choice["index"]):
        if "message" in choice:
            choice["delta"] = choice.pop("message")
            for key in ("tool_calls", "reasoning_details"):
                for index, item in enumerate(choice["delta"].get(key) or ()):
                    item.setdefault("index", index)
        yield envelope | {"choices": [choice]}
    if reply.get("usage") and (request.get("stream_options") or {}).get("include_usage"):
        yield envelope | {"choices": [], "usage": reply["usage"]}
    yield "[DONE]"


def openai_error(failure: RequestFailed) -> Json:
    kind = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}.get(
        failure.status, "invalid_request_error" if failure.status < 500 else "server_error"
    )
    error = {"message": describe(failure), "type": kind, "param": None, "code": failure.code}
    return {"error": error}


CHAT = Dialect(
    name="chat",
    event=_reply("delta", {"delta": message("delta"), "message": _SO_FAR}),
    document=_reply("whole", {"message": message("whole"), "delta": message("whole")}),
    choice_steps=1,
    stream_switch="body",
    error=openai_error,
    replay=_replay,
)
