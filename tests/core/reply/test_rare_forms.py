"""The less usual events and fields of each API, and of the servers that imitate them."""

import json
import random
import string

import pytest

from ibexd import Policy
from ibexd.errors import Blocked
from tests.support import apis
from tests.support.apis import APIS, GEMINI_STREAM, chunk, data, events_of, gemini_event
from tests.support.credentials import example
from tests.support.guarding import Guarding, guarded, guarded_json

KEY, AWS, EMAIL = example("github-token"), example("aws-access-key"), "ann@corp.example"
CARD = 4539_5787_6362_1486
PIECES = [KEY[n : n + 5] for n in range(0, len(KEY), 5)]


def event(name, **fields):
    return data({"type": f"response.{name}"} | fields, named=True)


def partial_call(*arguments, name="run"):
    calls = [{"name": name, "willContinue": True}]
    calls += [{"partialArgs": [each], "willContinue": True} for each in arguments]
    return [data(gemini_event([{"functionCall": call}])) for call in [*calls, {}]]


STOP = data(gemini_event([{"text": ""}], "STOP"))


def test_a_number_in_partial_arguments_is_scanned():
    stream = [*partial_call({"jsonPath": "$.card", "numberValue": CARD}), STOP]
    assert isinstance(Guarding(None, GEMINI_STREAM).run(stream).failure, Blocked)


def test_partial_arguments_are_read_after_their_key():
    value = "".join(random.Random(2).choices(string.ascii_letters + string.digits, k=24))
    whole = gemini_event([{"functionCall": {"name": "run", "args": {"password": value}}}], "STOP")
    assert isinstance(Guarding(None, GEMINI_STREAM).run([data(whole)]).failure, Blocked)
    stream = [*partial_call({"jsonPath": "$.password", "stringValue": value}), STOP]
    assert isinstance(Guarding(None, GEMINI_STREAM).run(stream).failure, Blocked)


def test_a_partial_argument_ends_without_a_last_string():
    def call(text):
        more = {"jsonPath": "$.a", "stringValue": text, "willContinue": True}
        return partial_call(more, {"jsonPath": "$.a"})

    run = Guarding(None, GEMINI_STREAM).run([*call("first"), *call(AWS), STOP])
    assert AWS.encode() not in run.sent


def test_an_unspecified_finish_reason_finishes_nothing():
    stream = [data(gemini_event([{"text": p}], "FINISH_REASON_UNSPECIFIED")) for p in PIECES]
    assert Guarding(None, GEMINI_STREAM).run(stream).failure


def test_llama_cpps_own_stream_is_one_lane():
    lines = [{"content": piece, "tokens": [n], "stop": False} for n, piece in enumerate(PIECES)]
    run = Guarding(None, "/completions").run(map(data, [*lines, {"content": "", "stop": True}]))
    assert KEY[8:] not in "".join(each["content"] for each in events_of(run.sent))
    assert run.failure is None


def test_vllms_prompt_copies_go_with_an_echoed_prompt():
    logprobs = [{str(n): {"rank": 1, "decoded_token": piece}} for n, piece in enumerate(PIECES)]
    choice = {"index": 0, "text": KEY, "finish_reason": "stop"}
    choice |= {"prompt_token_ids": [1, 2, 3], "prompt_logprobs": [None, *logprobs]}
    [sent] = guarded_json({"choices": [choice]}, path="/v1/completions")["choices"]
    assert not sent["prompt_logprobs"]
    assert not sent["prompt_token_ids"]


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/audio/transcriptions", {"text": KEY, "logprobs": [{"token": p} for p in PIECES]}),
        (
            "/completion",
            {"content": KEY, "completion_probabilities": [{"token": p} for p in PIECES]},
        ),
    ],
)
def test_token_copies_on_other_routes_go_with_their_text(path, reply):
    assert PIECES[3] not in json.dumps(guarded_json(reply, path=path))


def test_stored_anthropic_messages_are_not_joined():
    stored = {"data": [apis.anthropic_reply("Here it is"), apis.anthropic_reply(AWS)]}
    assert AWS not in json.dumps(guarded_json(stored, path="/v1/stored", method="GET"))


def test_a_stored_responses_message_without_a_status_loses_its_logprobs():
    part = {"type": "output_text", "text": KEY, "logprobs": [{"token": p} for p in PIECES]}
    items = {"data": [{"type": "message", "role": "assistant", "content": [part]}]}
    sent = guarded_json(items, path="/v1/conversations/c/items", method="GET")
    assert PIECES[2] not in json.dumps(sent)


def test_the_end_of_an_audio_transcript_ends_its_lane():
    run = Guarding(None, "/v1/responses")
    stream = [
        event("audio.transcript.delta", delta="Hello there"),
        event("audio.transcript.done"),
        event("audio.delta", delta="AAAA"),
    ]
    assert run.feed(*stream) == b"".join(stream)


def test_an_audio_transcript_outlives_the_first_item():
    first, rest = (event("audio.transcript.delta", delta=part) for part in (KEY[:6], KEY[6:]))
    done = event("output_item.done", output_index=0, item={"type": "reasoning", "summary": []})
    sent = guarded([first, done, rest, event("completed", response={})], None, "/v1/responses")
    assert KEY[6:].encode() not in sent


def test_a_streamed_patch_is_a_tool_call():
    name, diff = "apply_patch_call_operation_diff", f"+author = {EMAIL}\n"
    stream = [
        event(f"{name}.delta", output_index=0, delta=diff),
        event(f"{name}.done", output_index=0, diff=diff),
        event("completed", response={}),
    ]
    assert guarded(stream, None, "/v1/responses") == b"".join(stream)


def test_a_quarantined_word_in_an_errors_code_is_redacted():
    error = {"error": {"message": "x", "code": "nightjar", "param": "nightjar"}}
    sent = guarded_json(error, Policy(quarantine=["Nightjar"]), status=400)
    assert "nightjar" not in json.dumps(sent)


def test_token_ids_that_come_before_their_text_share_its_fate():
    def ahead(number, text):
        return [chunk({"content": ""}, token_ids=[number]), chunk({"content": text})]

    sent = guarded([*ahead(1, "Use "), *ahead(2, KEY), *ahead(3, ""), chunk({}, finish="stop")])
    ids = [each["choices"][0].get("token_ids") for each in events_of(sent)]
    assert ids[::2][:2] == [[1], []]
    assert len(ids) == 7


@pytest.mark.parametrize("spoken", ["chat", "responses", "anthropic", "gemini", "ollama"])
@pytest.mark.parametrize("asked", ["chat", "responses", "anthropic", "gemini", "ollama"])
def test_a_stream_in_another_apis_format_fails_closed(asked, spoken):
    run = Guarding(None, APIS[asked].path, APIS[spoken].content_type)
    run.run(APIS[spoken].stream(PIECES))
    assert (run.failure is None) == (asked == spoken)
    assert PIECES[3].encode() not in run.sent


def test_empty_logprobs_wait_for_no_text():
    opening = apis.chunk({"role": "assistant"}, index=1, logprobs={"content": [], "refusal": None})
    events = [opening, apis.chunk({"content": "Hello. "})]
    assert Guarding().feed(*events) == b"".join(events)


def test_a_finish_reason_spelled_null_ends_no_lane():
    events = [apis.chunk({"content": KEY[:6]}, finish="null"), *apis.chat_stream([KEY[6:]])]
    assert KEY[:6].encode() not in guarded(events)
