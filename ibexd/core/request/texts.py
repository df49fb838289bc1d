"""Where the text of a request stands. One shape serves every API, since their key names agree."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ibexd.core.dialects.roles import Mark, Signature, Text, arguments
from ibexd.core.dialects.shape import ANY, OPAQUE, WORD, Field, Reading, Scope, Shape, named
from ibexd.core.reply.events import VALUE, EventReader, Source
from ibexd.core.text.edits import Edits
from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import KEY, Path

MODELS_TURN: Scope = ("model",)
"""The scope of what the model said earlier."""
_NEW_SPEAKER = Mark("interrupts")

# The user's own data, in which no key has a meaning to the provider.
_USERS_DATA = "metadata labels chat_template_kwargs variables response json default const examples"
_JSON = arguments("whole")
_SIGNATURE = Signature(Signature().covers | {"compaction"})
_ANYWHERE: dict[str, Shape] = {
    **named(WORD, "role type status media_type"),
    **named(OPAQUE, "id call_id tool_call_id tool_use_id file_id item_id previous_response_id"),
    **named(OPAQUE, "model encrypted_content encrypted_index encrypted_stdout file_data"),
    **named(OPAQUE, "fingerprint fallback_credit_token continuationToken cachedContent"),
    **named(_SIGNATURE, "signature thoughtSignature thought_signature"),
    **named(_JSON, "arguments args"),
    **named(ANY, _USERS_DATA),
}
# A provider checks these against a list or a pattern, which no placeholder fits.
_NAME_KEYS = re.compile(
    r"(?:tool_|server_)?name|server_label|allowed_?(?:tools|function_?names)|tool_choice|required"
    r"|propertyOrdering|\$ref|format|(?:reasoning_)?effort|mode|detail|verbosity|service_tier",
    re.IGNORECASE,
)
_LONG_NUMBER = re.compile(r"[ \[][0-9]{8}")
_NAME = re.compile(r"[\w.:/#$-]{1,128}", re.ASCII)
_RESULT_KEYS = ("content", "output")
_MEDIA_HOLDERS = ("inlineData", "inline_data", "input_audio", "reasoning_details")
# The provider calls a remote MCP server with these, so it needs their real values.
_MCP_CREDENTIALS = ("authorization", "authorization_token", "headers")
_PROSE = {
    kind: Text(kind, "whole", signed=kind) for kind in ("text", "thinking", "details", "compaction")
}
_RESULT = Text("text", "whole")


def _is_data_url(text: str) -> bool:
    starts_so = text.startswith("data:") and ";base64," in text[:128]
    return starts_so and " " not in text and "\n" not in text


def _is_result(key: str, item: dict[str, Any], holder: str) -> bool:
    """A tool's result as an object, whose keys and numbers are text too."""
    if key == "response":
        return holder in ("functionResponse", "function_response")
    is_part = "type" in item or "parts" in item
    return key in _RESULT_KEYS and holder != "properties" and not is_part


class _Request(Shape):
    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is str:
            if not _is_data_url(value):
                out.fields.append(Field(VALUE, path, scope, value))
        elif type(value) is list:
            for index, item in enumerate(value):
                if type(item) is not int:
                    self.read(item, (*path, index), scope, out)
        elif type(value) is dict:
            if "role" in value and not scope:
                scope = MODELS_TURN if value["role"] in ("assistant", "model") else ("other",)
                out.fields.append(Field(_NEW_SPEAKER, path, scope, None))
            is_schema = path[-1:] == ("properties",)
            for key, item in value.items():
                if is_schema:
                    out.key(path, key)
                if shape := self._shape_of(key, value, path, scope):
                    shape.read(item, (*path, key), scope, out)

    def _shape_of(self, key: str, parent: dict[str, Any], path: Path, scope: Scope) -> Shape | None:
        item, kind = parent[key], parent.get("type")
        holder = next((step for step in reversed(path) if isinstance(step, str)), "")
        if key in _MCP_CREDENTIALS and (kind == "mcp" or holder == "mcp_servers"):
            return None
        if key == "images" and type(item) is list and all(type(each) is str for each in item):
            return None
        if key == "data" and (kind in ("base64", "redacted_thinking") or holder in _MEDIA_HOLDERS):
            return OPAQUE
        if key == "result" and kind == "image_generation_call":
            return OPAQUE
        if key == "input" and isinstance(kind, str) and kind.endswith("tool_use"):
            return _JSON
        if type(item) is dict and scope != MODELS_TURN and _is_result(key, item, holder):
            # Only its source text shows numbers to the rules, and that is slower to scan.
            return _JSON if _LONG_NUMBER.search(repr(item)) else ANY
        if type(item) is str and key in ("text", "content", "thinking"):
            if holder == "reasoning_details":
                return _PROSE["details"]
            if path.count("content") > 1 or str(kind).endswith("tool_result"):
                return _RESULT  # no part of the prose that a seal counts
            if kind == "compaction":
                return _PROSE["compaction"]
            return _PROSE["thinking" if key == "thinking" or parent.get("thought") else "text"]
        if holder == "properties":  # a schema's own names
            return self
        if isinstance(_ANYWHERE.get(key), Signature):
            if scope != MODELS_TURN:
                return self
            if holder == "reasoning_details" or kind == "compaction":
                return Signature(frozenset(("compaction" if kind == "compaction" else "details",)))
        return _ANYWHERE.get(key, self)


@dataclass(slots=True, eq=False)
class RequestText:
    """One string of a request, and what is to be changed in it."""

    field: Field
    edits: Edits
    signed_to: int = 0
    """The provider wrote and signed this much of it, which must go up as it was."""
    is_the_providers: bool = False
    """It stands before a signature that shows no edit: flagged matches in it are the model's."""

    @property
    def where(self) -> Path | int:
        value = self.field.value
        return value.start if isinstance(value, Source) else self.field.where

    @property
    def is_key(self) -> bool:
        return isinstance(self.where, tuple) and self.where[-1:] == (KEY,)

    @property
    def is_name(self) -> bool:
        """Of a tool, a parameter or a setting."""
        where = self.field.where
        if self.field.role is not VALUE or isinstance(where, int):
            return False
        keys = [step for step in where if type(step) is str and step is not KEY]
        return bool(
            keys
            and _NAME.fullmatch(self.field.value)
            and (self.is_key or _NAME_KEYS.fullmatch(keys[-1]))
            and set(keys).isdisjoint(_USERS_DATA.split())
            and not any(key in _RESULT_KEYS and type(step) is str for key, step in pairwise(where))
        )

    @property
    def is_text(self) -> bool:
        return type(self.field.role) is Text


def read_request(frame: Frame) -> list[RequestText]:
    """Every text, signature and change of speaker, the conversation's in order."""
    event = EventReader(_Request(), lambda values: range(len(values))).read(frame)
    return [
        RequestText(found, Edits())
        for found in event.fields
        if found.value or found.role is not VALUE
    ]
