"""The official SDKs, over real sockets."""

import asyncio
import json
import re
import threading

import openai
import pytest

from tests.support import apis, sdks
from tests.support.credentials import example
from tests.support.recordings import each_recording
from tests.support.sdks import PROMPT, SDKS

KEY = example("openai-key")
DELTAS = ["Use ", KEY[:5], KEY[5:30], KEY[30:], " there."]
REDACTED = "Use [REDACTED:openai-key] there."
each_sdk = pytest.mark.parametrize("sdk", SDKS.values(), ids=SDKS)


def up_to(chunks, text):
    return chunks[: next(n for n, chunk in enumerate(chunks) if text.encode() in chunk) + 1]


@each_sdk
def test_a_stream_is_live_and_redacted(sdk, upstream, start):
    chunks, seen = sdk.api.stream(DELTAS), threading.Event()
    first = up_to(chunks, "Use ")

    def script(peer):
        peer.head(sdk.api.content_type)
        peer.send(*first)
        was_live = seen.wait(10)
        peer.send(*chunks[len(first) :])
        peer.end()
        return was_live

    upstream.script, text = script, ""
    for delta in sdk.deltas(start().url):
        text += delta
        if text:
            seen.set()
    assert text == REDACTED
    assert upstream.results.get()


@each_sdk
def test_a_whole_reply_is_redacted(sdk, upstream, start):
    upstream.answers(sdk.reply("".join(DELTAS)))
    assert sdk.text(start().url) == REDACTED


@each_sdk
@pytest.mark.parametrize("ending", ["dies", "stops"])
def test_the_sdk_raises_when_the_upstream_breaks_inside_a_key(sdk, ending, upstream, start):
    def script(peer):
        peer.head(sdk.api.content_type)
        peer.send(*up_to(sdk.api.stream(DELTAS), KEY[5:30]))
        peer.die() if ending == "dies" else peer.end()

    upstream.script, seen = script, []
    with pytest.raises(Exception, match=r"(?i)connection"):
        seen.extend(sdk.deltas(start().url))
    assert "".join(seen) == "Use "


@each_sdk
def test_the_sdk_raises_on_a_block_streamed_or_not(sdk, upstream, start):
    gateway, seen = start('[guard]\naction = "block"'), []
    upstream.streams(sdk.api.stream(DELTAS), sdk.api.content_type)
    with pytest.raises(Exception, match=r"(?i)connection"):
        seen.extend(sdk.deltas(gateway.url))
    assert "".join(seen) == "Use "

    upstream.answers(sdk.reply(KEY))
    with pytest.raises(Exception, match="blocked by the rule 'openai-key'"):
        sdk.text(gateway.url)


def test_a_block_is_not_paid_for_three_times(upstream, start):
    upstream.answers(apis.chat_reply(KEY))
    with (
        sdks.openai_client(start('[guard]\naction = "block"').url, max_retries=2) as client,
        pytest.raises(openai.UnprocessableEntityError) as caught,
    ):
        client.chat.completions.create(model="m", messages=PROMPT)
    assert caught.value.response.headers["x-should-retry"] == "false"
    assert len(upstream.requests) == 1


def test_a_key_cut_short_by_a_token_limit_is_redacted(upstream, start):
    upstream.streams(apis.chat_stream(DELTAS[:3], finish="length"))
    assert re.fullmatch(r"Use \[REDACTED:[a-z-]+\]", "".join(SDKS["chat"].deltas(start().url)))


def test_the_async_sdk(upstream, start):
    url = start().url

    async def ask(seen):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
            stream = await client.chat.completions.create(model="m", messages=PROMPT, stream=True)
            async for chunk in stream:
                seen.append(chunk.choices[0].delta.content or "")
        return "".join(seen)

    upstream.streams(apis.chat_stream(DELTAS))
    assert asyncio.run(ask([])) == REDACTED
    upstream.streams(apis.chat_stream(DELTAS)[:4])
    with pytest.raises(openai.APIConnectionError):
        asyncio.run(ask(seen := []))
    assert "".join(seen) == "Use "


def test_azures_deployment_paths(upstream, start):
    upstream.streams(apis.chat_stream(DELTAS))
    url = start('[models]\nhouse = "gpt-x"').url
    with openai.AzureOpenAI(azure_endpoint=url, api_key="k", api_version="1") as client:
        chunks = list(client.chat.completions.create(model="house", messages=PROMPT, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == REDACTED
    assert {chunk.model for chunk in chunks} == {"house"}
    assert upstream.requests[0].target == "/openai/deployments/gpt-x/chat/completions?api-version=1"


def test_a_batchs_results_come_back_through_the_guard(upstream, start):
    def script(peer):
        if peer.request.target.endswith("/results"):
            result = {"type": "succeeded", "message": apis.anthropic_reply(KEY)}
            peer.whole(apis.lines([{"custom_id": "1", "result": result}])[0], "application/binary")
        else:
            peer.whole({"id": "b", "results_url": f"{upstream.url}{peer.request.target}/results"})

    upstream.script = script
    with sdks.anthropic_client(start(agents={"bot": ""}).url + "/bot") as client:
        [line] = client.messages.batches.results("b")
    assert line.result.message.content[0].text == "[REDACTED:openai-key]"


# These make the SDK's accumulator raise with no proxy at all, or are not that SDK call's format.
UNBUILDABLE = "error|web-annotations|vllm-text|legacy|copilot|incomplete|json-array|generate|safety"


@each_recording(lambda recording: not re.search(UNBUILDABLE, recording.name))
def test_the_sdk_builds_the_same_message_but_for_the_placeholder(recording, upstream, start):
    upstream.answers(recording.body, recording.content_type)
    stream = not recording.name.endswith(".json")
    direct = sdks.message(recording.api, upstream.url, stream=stream)
    assert sdks.message(recording.api, start().url, stream=stream) == direct

    if recording.api in ("gemini", "ollama") and stream:
        return  # their SDKs do not join deltas
    phrases = re.findall(r"(?<= )[a-z]{3,} [a-z]{3,}(?= )", json.dumps(direct))
    if phrases:
        # A placeholder as long as the phrase leaves the citation offsets as they are.
        phrase = max(phrases, key=len)
        name = "r" * max(1, len(phrase) - len("[REDACTED:]"))
        rule = f'[[guard.rules]]\nname = "{name}"\npattern = "{phrase}"'
        rule = f'[guard]\ntool_calls = "redact"\n{rule}'
        guarded = sdks.message(recording.api, start(rule).url, stream=stream)
        expected = json.loads(json.dumps(direct).replace(phrase, f"[REDACTED:{name}]"))
        assert without_dependents(guarded) == without_dependents(expected)


DEPENDENTS = ("logprobs", "signature")


def without_dependents(value):
    if isinstance(value, dict):
        return {
            key: without_dependents(item) for key, item in value.items() if key not in DEPENDENTS
        }
    return list(map(without_dependents, value)) if isinstance(value, list) else value
