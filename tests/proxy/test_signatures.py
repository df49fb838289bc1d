"""The client gets redacted text, and the provider gets back exactly what it signed."""

import base64
import hashlib
import json
import random
import re

import pytest
from google.genai import types

from tests.support import apis, sdks
from tests.support.credentials import example
from tests.support.strategies import random_cut

MASKING = "[guard]\nmask_requests = true\n"
USERS_KEY = example("github-token", random.Random(1))
TURNS = 5


def sign(*parts):
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return base64.b64encode(digest).decode()


class Provider:
    """Thinks aloud about a key of its own and the user's, and refuses any altered history."""

    def __init__(self):
        self.rng = random.Random(0)
        self.keys = []

    def __call__(self, peer):
        if not self.verify(peer.request.json):
            peer.whole({"error": {"code": 400, "message": "Invalid signature"}}, status=400)
            return
        self.keys.append(example("aws-access-key", self.rng))
        quoted = re.search(r"use (\S+) now", peer.request.body.decode())[1]
        self.answer(peer, f"I saw {quoted} and é {self.keys[-1]}")

    def cut(self, text):
        return random_cut(text, self.rng, 9)


class Anthropic(Provider):
    """A signature binds its thinking and every block before it."""

    def verify(self, request):
        for message in request["messages"]:
            texts = []
            for block in message["content"] if message["role"] == "assistant" else ():
                texts.append(block.get("text", block.get("thinking")))
                if block["type"] == "thinking" and block["signature"] != sign(*texts):
                    return False
        return True

    def answer(self, peer, thought):
        halves = thought[:-7], thought[-7:]  # a key lies across two blocks
        signature = sign(*halves, thought)
        if peer.request.json.get("stream"):
            blocks = [apis.text_block(self.cut(half)) for half in halves]
            blocks += [apis.thinking_block(self.cut(thought), signature), apis.tool_block(["{}"])]
            peer.stream(apis.anthropic_blocks(*blocks))
        else:
            blocks = [{"type": "text", "text": half} for half in halves]
            blocks.append({"signature": signature, "thinking": thought, "type": "thinking"})
            blocks.append({"type": "tool_use", "id": "t1", "name": "run", "input": {}})
            peer.whole(apis.anthropic_reply("", blocks))

    @staticmethod
    def turn(url, history, stream):
        history = history or [{"role": "user", "content": f"use {USERS_KEY} now"}]
        arguments = {"model": "m", "max_tokens": 9, "messages": history}
        with sdks.anthropic_client(url) as client:
            if stream:
                with client.messages.stream(**arguments) as events:
                    message = events.get_final_message()
            else:
                message = client.messages.create(**arguments)
        result = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
        said = {"role": "assistant", "content": message.content}
        return [*history, said, {"role": "user", "content": [result]}]


class OpenRouter(Provider):
    def verify(self, request):
        details = [d for m in request["messages"] for d in m.get("reasoning_details", ())]
        return all(detail["signature"] == sign(detail["text"]) for detail in details)

    def answer(self, peer, thought):
        detail = {"type": "reasoning.text", "index": 0}
        signed = detail | {"signature": sign(thought)}
        if peer.request.json.get("stream"):
            deltas = [
                apis.chunk({"reasoning": text, "reasoning_details": [detail | {"text": text}]})
                for text in self.cut(thought)
            ]
            last = apis.chunk({"reasoning_details": [signed]})
            first, *rest = apis.chat_tool_stream(["{}"])
            peer.stream([first, *deltas, last, *rest])
        else:
            details = [signed | {"text": thought}]
            peer.whole(apis.chat_reply("", reasoning=thought, reasoning_details=details))

    @staticmethod
    def turn(url, history, stream):
        history = history or [{"role": "user", "content": f"use {USERS_KEY} now"}]
        with sdks.openai_client(url) as client:
            if stream:
                with client.chat.completions.stream(model="m", messages=history) as events:
                    completion = events.get_final_completion()
            else:
                completion = client.chat.completions.create(model="m", messages=history)
        said = completion.choices[0].message.model_dump(exclude_none=True)
        return [*history, said, {"role": "tool", "tool_call_id": "t1", "content": "ok"}]


class Gemini(Provider):
    """A signature on a call binds the call and each thought part before it."""

    def verify(self, request):
        thoughts = []
        for part in (p for c in request["contents"] if c["role"] == "model" for p in c["parts"]):
            if "functionCall" not in part:
                thoughts.append(part["text"])
                continue
            signature = part["thoughtSignature"].replace("-", "+").replace("_", "/")
            if signature != sign(thoughts, part["functionCall"]["args"]):
                return False
            thoughts = []
        return True

    def answer(self, peer, thought):
        thoughts, args = self.cut(thought), {"z": thought, "a": 1}
        parts = [{"text": text, "thought": True} for text in thoughts]
        call = {"functionCall": {"name": "run", "args": args}}
        call["thoughtSignature"] = sign(thoughts, args)
        if "stream" in peer.request.target:
            events = [*(apis.gemini_event([p]) for p in parts), apis.gemini_event([call], "STOP")]
            peer.stream(map(apis.data, events))
        else:
            peer.whole(apis.gemini_event([*parts, call], "STOP"))

    @staticmethod
    def turn(url, history, stream):
        history = history or [types.UserContent(f"use {USERS_KEY} now")]
        with sdks.gemini_client(url) as client:
            if stream:
                chunks = list(client.models.generate_content_stream(model="m", contents=history))
            else:
                chunks = [client.models.generate_content(model="m", contents=history)]
        result = types.Part.from_function_response(name="run", response={"ok": True})
        said = [chunk.candidates[0].content for chunk in chunks]
        return [*history, *said, types.UserContent([result])]


@pytest.mark.parametrize("provider_class", [Anthropic, OpenRouter, Gemini])
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("masking", [True, False], ids=["masking", "plain"])
def test_a_tool_loop_survives_redaction_and_a_restart(
    provider_class, stream, masking, upstream, start
):
    upstream.script = provider = provider_class()
    agent = f'[guard]\ntool_calls = "redact"\nmask_requests = {str(masking).lower()}'
    gateway, history = start(agent), None
    for turn in range(TURNS):
        if turn == 2:
            gateway.stop()
            gateway = start(agent)
        history = provider.turn(gateway.url, history, stream)

    assert len(provider.keys) == TURNS
    seen = json.dumps(history, default=lambda model: model.model_dump(mode="json"))
    assert not [key for key in provider.keys if key[:12] in seen]
    assert "[REDACTED:aws-access-key]" in seen
    assert any(USERS_KEY.encode() in request.body for request in upstream.requests) != masking


def test_the_provider_really_refuses_altered_thinking(upstream, start):
    upstream.script = Anthropic()
    history = Anthropic.turn(start().url, None, True)
    with pytest.raises(Exception, match="Invalid signature"):
        Anthropic.turn(upstream.url, history, True)


class Shout:
    def rewrite(self, reply):
        for text in reply.texts:
            text.value = text.value.replace("I saw", "I SAW, oh,")


def test_a_document_stages_edits_are_undone_too(upstream, start):
    upstream.script = Anthropic()
    gateway, history = start(f'[[guard.document_stages]]\npath = "{__name__}:Shout"'), None
    for _ in range(3):
        history = Anthropic.turn(gateway.url, history, True)
    assert "I SAW, oh, [REDACTED:github-token]" in repr(history)


def test_an_unedited_block_keeps_its_signature(upstream, start):
    blocks = apis.thinking_block(["Hm."], "c2ln"), apis.text_block([USERS_KEY])
    upstream.streams(apis.anthropic_blocks(*blocks))
    assert b'"signature": "c2ln"' in start().read("/v1/messages")[1]


@pytest.mark.parametrize("fault", ["damaged", "cut", "another agent's", "lost key", "other text"])
def test_a_seal_that_cannot_be_honoured_reveals_nothing(fault, upstream, start, tmp_path):
    thinking = {"type": "thinking", "thinking": f"It is {USERS_KEY}.", "signature": "c2ln"}
    upstream.answers(apis.anthropic_reply("", [thinking]))
    agents = {"a": "", "b": ""}
    gateway = start(agents=agents)
    [block] = gateway.post("/a/v1/messages").json()["content"]
    assert USERS_KEY.encode() not in base64.b64decode(block["signature"])

    if fault == "damaged":
        block["signature"] = block["signature"][:-9] + "!AAAAAAA="
    elif fault == "cut":
        block["signature"] = block["signature"][:33]
    elif fault == "other text":
        block["thinking"] = block["thinking"].replace("It is", "Spell")
    elif fault == "lost key":
        (tmp_path / "state" / "secret-key").unlink()
        gateway = start(agents=agents)
    request = {"messages": [{"role": "assistant", "content": [block]}]}
    response = gateway.post(f"/{'b' if 'agent' in fault else 'a'}/v1/messages", request)
    assert upstream.requests[1].json["messages"][0]["content"] == [block | {"signature": "c2ln"}]
    assert gateway.logged(response).request.broken_seals == 1


def test_a_client_may_drop_the_thoughts_before_a_signature(upstream, start):
    """Gemini CLI does."""
    key, gateway, path = example("github-token"), start(), "/v1/models/m:generateContent"
    said = {"text": f"Use {key}.", "thoughtSignature": "c2ln"}
    upstream.answers(apis.gemini_event([{"text": f"I saw {key}.", "thought": True}, said], "STOP"))
    _, redacted = gateway.post(path).json()["candidates"][0]["content"]["parts"]

    response = gateway.post(path, {"contents": [{"role": "model", "parts": [redacted]}]})

    assert upstream.requests[-1].json["contents"][0]["parts"] == [said]
    assert gateway.logged(response).request.broken_seals == 0


def test_replies_in_a_row_that_read_alike_each_get_their_own_text_back(upstream, start):
    """Claude Code keeps a reply that was cut, and asks again."""
    gateway, originals, history = start(), [], []
    for ending in (" and more.", "", ""):
        thought = f"I saw {example('github-token')}{ending}"
        originals.append([{"type": "thinking", "thinking": thought, "signature": "c2ln"}])
        upstream.answers(apis.anthropic_reply("", originals[-1]))
        content = gateway.post("/v1/messages").json()["content"]
        history.append({"role": "assistant", "content": content})

    gateway.post("/v1/messages", {"model": "m", "messages": history})

    assert [each["content"] for each in upstream.requests[-1].json["messages"]] == originals
