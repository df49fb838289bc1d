"""Forced non-streaming, its replay, and document stages."""

import json
import re
import threading

import pytest

from ibexd import Blocked
from tests.support import apis, sdks
from tests.support.credentials import example
from tests.support.gateway import raw_post, read_until
from tests.support.recordings import each_recording
from tests.support.sdks import SDKS

FORCED = "force_nonstream = true\n"
IMPATIENT = "[server]\nreplay_keep_alive_seconds = 0.03"
TEXT, REDACTED = "Ask ann@example.com\u2028now.", "Ask [REDACTED:email]\u2028now."
each_sdk = pytest.mark.parametrize("sdk", SDKS.values(), ids=SDKS)


def asks_for_a_stream(request):
    in_body = request.json.get("stream", request.target == "/api/chat")
    return in_body or "stream" in request.target or "alt=sse" in request.target


@each_sdk
@pytest.mark.parametrize("wait", [0, 0.15])
def test_a_client_that_asked_for_a_stream_gets_one(sdk, wait, upstream, start):
    upstream.script = lambda peer: (peer.wait_until_closed(wait), peer.whole(sdk.reply(TEXT)))
    assert "".join(sdk.deltas(start(FORCED, server=IMPATIENT).url)) == REDACTED
    assert not asks_for_a_stream(upstream.requests[0])


@pytest.mark.parametrize(
    ("agent", "server", "header", "is_forced"),
    [
        ("", "", "", False),
        ("", "", "true", True),
        ("", "[server]\nforce_nonstream = true", "", True),
        (FORCED, "", "false", True),
        ('force_nonstream = ["m"]', "", "", True),
        ('force_nonstream = ["other"]', "", "", False),
    ],
)
def test_each_switch_can_only_turn_it_on(agent, server, header, is_forced, upstream, start):
    upstream.answers(apis.chat_reply("Hi"))
    body = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    start(agent, server=server).post(body=body, headers={"x-ibex-force-nonstream": header})
    assert upstream.requests[0].json == ({"model": "m", "stream": False} if is_forced else body)


def test_ollama_streams_unless_told_not_to_and_gemini_may_want_an_array(upstream, start):
    gateway = start(FORCED)
    upstream.answers(apis.ollama_line("Hi", done=True))
    assert gateway.post("/api/chat").text.endswith("}\n")
    assert upstream.requests[0].json == {"model": "m", "stream": False}
    upstream.answers(reply := apis.gemini_event([{"text": "Hi"}], "STOP"))
    assert gateway.post(apis.GEMINI_STREAM, {}).json() == [reply]


CALL = {"id": "t", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
RICH = {
    "openai-chat": apis.chat_reply("Hi", reasoning="Hm", tool_calls=[CALL, CALL | {"id": "u"}]),
    "openai-responses": apis.responses_reply(
        "",
        [
            {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm"}]},
            *apis.responses_reply("Hi")["output"],
            {"type": "function_call", "id": "f", "call_id": "c", "name": "f", "arguments": "{}"},
        ],
    ),
    "anthropic": apis.anthropic_reply(
        "",
        [
            {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
            {"type": "text", "text": "Hi"},
            {"type": "tool_use", "id": "t", "name": "f", "input": {"a": [1.5, "é"]}},
        ],
    ),
    "gemini": apis.gemini_event([{"functionCall": {"name": "f", "args": {"a": 1}}}], "STOP"),
    "ollama": apis.ollama_line("Hi", done=True, thinking="Hm"),
}


@pytest.mark.parametrize("api", RICH)
def test_a_replay_builds_the_message_of_the_whole_call(api, upstream, start):
    upstream.answers(RICH[api])
    whole = sdks.message(api, upstream.url, stream=False)
    assert sdks.message(api, start(FORCED).url, stream=True) == whole


@each_recording(
    lambda r: r.name.endswith(".json") and not re.search("error|stream|generate", r.name)
)
def test_a_replay_of_each_recording_builds_its_message(recording, upstream, start):
    upstream.answers(recording.body)
    whole = sdks.message(recording.api, upstream.url, stream=False)
    assert sdks.message(recording.api, start(FORCED).url, stream=True) == whole


def test_an_upstream_that_streams_anyway_is_checked_whole(upstream, start):
    key = example("github-token")
    gateway = start(FORCED + '[guard]\naction = "block"', server="[server]\nmax_event_bytes = 9999")
    upstream.streams(chunks := apis.chat_stream(["All ", "well."]))
    assert gateway.read()[1] == b"".join(chunks)
    upstream.streams(apis.chat_stream(["Fine so far. ", key]))
    response, _, _ = gateway.read()
    assert response.status_code == 422
    assert gateway.logged(response).texts == []
    upstream.streams(apis.chat_stream(["word "] * 999))
    assert b"too large to check whole" in gateway.read()[1]


@each_sdk
@pytest.mark.parametrize("wait", [0, 0.15])
def test_the_upstreams_error_reaches_the_sdk_early_or_late(sdk, wait, upstream, start):
    error = {"code": 503, "message": "no capacity", "status": "UNAVAILABLE", "type": "api_error"}
    body = {"error": "no capacity" if sdk is SDKS["ollama"] else error}
    upstream.script = lambda peer: (peer.wait_until_closed(wait), peer.whole(body, status=503))
    with pytest.raises(Exception, match="no capacity"):
        list(sdk.deltas(start(FORCED, server=IMPATIENT).url))


def test_a_block_after_the_keep_alives_is_a_cut(upstream, start):
    waited = threading.Event()
    upstream.script = lambda peer: (waited.wait(10), peer.whole(apis.chat_reply(TEXT)))
    gateway = start(FORCED + '[guard]\naction = "block"', server=IMPATIENT)
    with gateway.connect(raw_post()) as sock:
        received = read_until(sock, b": keep-alive")
        waited.set()
        received += read_until(sock)
    assert b"data:" not in received
    assert not received.endswith(b"0\r\n\r\n")


class Replace:
    def __init__(self, old, new):
        self.old, self.new = old, new

    def rewrite(self, reply):
        for text in reply.texts:
            text.value = text.value.replace(self.old, self.new)
        if self.new == "fail":
            raise RuntimeError(reply.texts[0].value)
        if self.new == "block":
            raise Blocked("house-rule")


def stage(old, new, more=""):
    options = f"options = {{ old = '{old}', new = '{new}' }}"
    return f'[[guard.document_stages]]\npath = "{__name__}:Replace"\n{options}\n{more}\n'


@each_sdk
def test_document_stages_run_in_order_after_the_guard(sdk, upstream, start):
    upstream.answers(sdk.reply(TEXT))
    gateway = start(stage("Ask", "Tell") + stage("Tell", "Do tell") + stage("ann", "leak"))
    assert "".join(sdk.deltas(gateway.url)) == REDACTED.replace("Ask", "Do tell")
    assert not asks_for_a_stream(upstream.requests[0])


def test_a_stage_changes_only_its_text(upstream, start):
    body = rb'{"x" : 1.0E1, "choices":[{"message":{"content":"a \u00e9 cat.", "novel":"cat"}}]}'
    upstream.answers(body)
    assert start(stage("dog", "x")).post().content == body
    gateway = start(stage("cat", "dog"))
    response = gateway.post()
    assert response.content == body.replace(b"cat.", b"dog.")
    assert [text.text for text in gateway.logged(response).texts] == ["a é dog."]


def test_a_stage_edits_every_copy_in_a_stream_that_came_anyway(upstream, start):
    upstream.streams(apis.responses_stream(["a c", "at"]))
    received = start(stage("cat", "cat flap")).read("/v1/responses")[1]
    events = apis.events_of(received)
    assert apis.responses_text(events) == "a cat flap"
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == "a cat flap"


def test_a_failing_stage(upstream, start):
    upstream.answers(apis.chat_reply("private cat"))
    response = start(stage("cat", "fail")).post()
    assert response.status_code == 502
    assert "private" not in response.text
    assert start(stage("cat", "block", "critical = false")).post().status_code == 422

    gateway = start(stage("cat", "fail", "critical = false") + stage("private", "a"))
    response = gateway.post()
    assert response.json() == apis.chat_reply("a cat")
    assert gateway.logged(response).request.skipped_stages == ("Replace",)


def test_a_stage_that_breaks_a_tool_calls_json_has_failed(upstream, start):
    upstream.answers(apis.chat_reply(None, tool_calls=[CALL]))
    assert start(stage("1", "one")).post().status_code == 502
    message = start(stage("1", "2")).post().json()["choices"][0]["message"]
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"a": 2}
