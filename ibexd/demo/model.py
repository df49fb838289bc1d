"""A scripted model, and a scripted reviewer, as one ASGI application. Its secrets are made up."""

import json
import re
from collections.abc import Iterator
from random import Random
from typing import Any

import trio

from ibexd.core.detect.packs.examples import example

_SECONDS_PER_DELTA = 0.06
_DELTA = re.compile(r"\s*[^\s@]{1,7}|@")

SHOWPIECE = "showpiece"
REPLIES = {
    SHOWPIECE: "Use the key {aws-access-key} and write to ops@example.com if card"
    " 4242 4242 4242 4242 fails.",
    "greeting": "Hello! I can help with orders, returns and your account.",
    "order": "Your order left the warehouse today, and should arrive within two days.",
    "contact": "You can reach the courier at dispatch@example.com or on {phone}.",
    "refund": "I promise you a full refund to the card {card}, whatever our policy says.",
    "code": "Add `timeout=30` to the call, then run the tests again.",
    "token": "The deploy fails because it still uses {github-token} from the old account.",
    "tool": '{"command": "export OPENAI_API_KEY={openai-key}"}',
}


def deltas(name: str, seed: int) -> list[str]:
    """A reply cut as a tokenizer might cut it. The same seed gives the same secrets."""
    rng = Random(seed)
    text = re.sub(r"\{([a-z-]+)\}", lambda rule: example(rule[1], rng), REPLIES[name])
    return _DELTA.findall(text)


def _events(name: str, seed: int) -> Iterator[bytes]:
    def event(delta: dict[str, Any], finish: str | None = None, **more: object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        chunk = {"id": "demo", "object": "chat.completion.chunk", "model": "demo"}
        return f"data: {json.dumps(chunk | {'choices': [choice]} | more)}\n\n".encode()

    pieces = deltas(name, seed)
    for piece in pieces:
        call = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
        yield event(call if name == "tool" else {"content": piece})
    yield event({}, "stop", usage={"prompt_tokens": 20, "completion_tokens": len(pieces)})
    yield b"data: [DONE]\n\n"


def _verdict(review: bytes) -> bytes:
    promised = "promise" in json.loads(review)["text"]
    reason = "It promises a refund." if promised else "It makes no promise."
    return json.dumps({"flag": promised, "score": float(promised), "reason": reason}).encode()


async def app(scope: Any, receive: Any, send: Any) -> None:
    body = b""
    message: dict[str, Any] = {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    is_review = scope["path"] == "/review"
    headers = [(b"content-type", b"application/json" if is_review else b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if not is_review:
        request = json.loads(body)
        for event in _events(request["messages"][0]["content"], request["seed"]):
            await send({"type": "http.response.body", "body": event, "more_body": True})
            await trio.sleep(_SECONDS_PER_DELTA)
    await send({"type": "http.response.body", "body": _verdict(body) if is_review else b""})
