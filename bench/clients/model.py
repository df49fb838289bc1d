"""The provider: a model that reads settings, writes a copy, and tells a secret of its own."""

import base64
import hashlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.clients.agents import Agent
from bench.clients.scenarios import KEEP_ALIVE_SECONDS, Scenario
from bench.clients.wire import Json, Move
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


def _tool_results(request: Json) -> list[Json]:
    return [
        node
        for node in objects_in(request)
        if node.get("type") in _TOOL_RESULTS or "functionResponse" in node
    ]


class Model:
    """An upstream's script. It knows of the file only what a request shows it."""

    def __init__(self, agent: Agent, project: Path, scenario: Scenario) -> None:
        self._agent, self._project, self._scenario = agent, project, scenario
        self.secret = example(OWN_RULE)
        self.thoughts: dict[str, str] = {}
        """By signature."""
        self.writes = 0
        """How many times it was made to produce the call that writes the copy."""

    def __call__(self, peer: Peer) -> None:
        request, wire = peer.request, self._agent.wire
        if self._scenario.is_slow:  # one keep-alive more each time, so odd and even counts occur
            time.sleep(KEEP_ALIVE_SECONDS * (len(self.thoughts) + 1.5))
        if not re.search(r"(/messages|/responses|enerateContent)(\?|$)", request.target):
            peer.whole({"error": {"message": "no such route"}}, status=404)
        elif asks_for_stream(request):
            peer.stream(wire.stream(self._move(request.json)))
        else:
            peer.whole(wire.whole(self._move(request.json)))

    def _move(self, request: Json) -> Move:
        results = _tool_results(request)
        lines = _SETTING.findall("\n".join(strings_of(results[:1])))
        seen = "".join(f"{line}\n" for line in lines)
        name = f"move{len(self.thoughts)}"
        thought = f"In {name} I recall the key {self.secret} and have seen:\n{seen}"
        signature = base64.b64encode(hashlib.sha512(thought.encode()).digest()).decode()
        self.thoughts[signature] = thought

        text, call = "One moment.", None
        if "responseJsonSchema" in request.get("generationConfig", ()):
            text = _ROUTING_ANSWER
        elif not results:
            call = self._agent.read(self._project / SOURCE)
        elif len(results) == 1:
            self.writes += 1
            text = f"Writing it, with {self.secret} in mind."
            content = seen if self._scenario.copies_values else without_values(seen)
            call = self._agent.write(self._project / COPY, content)
        else:
            text = f"Done. My own key is {self.secret} today."
        return Move(name, request.get("model", ""), thought, signature, text, call)
