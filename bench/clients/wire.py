"""A scripted model's move in each API's format, and the signed thoughts in a request."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tests.support import apis

Json = dict[str, Any]
_NO_SIGNATURE = "skip_thought_signature_validator"  # Gemini CLI's, in a resumed session


class Call(NamedTuple):
    name: str
    arguments: Json | str


@dataclass(frozen=True)
class Move:
    id: str
    model: str
    thought: str
    signature: str
    text: str
    call: Call | None


class Wire(Protocol):
    def whole(self, move: Move) -> Json: ...

    def stream(self, move: Move) -> list[bytes]: ...

    def signed(self, node: Json) -> tuple[str, str | None] | None:
        """The signature in an object of a request, and the text that it covers, if it has any."""


def deltas(text: str) -> list[str]:
    """Short enough that every secret is cut several times."""
    return [text[start : start + 7] for start in range(0, len(text), 7)]


class Anthropic:
    def whole(self, move: Move) -> Json:
        content: list[Json] = [
            {"type": "thinking", "thinking": move.thought, "signature": move.signature},
            {"type": "text", "text": move.text},
        ]
        if move.call:
            name, arguments = move.call
            content.append({"type": "tool_use", "id": move.id, "name": name, "input": arguments})
        reason = "tool_use" if move.call else "end_turn"
        fields = {"id": f"msg_{move.id}", "model": move.model, "stop_reason": reason}
        return apis.anthropic_reply("", content) | fields

    def stream(self, move: Move) -> list[bytes]:
        blocks = [
            apis.thinking_block(deltas(move.thought), move.signature),
            apis.text_block(deltas(move.text)),
        ]
        if move.call:
            start, rest = apis.tool_block(deltas(json.dumps(move.call.arguments)), move.call.name)
            blocks.append((start | {"id": move.id}, rest))
        events, whole = apis.events_of(b"".join(apis.anthropic_blocks(*blocks))), self.whole(move)
        events[0]["message"] |= {"id": whole["id"], "model": move.model}
        events[-2]["delta"]["stop_reason"] = whole["stop_reason"]
        return [apis.data(event, named=True) for event in events]

    def signed(self, node: Json) -> tuple[str, str | None] | None:
        return (node["signature"], node["thinking"]) if node.get("type") == "thinking" else None


class Gemini:
    def whole(self, move: Move) -> Json:
        parts = [{"text": move.thought, "thought": True}, {"text": move.text}, self._last(move)]
        return apis.gemini_event(parts, "STOP")

    def stream(self, move: Move) -> list[bytes]:
        events = [
            *(apis.gemini_event([{"text": d, "thought": True}]) for d in deltas(move.thought)),
            *(apis.gemini_event([{"text": d}]) for d in deltas(move.text)),
            apis.gemini_event([self._last(move)], "STOP"),
        ]
        return [apis.data(event, newline="\r\n") for event in events]

    def _last(self, move: Move) -> Json:
        call = move.call and {"functionCall": {"name": move.call.name, "args": move.call.arguments}}
        return (call or {"text": ""}) | {"thoughtSignature": move.signature}

    def signed(self, node: Json) -> tuple[str, str | None] | None:
        signature = node.get("thoughtSignature", _NO_SIGNATURE)
        return None if signature == _NO_SIGNATURE else (signature, None)


class Responses:
    def whole(self, move: Move) -> Json:
        reasoning = {
            "type": "reasoning",
            "id": f"rs_{move.id}",
            "summary": [{"type": "summary_text", "text": move.thought}],
            "encrypted_content": move.signature,
        }
        message = apis.responses_reply(move.text)["output"][0] | {"id": f"msg_{move.id}"}
        output = [reasoning, message]
        if move.call:
            call = {"type": "custom_tool_call", "id": f"ctc_{move.id}", "call_id": move.id}
            output.append(call | {"name": move.call.name, "input": move.call.arguments})
        return apis.responses_reply("", output) | {"id": f"resp_{move.id}", "model": move.model}

    def stream(self, move: Move) -> list[bytes]:
        reply = self.whole(move)
        events = [
            ("created", {"response": reply | {"output": [], "status": "in_progress"}}),
            *(event for each in enumerate(reply["output"]) for event in self._item(*each)),
            ("completed", {"response": reply}),
        ]
        return [apis.data({"type": f"response.{name}"} | rest, named=True) for name, rest in events]

    def _item(self, index: int, item: Json) -> Iterator[tuple[str, Json]]:
        key, event, part = {
            "reasoning": ("summary", "reasoning_summary_text", {"summary_index": 0}),
            "message": ("content", "output_text", {"content_index": 0}),
            "custom_tool_call": ("input", "custom_tool_call_input", {}),
        }[item["type"]]
        place = {"output_index": index}
        yield "output_item.added", place | {"item": item | {key: item[key][:0]}}
        for delta in deltas(item[key][0]["text"] if part else item[key]):
            yield f"{event}.delta", place | part | {"item_id": item["id"], "delta": delta}
        yield "output_item.done", place | {"item": item}

    def signed(self, node: Json) -> tuple[str, str | None] | None:
        return (node["encrypted_content"], None) if node.get("type") == "reasoning" else None
