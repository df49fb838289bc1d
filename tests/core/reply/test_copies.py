"""Every copy of a match goes with it, and offsets still point at the same words."""

import json

import pytest

from ibexd.errors import Overflow
from tests.support import apis
from tests.support.apis import DONE, chunk, data, events_of
from tests.support.guarding import Guarding, guarded, guarded_json, only
from tests.support.upstream import JSON, NDJSON

TICKET = only(t=r"SECRET\d{4}")
MARK = "[REDACTED:t]"
TEXT = "né SECRET1234 then the cited words."


def logprobs(*tokens, alternative="other"):
    top = [{"token": alternative, "logprob": -2.0}]
    entries = [{"token": t, "bytes": list(t.encode()), "top_logprobs": top} for t in tokens]
    return {"content": entries}


def spelled(text, **more):
    return chunk({"content": text}, logprobs=logprobs(text, **more), token_ids=[7])


def test_token_copies_go_from_the_touched_events_only():
    sent = guarded([spelled("a "), spelled("SEC"), spelled("RET1234"), spelled(" b"), DONE], TICKET)
    choices = [event["choices"][0] for event in events_of(sent)]
    assert [bool(choice["logprobs"]) for choice in choices] == [True, False, False, True]
    assert [choice["token_ids"] for choice in choices] == [[7], [], [], [7]]


def test_a_match_among_the_alternatives_drops_the_copy():
    [event] = events_of(guarded([spelled("a", alternative="SECRET1234"), DONE], TICKET))
    assert event["choices"][0]["logprobs"] is None
    assert event["choices"][0]["delta"] == {"content": "a"}


def test_tokens_that_run_ahead_of_their_text_are_a_lane_of_their_own():
    ahead = [chunk({}, logprobs=logprobs(token)) for token in ("SEC", "RET1234")]
    assert b"SEC" not in guarded([*ahead, DONE], TICKET)


def test_legacy_logprobs_hold_tokens_as_keys():
    copy = {"tokens": ["a"], "top_logprobs": [{"SECRET1234": -1.0}]}
    reply = {"choices": [{"index": 0, "text": "a", "logprobs": copy}]}
    assert guarded_json(reply, TICKET, "/v1/completions")["choices"][0]["logprobs"] is None


def test_a_cumulative_message_never_shows_the_start_of_a_match():
    deltas = ["a SEC", "RET12", "34 b"]
    chunks = [
        chunk({"content": delta}, message={"content": "".join(deltas[: n + 1])})
        for n, delta in enumerate(deltas)
    ]
    run = Guarding(TICKET).run([*chunks, DONE])
    messages = [event["choices"][0]["message"]["content"] for event in events_of(run.sent)]
    assert messages == [f"a {MARK}", f"a {MARK}", f"a {MARK} b"]
    assert run.inspection.findings.total() == 1


def test_responses_repeats_its_text_five_times_and_the_match_counts_once():
    run = Guarding(TICKET, "/v1/responses").run(apis.responses_stream(["a SEC", "RET1234"]))
    assert run.sent.count(MARK.encode()) == 5
    assert run.inspection.findings.total() == 1
    assert run.logged == {"output_text": f"a {MARK}"}


@pytest.mark.parametrize(("text", "context"), [("fine", [1, 2]), ("SECRET1234", [])])
def test_ollamas_context_goes_if_anything_was_edited(text, context):
    values = [{"response": text, "done": False}, {"response": ".", "done": True, "context": [1, 2]}]
    sent = guarded(apis.lines(values), TICKET, "/api/generate", NDJSON)
    assert events_of(sent)[-1]["context"] == context


def citation(words):
    start = TEXT.index(words)
    return {"start_index": start, "end_index": start + len(words), "url": "u"}


def cited(text, annotation):
    return text[annotation["start_index"] : annotation["end_index"]]


@pytest.mark.parametrize(
    ("words", "expected"),
    [("cited words", "cited words"), ("né", "né"), ("RET1234 then", f"{MARK} then")],
)
def test_citation_offsets_follow_the_edit(words, expected):
    edited = TEXT.replace("SECRET1234", MARK)
    annotation = {"type": "url_citation", **citation(words)}
    chunks = apis.responses_stream([TEXT[:6], TEXT[6:]], [annotation])
    events = events_of(guarded(chunks, TICKET, "/v1/responses"))
    [added] = [event["annotation"] for event in events if "annotation" in event]
    [final] = events[-1]["response"]["output"][0]["content"][0]["annotations"]
    assert cited(edited, added) == cited(edited, final) == expected

    reply = apis.chat_reply(TEXT, annotations=[{"url_citation": citation(words)}])
    body = json.dumps(reply, sort_keys=True).encode()  # the offsets come before their text
    message = json.loads(guarded([body], TICKET, content_type=JSON))["choices"][0]["message"]
    assert cited(message["content"], message["annotations"][0]["url_citation"]) == expected


def grounding(words, text=TEXT, **more):
    start = text.encode().index(words.encode())
    segment = {"startIndex": start, "endIndex": start + len(words.encode()), "text": words, **more}
    return {"groundingSupports": [{"segment": segment}]}


@pytest.mark.parametrize("words", ["cited words", "né SECRET1234 then", "T1234 then", "né SEC"])
def test_a_grounding_segment_is_the_edited_text_at_its_byte_offsets(words):
    last = apis.gemini_event([{"text": TEXT[9:]}], "STOP", groundingMetadata=grounding(words))
    chunks = [data(apis.gemini_event([{"text": TEXT[:9]}])), data(last)]
    events = events_of(guarded(chunks, TICKET, apis.GEMINI_STREAM))
    segment = events[-1]["candidates"][0]["groundingMetadata"]["groundingSupports"][0]["segment"]
    text = apis.gemini_text(events).encode()
    assert text[segment["startIndex"] : segment["endIndex"]].decode() == segment["text"]
    assert "SEC" not in segment["text"]
    assert "1234" not in segment["text"]


def test_a_segment_may_count_from_the_start_of_its_part():
    metadata = grounding("cited words", partIndex=1)
    parts = [{"text": "SECRET0000 "}, {"text": TEXT}]
    reply = apis.gemini_event(parts, "STOP", groundingMetadata=metadata)
    [candidate] = guarded_json(reply, TICKET, "/v1/models/m:generateContent")["candidates"]
    segment = candidate["groundingMetadata"]["groundingSupports"][0]["segment"]
    text = candidate["content"]["parts"][1]["text"].encode()
    assert text[segment["startIndex"] : segment["endIndex"]] == b"cited words"


def large(choice):
    body = json.dumps({"choices": [choice]}).encode()
    chunks = [body[start : start + 50] for start in range(0, len(body), 50)]
    return Guarding(TICKET, content_type=JSON, held_bytes=200).run(chunks)


TOKENS = [*"word " * 40, "SEC", "RET", "1234", *" word" * 40]


@pytest.mark.parametrize("order", [("message", "logprobs"), ("logprobs", "message")])
def test_past_what_is_held_token_copies_are_scanned_as_a_lane(order):
    fields = {"message": {"content": "".join(TOKENS)}, "logprobs": logprobs(*TOKENS)}
    run = large({name: fields[name] for name in order})
    [choice] = json.loads(run.sent)["choices"]
    assert MARK in choice["message"]["content"]
    for entry in choice["logprobs"]["content"]:
        assert entry["token"] not in ("SEC", "RET", "1234")
        assert bytes(entry["bytes"]) not in (b"SEC", b"RET", b"1234")


@pytest.mark.parametrize(
    "choice",
    [
        {"token_ids": list(range(200)), "message": {"content": "".join(TOKENS)}},
        {
            "message": {
                "annotations": [{"url_citation": citation("né")}],
                "content": "x " * 999 + TEXT,
            }
        },
    ],
)
def test_an_edit_to_what_was_sent_already_fails_closed(choice):
    run = large(choice)
    assert isinstance(run.failure, Overflow)
    assert b"SECRET" not in run.sent
