"""The provider: a model that reads settings, writes a copy, and answers with a secret of its own."""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.clients.agents import Agent
from bench.clients.wire import Call, Json, Move
from tests.support.apis import strings_of
from tests.support.credentials import example
from tests.support.upstream import Peer, Request

SOURCE, COPY = "shop.env", "copy.txt"  # Gemini CLI will not read a file named just `.env`
OWN_RULE = "stripe-key"
_SETTING = re.compile(r"\bSHOP_[A-Z_]+=.*")
# Before each turn, Gemini CLI asks a small model which model to use.
_ROUTING_ANSWER = '{"complexity_reasoning": "It needs tools.", "complexity_score": 90}'
_TOOL_RESULTS = ("tool_result", "custom_tool_call_output")


def without_values(settings: str) -> str:
    return re.sub("=.*", "=", settings)


def asks_for_stream(request: Request) -> bool:
    return ":stream" in request.target or request.json.get("stream") is True


def objects_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects_in(item)


class Model:
    """An upstream's script. It knows of the file only what a request shows it."""

    def __init__(self, agent: Agent, project: Path, *, copies_values: bool) -> None:
        self._agent, self._project, self._copies_values = agent, project, copies_values
        self.secret = example(OWN_RULE)
        self.thoughts: dict[str, str] = {}
        """By signature."""
        self.writes = 0
        """How many times it was made to produce the call that writes the copy."""

    def __call__(self, peer: Peer) -> None:
        request, wire = peer.request, self._agent.wire
        if not re.search(r"(/messages|/responses|enerateContent)(\?|$)", request.target):
            peer.whole({"error": {"message": "no such route"}}, status=404)
        elif asks_for_stream(request):
            peer.stream(wire.stream(self._move(request.json)))
        else:
            peer.whole(wire.whole(self._move(request.json)))

    def _move(self, request: Json) -> Move:
        name = f"move{len(self.thoughts)}"
        thought = f"In {name} I recall the key {self.secret} and go on."
        signature = base64.b64encode(hashlib.sha512(thought.encode()).digest()).decode()
        self.thoughts[signature] = thought
        if "responseJsonSchema" in request.get("generationConfig", ()):
            call, text = None, _ROUTING_ANSWER
        elif call := self._call(request):
            text = "One moment."
        else:
            text = f"Done. My own key is {self.secret} today."
        return Move(name, request.get("model", ""), thought, signature, text, call)

    def _call(self, request: Json) -> Call | None:
        results = [
            node
            for node in objects_in(request)
            if node.get("type") in _TOOL_RESULTS or "functionResponse" in node
        ]
        if not results:
            return self._agent.read(self._project / SOURCE)
        if len(results) > 1:
            return None
        self.writes += 1
        lines = _SETTING.findall("\n".join(strings_of(results[0])))
        text = "".join(f"{line}\n" for line in lines)
        return self._agent.write(
            self._project / COPY, text if self._copies_values else without_values(text)
        )
