"""How each of the five APIs is asked, how it answers, and how a client reads the answer."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tests.support import apis


class Format(NamedTuple):
    stream: apis.Api
    whole: Callable[[str], Any]
    whole_text: Callable[[Any], str]
    ending: bytes  # what tells a client that a stream is finished

    def request(self, prompt: str, *, streams: bool) -> tuple[str, bytes]:
        path = self.stream.path
        if path == apis.GEMINI_STREAM:
            body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
            whole_path = path.replace("streamG", "g")
            return f"{path}?alt=sse" if streams else whole_path, json.dumps(body).encode()
        key = "input" if path.endswith("/responses") else "messages"
        body = {"model": "m", "stream": streams, key: [{"role": "user", "content": prompt}]}
        return path, json.dumps(body).encode()

    def text(self, body: bytes, *, streams: bool) -> str | None:
        """None if the body is not a finished reply."""
        try:
            if not streams:
                return self.whole_text(json.loads(body))
            return self.stream.text(apis.events_of(body)) if self.has_ended(body) else None
        except (ValueError, LookupError, TypeError):
            return None

    def has_ended(self, body: bytes) -> bool:
        return re.search(self.ending, body) is not None


FORMATS = {
    "chat": Format(
        apis.APIS["chat"],
        apis.chat_reply,
        lambda reply: apis.chat_text([reply]),
        rb'\[DONE\]|"finish_reason": ?"',
    ),
    "responses": Format(
        apis.APIS["responses"],
        apis.responses_reply,
        lambda reply: reply["output"][0]["content"][0]["text"],
        rb"response\.completed",
    ),
    "anthropic": Format(
        apis.APIS["anthropic"],
        apis.anthropic_reply,
        lambda reply: reply["content"][0]["text"],
        rb"message_stop",
    ),
    "gemini": Format(
        apis.APIS["gemini"],
        lambda text: apis.gemini_event([{"text": text}], "STOP"),
        lambda reply: apis.gemini_text([reply]),
        rb"finishReason",
    ),
    "ollama": Format(
        apis.APIS["ollama"],
        lambda text: apis.ollama_line(text, done=True),
        lambda reply: reply["message"]["content"],
        rb'"done": ?true',
    ),
}

_TEXT_FIELD = re.compile(rb'"(?:content|text|delta)": ?"((?:[^"\\]++|\\.)*+)')


def joined_deltas(body: bytes) -> bytes:
    """The text of a reply in any API, even of one that is cut off."""
    return b"".join(_TEXT_FIELD.findall(body))
