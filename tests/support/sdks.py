"""The four official SDKs behind one face: ask through a base URL, and get the message as a dict."""

from collections.abc import Callable
from dataclasses import dataclass

import anthropic
import ollama
import openai
from google import genai

from tests.support import apis
from tests.support.apis import APIS, Api

PROMPT = [{"role": "user", "content": "hi"}]


def openai_client(url, key="k", **more):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, **{"max_retries": 0} | more)


def anthropic_client(url, key="k"):
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)


def gemini_client(url, key="k"):
    return genai.Client(api_key=key, http_options={"base_url": url, "api_version": "v1beta"})


def ollama_client(url, key="k"):
    return ollama.Client(url, headers={"authorization": f"Bearer {key}"})


def _chat_deltas(url, model="m", key="k"):
    with openai_client(url, key) as client:
        for chunk in client.chat.completions.create(model=model, messages=PROMPT, stream=True):
            yield "".join(choice.delta.content or "" for choice in chunk.choices)


def _chat_text(url, model="m"):
    with openai_client(url) as client:
        return (
            client.chat.completions.create(model=model, messages=PROMPT).choices[0].message.content
        )


def _responses_deltas(url, model="m", key="k"):
    with (
        openai_client(url, key) as client,
        client.responses.stream(model=model, input="hi") as events,
    ):
        yield from (event.delta for event in events if event.type == "response.output_text.delta")


def _responses_text(url, model="m"):
    with openai_client(url) as client:
        return client.responses.create(model=model, input="hi").output_text


def _anthropic_deltas(url, model="m", key="k"):
    with (
        anthropic_client(url, key) as client,
        client.messages.stream(model=model, max_tokens=9, messages=PROMPT) as stream,
    ):
        yield from stream.text_stream


def _anthropic_text(url, model="m"):
    with anthropic_client(url) as client:
        return client.messages.create(model=model, max_tokens=9, messages=PROMPT).content[0].text


def _gemini_deltas(url, model="m", key="k"):
    with gemini_client(url, key) as client:
        for chunk in client.models.generate_content_stream(model=model, contents="hi"):
            yield chunk.text or ""


def _gemini_text(url, model="m"):
    with gemini_client(url) as client:
        return client.models.generate_content(model=model, contents="hi").text


def _ollama_deltas(url, model="m", key="k"):
    for line in ollama_client(url, key).chat(model, PROMPT, stream=True):
        yield line.message.content


def _ollama_text(url, model="m"):
    return ollama_client(url).chat(model, PROMPT).message.content


@dataclass(frozen=True)
class Sdk:
    api: Api
    deltas: Callable  # streams a reply
    text: Callable  # asks for a whole one
    reply: Callable  # builds a whole one, for the upstream


SDKS = {
    "chat": Sdk(APIS["chat"], _chat_deltas, _chat_text, apis.chat_reply),
    "responses": Sdk(APIS["responses"], _responses_deltas, _responses_text, apis.responses_reply),
    "anthropic": Sdk(APIS["anthropic"], _anthropic_deltas, _anthropic_text, apis.anthropic_reply),
    "gemini": Sdk(
        APIS["gemini"],
        _gemini_deltas,
        _gemini_text,
        lambda text: apis.gemini_event([{"text": text}], "STOP"),
    ),
    "ollama": Sdk(
        APIS["ollama"], _ollama_deltas, _ollama_text, lambda text: apis.ollama_line(text, done=True)
    ),
}


def _plain(value):
    """An SDK's object as JSON, less what only one way of asking adds."""
    added = ("parsed", "parsed_output", "parsed_arguments", "sdk_http_response", "index")
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", warnings=False)
    if isinstance(value, dict):
        return {k: _plain(v) for k, v in value.items() if v not in (None, []) and k not in added}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def message(api, url, *, stream):
    """The whole message that an API's SDK builds, by its own accumulator if it streams."""
    if api == "gemini":
        with gemini_client(url) as client:
            if stream:
                return _plain(list(client.models.generate_content_stream(model="m", contents="hi")))
            return _plain([client.models.generate_content(model="m", contents="hi")])
    if api == "ollama":
        reply = ollama_client(url).chat("m", PROMPT, stream=stream)
        return _plain(list(reply) if stream else [reply])
    with anthropic_client(url) if api == "anthropic" else openai_client(url) as client:
        resource, arguments, final = {
            "anthropic": lambda: (
                client.messages,
                {"max_tokens": 9, "messages": PROMPT},
                "message",
            ),
            "openai-chat": lambda: (client.chat.completions, {"messages": PROMPT}, "completion"),
            "openai-responses": lambda: (client.responses, {"input": "hi"}, "response"),
        }[api]()
        if not stream:
            return _plain(resource.create(model="m", **arguments))
        if api == "openai-chat":
            arguments["stream_options"] = {"include_usage": True}
        with resource.stream(model="m", **arguments) as events:
            return _plain(getattr(events, f"get_final_{final}")())
