"""Ollama's own chat and generate API. A whole reply looks like the last line of a stream."""

from dataclasses import replace

from ibexd.core.dialects.dialect import Dialect, Json, describe
from ibexd.core.dialects.roles import (
    ERROR_TEXT,
    FINISH,
    MODEL,
    TOOL_NAME,
    Count,
    Mark,
    Text,
    Tokens,
    arguments,
)
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Each, Object, named

_ERROR = Mark("terminal", ERROR_TEXT)
_CALL = Object({"name": TOOL_NAME, "arguments": arguments("whole"), "index": ANY})
_REPLY = Object(
    {
        "message": Object(
            {
                "role": WORD,
                "content": Text("content"),
                "thinking": Text("thinking"),
                "tool_calls": Each(Object({"id": OPAQUE, "function": _CALL}, by_position=True)),
                "images": Each(OPAQUE),
            }
        ),
        "response": Text("content"),
        "thinking": Text("thinking"),
        "tool_calls": Each(Object({"id": OPAQUE, "function": _CALL}, by_position=True)),
        "logprobs": Tokens("[]"),
        "context": Tokens("[]", "whole"),
        "done": FINISH,
        "done_reason": WORD,
        "error": _ERROR,
        "prompt_eval_count": Count("input"),
        "eval_count": Count("output"),
        **named(MODEL, "model remote_model"),
        **named(OPAQUE, "created_at image"),
        **named(ANY, "total_duration load_duration prompt_eval_duration eval_duration"),
    }
)


def _filler(request: Json) -> Json:
    """Says nothing both as a chat line and as a generate line."""
    message = {"role": "assistant", "content": ""}
    return {"model": request.get("model"), "message": message, "response": "", "done": False}


OLLAMA = Dialect(
    name="ollama",
    event=_REPLY,
    document=_REPLY,
    framing="lines",
    choice_steps=0,
    stream_switch="body, on by default",
    error=lambda failure: {"error": describe(failure)},
    replay=lambda reply, request: (reply,),
    filler=_filler,
)

# Pulling, pushing and creating a model stream whole status lines, and no model text.
_STATUS = Object({"status": ANY, "digest": OPAQUE, "error": _ERROR}, then=FINISH)
OLLAMA_PROGRESS = replace(OLLAMA, event=_STATUS, document=_STATUS, stream_switch=None, replay=None)
