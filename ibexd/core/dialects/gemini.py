"""Gemini and Vertex, bare or in the Code Assist wrapper. An event is a reply with only new text."""

from ibexd.core.dialects.dialect import Dialect, Json, describe
from ibexd.core.dialects.roles import (
    ERROR,
    MODEL,
    TERMINAL,
    TOOL_NAME,
    Mark,
    Offset,
    Quote,
    Signature,
    Text,
    Tokens,
    arguments,
    usage,
)
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Depends, Each, Object, Shape, named
from ibexd.errors import RequestFailed


def _partial_argument(*, closes: bool) -> Object:
    fields = {
        "stringValue": Text("argument", tool=True, closes=closes, is_named_by_scope=True),
        **named(ANY, "jsonPath willContinue"),
    }
    return Object(fields, scope=("jsonPath",), then=Mark("closes") if closes else None)


_CONTINUED, _LAST = _partial_argument(closes=False), _partial_argument(closes=True)
_NUMBER = arguments("whole", "argument")  # with its object, so that an edit leaves valid JSON


def _argument(part: Json) -> Shape:
    return _NUMBER if "numberValue" in part else _CONTINUED if part.get("willContinue") else _LAST


_CALL = Object(
    {
        "id": OPAQUE,
        "name": TOOL_NAME,
        "args": arguments("whole"),
        "partialArgs": Each(Depends(_argument)),
    }
)
_PART: dict[str, Shape] = {
    "thought": ANY,
    "thoughtSignature": Signature(),
    "functionCall": _CALL,
    "toolCall": _CALL,
    "executableCode": Object(
        {"id": OPAQUE, "language": WORD, "code": Text("code", "whole", tool=True)}
    ),
    "codeExecutionResult": Object({"id": OPAQUE, "outcome": WORD, "output": ANY}),
    "inlineData": Object({"data": OPAQUE, "mimeType": ANY}),
    "audioTranscription": Object({"text": Text("transcript"), "words": Tokens("[]")}),
}
_THOUGHT = Object(_PART | {"text": Text("thinking", signed="thinking")})
_SAID = Object(_PART | {"text": Text("text", signed="text", is_cited=True)})
_WHOLE_CALL = Object(_SAID.fields, by_position=True)  # so that each has its own name


def _part(part: Json) -> Shape:
    call = part.get("functionCall") or part.get("toolCall")
    if (
        isinstance(call, dict)
        and "args" in call
        and "partialArgs" not in call
        and "text" not in part
    ):
        return _WHOLE_CALL
    return _THOUGHT if part.get("thought") else _SAID


_CITATIONS = Each(
    Object(
        {
            "startIndex": Offset("text", "start", "bytes"),
            "endIndex": Offset("text", "end", "bytes"),
        }
    )
)
_CANDIDATE = Object(
    {
        "index": ANY,
        "content": Object(
            {
                "role": WORD,
                "parts": Each(Depends(_part)),
            }
        ),
        "finishReason": Mark("finishes", unset="FINISH_REASON_UNSPECIFIED"),
        "safetyRatings": WORD,
        "logprobsResult": Tokens("{}"),
        "citationMetadata": Object(named(_CITATIONS, "citations citationSources")),
        "groundingMetadata": Object(
            {"groundingSupports": Each(Object({"segment": Quote("text")}))}
        ),
    },
    scope=("index",),
    by_position=True,
)
_FIELDS: dict[str, Shape] = {
    "candidates": Each(_CANDIDATE),
    "modelVersion": MODEL,
    "usageMetadata": usage("promptTokenCount", "candidatesTokenCount"),
    "promptFeedback": Object({"blockReason": TERMINAL, "safetyRatings": WORD}),
    "error": ERROR,
    **named(OPAQUE, "responseId createTime continuationToken traceId"),
}
_REPLY = Object(_FIELDS | {"response": Object(_FIELDS)})

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    422: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    504: "DEADLINE_EXCEEDED",
}


def _error(failure: RequestFailed) -> Json:
    general = "INVALID_ARGUMENT" if failure.status < 500 else "UNAVAILABLE"
    status = _STATUSES.get(failure.status, general)
    return {"error": {"code": failure.status, "message": describe(failure), "status": status}}


GEMINI = Dialect(
    name="gemini",
    event=_REPLY,
    document=_REPLY,
    framing="bare sse",
    choice_steps=1,
    stream_switch="path",
    error=_error,
    replay=lambda reply, request: (reply,),
)
