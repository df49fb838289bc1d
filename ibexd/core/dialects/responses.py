"""OpenAI Responses. Lanes go by `output_index`, since some servers change the item ids."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from ibexd.core.dialects.chat import Form, openai_error
from ibexd.core.dialects.dialect import Dialect, Json
from ibexd.core.dialects.roles import (
    ERROR,
    ERROR_TEXT,
    MODEL,
    TERMINAL,
    TOOL_NAME,
    UNKNOWN_DELTA,
    Mark,
    Offset,
    Text,
    Tokens,
    arguments,
    usage,
)
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Each, Object, Shape, by_type, named

_ANNOTATION = Object(
    {
        "start_index": Offset("output_text", "start"),
        "end_index": Offset("output_text", "end"),
        "index": Offset("output_text", "end"),
        "type": WORD,
        **named(OPAQUE, "file_id container_id"),
        **named(ANY, "title url filename"),
    }
)


def _part(form: Form, *, by_position: bool) -> Shape:
    def holding(lane: str) -> Object:
        fields = {
            "type": WORD,
            "text": Text(lane, form),
            "refusal": Text("refusal", form),
            "logprobs": Tokens("[]", form),
            "annotations": Each(_ANNOTATION),
            **named(OPAQUE, "image_url file_id file_data"),
        }
        return Object(fields, by_position=by_position)

    others = {lane: holding(lane) for lane in ("reasoning_text", "summary_text")}
    return by_type(others, holding("output_text"))


def item(form: Form, *, by_position: bool = False) -> Shape:
    """An output item. As a delta it holds the first text of its lanes."""
    parts = Each(_part(form, by_position=True))
    fields = {
        "content": parts,
        "summary": parts,
        "name": TOOL_NAME,
        "arguments": arguments(form),
        "input": Text("input", form, tool=True),
        "code": Text("code", form, tool=True),
        "action": arguments("whole", "action"),
        "actions": arguments("whole", "actions"),
        "operation": arguments("whole", "operation"),
        "output": Each(Object({"image_url": OPAQUE}), Object({"image_url": OPAQUE})),
        **named(WORD, "type role status phase"),
        **named(OPAQUE, "id call_id container_id encrypted_content fingerprint"),
    }
    return by_type(
        {
            # The provider has run these already, and they write no file: they are ordinary text.
            "web_search_call": Object(fields | {"action": ANY}, by_position=by_position),
            "image_generation_call": Object(fields | {"result": OPAQUE}, by_position=by_position),
        },
        Object(fields, by_position=by_position),
    )


_RESPONSE = Object(
    {
        "output": Each(item("whole", by_position=True)),
        "model": MODEL,
        "usage": usage("input_tokens", "output_tokens"),
        "error": ERROR,
        **named(OPAQUE, "id previous_response_id"),
        **named(WORD, "object status service_tier truncation reasoning incomplete_details"),
        **named(ANY, "instructions metadata text tools tool_choice created_at"),
    }
)


def _event(scope: str = "", then: Mark | None = None, **fields: Shape) -> Object:
    common = {
        "type": WORD,
        "error": ERROR,
        "response": _RESPONSE,
        **named(OPAQUE, "item_id obfuscation"),
        **named(ANY, "sequence_number output_index content_index summary_index command_index"),
    }
    return Object(common | fields, scope=("output_index", *scope.split()), then=then)


def _lane(event: str, scope: str, key: str, lane: str, **traits: Any) -> dict[str, Shape]:
    """The events of one lane: the deltas, and the one that closes it and repeats them."""
    whole: dict[str, Any] = {key: Text(lane, "whole", closes=True, **traits)}
    first: dict[str, Any] = {key: Text(lane, **traits)}
    return {
        f"response.{event}.added": _event(scope, **first),
        f"response.{event}.delta": _event(scope, delta=first[key], logprobs=Tokens("[]")),
        f"response.{event}.done": _event(
            scope, logprobs=Tokens("[]", "whole"), name=TOOL_NAME, **whole
        ),
    }


def _parts(event: str, scope: str) -> dict[str, Shape]:
    return {
        f"response.{event}.added": _event(scope, part=_part("delta", by_position=False)),
        f"response.{event}.done": _event(scope, part=_part("whole", by_position=False)),
    }


_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_EVENTS = by_type(
    {
        **_lane("output_text", "content_index", "text", "output_text"),
        **_lane("refusal", "content_index", "refusal", "refusal"),
        **_lane("reasoning_text", "content_index", "text", "reasoning_text"),
        **_lane("reasoning_summary_text", "summary_index", "text", "summary_text"),
        **_lane("function_call_arguments", "", "arguments", "arguments", tool=True, json=True),
        **_lane("mcp_call_arguments", "", "arguments", "arguments", tool=True, json=True),
        **_lane("custom_tool_call_input", "", "input", "input", tool=True),
        **_lane("code_interpreter_call_code", "", "code", "code", tool=True),
        **_lane("shell_call_command", "command_index", "command", "command", tool=True),
        **_lane("apply_patch_call_operation_diff", "", "diff", "diff", tool=True),
        "response.audio.transcript.delta": _event(delta=Text("transcript", unscoped=True)),
        "response.audio.transcript.done": _event(then=Mark("interrupts")),
        **_parts("content_part", "content_index"),
        **_parts("reasoning_summary_part", "summary_index"),
        "response.output_item.added": _event(item=item("delta")),
        "response.output_item.done": _event(then=Mark("closes"), item=item("whole")),
        "response.output_text.annotation.added": _event("content_index", annotation=_ANNOTATION),
        "response.shell_call_output_content.delta": _event("command_index", delta=UNKNOWN_DELTA),
        "response.shell_call_output_content.done": _event("command_index", Mark("closes")),
        "response.audio.delta": _event(delta=OPAQUE),
        "response.image_generation_call.partial_image": _event(partial_image_b64=OPAQUE),
        # These have no `output_index`: each item is numbered by its place in the response.
        **dict.fromkeys(
            ("response.created", "response.queued", "response.in_progress"),
            Object(_event().fields),
        ),
        **dict.fromkeys(_TERMINAL_EVENTS, Object(_event().fields, then=TERMINAL)),
        "error": _event(then=TERMINAL, message=ERROR_TEXT),
        "keepalive": _event(then=Mark("keep-alive")),
    },
    _event("content_index", delta=UNKNOWN_DELTA),
)

# For replay: the event that carries each kind of text, and the field that holds it.
_PART_TEXTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_ITEM_TEXTS = {
    "function_call": ("function_call_arguments", "arguments"),
    "mcp_call": ("mcp_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
    "code_interpreter_call": ("code_interpreter_call_code", "code"),
}
_PART_LISTS = {"content": "content_part", "summary": "reasoning_summary_part"}


def _replay(reply: Json, request: Json) -> Iterator[Json]:
    if reply.get("status") in ("queued", "in_progress", "cancelled"):
        raise ValueError("no terminal event says this")

    def events() -> Iterator[tuple[str, Json]]:
        started: Json = reply | {"status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": started}
        yield "in_progress", {"response": started}
        for index, whole in enumerate(reply["output"]):
            yield from _replay_item(whole, index)
        status = reply.get("status")
        yield status if status in ("incomplete", "failed") else "completed", {"response": reply}

    for number, (name, fields) in zip(count(), events()):
        yield {"type": f"response.{name}", "sequence_number": number} | fields


def _replay_item(whole: Json, index: int) -> Iterator[tuple[str, Json]]:
    place = {"item_id": whole.get("id"), "output_index": index}
    lists = [key for key in _PART_LISTS if isinstance(whole.get(key), list)]
    event, key = _ITEM_TEXTS.get(whole["type"], ("", ""))
    has_text = isinstance(whole.get(key), str)
    empty: Json = whole | {name: [] for name in lists} | ({key: ""} if has_text else {})
    yield "output_item.added", {"output_index": index, "item": empty}
    for name in lists:
        for number, part in enumerate(whole[name]):
            yield from _replay_part(part, _PART_LISTS[name], place | {f"{name}_index": number})
    if has_text:
        yield f"{event}.delta", place | {"delta": whole[key]}
        yield f"{event}.done", place | {key: whole[key], "name": whole.get("name")}
    yield "output_item.done", {"output_index": index, "item": whole}


def _replay_part(part: Json, wrapper: str, place: Json) -> Iterator[tuple[str, Json]]:
    event, key = _PART_TEXTS.get(part["type"], ("", ""))
    extras: Json = {name: [] for name in ("annotations", "logprobs") if name in part}
    yield f"{wrapper}.added", place | {"part": part | {key: ""} | extras if key else part}
    if key:
        logprobs = {"logprobs": part.get("logprobs") or []} if event == "output_text" else {}
        yield f"{event}.delta", place | {"delta": part[key]} | logprobs
        for number, annotation in enumerate(part.get("annotations") or ()):
            added = {"annotation_index": number, "annotation": annotation}
            yield f"{event}.annotation.added", place | added
        yield f"{event}.done", place | {key: part[key]} | logprobs
    yield f"{wrapper}.done", place | {"part": part}


RESPONSES = Dialect(
    name="responses",
    event=_EVENTS,
    document=_RESPONSE,
    framing="named sse",
    repeats_text=True,
    stream_switch="body",
    error=openai_error,
    replay=_replay,
)
