"""Every other route: whole values, but for the replies and messages stored in its body."""

from typing import Any

from ibexd.core.dialects import chat, responses
from ibexd.core.dialects.anthropic import ANTHROPIC
from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.gemini import GEMINI
from ibexd.core.dialects.roles import ERROR, MODEL, Mark, Note, Tokens, usage
from ibexd.core.dialects.shape import OPAQUE, WORD, Field, Reading, Scope, Shape, named
from ibexd.core.wire.jsontext import Path

_CHAT_MESSAGE = chat.message("whole")
_ITEM = responses.item("whole")
_NEXT_REPLY = Mark("separates")
_ITEM_TYPES = ("message", "reasoning", "compaction", "program", "mcp_approval_request")


def _holds_blocks(message: dict[str, Any]) -> bool:
    """Anthropic's, and not the parts of a Responses message."""
    content = message.get("content")
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and first.get("type") not in ("input_text", "output_text")


def _recognise(value: dict[str, Any]) -> Shape | None:
    kind = value.get("type")
    if "choices" in value:
        return chat.CHAT.document
    if "candidates" in value:
        return GEMINI.document
    if value.get("object") in ("response", "response.compaction"):
        return responses.RESPONSES.document
    if kind == "message" and "status" not in value and _holds_blocks(value):
        return ANTHROPIC.document
    if kind == "tool_use" or (isinstance(kind, str) and kind.endswith(".tool_use")):
        return _ITEM  # it names its tool and its `input` as an item does
    if isinstance(kind, str) and (kind in _ITEM_TYPES or kind.endswith(("_call", "_call_output"))):
        return _ITEM
    if "tool_calls" in value or "function_call" in value:
        return _CHAT_MESSAGE
    return None


class _Stored(Shape):
    """Looks for known structures at any depth, such as in the lines of a batch's results."""

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is str:
            out.values.append((path, value))
        elif type(value) is dict and (known := _recognise(value)):
            place = tuple(out.position(path[: n + 1]) for n in range(len(path)))
            if not (out.frame.seams and out.frame.seams.resumes(path)):
                out.fields.append(Field(_NEXT_REPLY, path, (), None))
            known.read(value, path, (place,), out)
        elif type(value) is dict:
            positions = _AT_TOP if not path else _IN_DATA if path[0] in _LISTS else {}
            for key, item in value.items():
                if key not in positions:
                    out.key(path, key)
                if isinstance(item, str | dict | list):
                    positions.get(key, self).read(item, (*path, key), scope, out)
        elif type(value) is list and any(isinstance(item, dict | list) for item in value[:2]):
            for index, item in enumerate(value):
                self.read(item, (*path, index), scope, out)
        else:
            Shape.read(self, value, path, scope, out)


_LISTS = ("data", "predictions")
_IN_DATA: dict[str, Shape] = {
    **named(OPAQUE, "id embedding b64_json bytesBase64Encoded"),
    **named(WORD, "object index"),
}
_AT_TOP: dict[str, Shape] = {
    "model": MODEL,
    "error": ERROR,
    "object": WORD,
    "usage": usage("prompt_tokens", "completion_tokens"),
    **named(Tokens("[]", "whole"), "logprobs completion_probabilities"),
    "results_url": Note("link"),
    **named(OPAQUE, "id first_id last_id next_page nextPageToken"),
}

OTHER = Dialect(name="other", document=_Stored(), error=chat.openai_error)
