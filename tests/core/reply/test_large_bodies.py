"""Bodies that are too large to hold, and so are read in fragments."""

import json

import pytest

from ibexd.core.dialects import gemini
from ibexd.core.reply.ledger import Ledger
from ibexd.core.reply.seal import Sealer
from tests.support import apis
from tests.support.apis import GEMINI_STREAM, data, gemini_event
from tests.support.guarding import CHAT, Guarding, guarded, only
from tests.support.upstream import JSON

EMAIL = "ann@corp.example"
GEMINI = "/v1beta/models/m:generateContent"


def reads(body, size=65536):
    return [body[n : n + size] for n in range(0, len(body), size)]


def thought(text):
    return gemini_event([{"text": text, "thought": True}], "STOP")


def summary(text):
    part = {"type": "summary_text", "text": text}
    return apis.responses_reply("", [{"type": "reasoning", "id": "r", "summary": [part]}])


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (CHAT, apis.chat_reply),
        ("/v1/messages", apis.anthropic_reply),
        ("/v1/responses", apis.responses_reply),
        ("/v1/responses", summary),
        (GEMINI, thought),
        ("/v1/files/f/content", lambda text: {"result": {"message": apis.anthropic_reply(text)}}),
        ("/v1/files/f/content", lambda text: {"body": apis.responses_reply(text)}),
    ],
)
def test_a_large_text_is_one_lane_though_its_type_comes_after_it(path, reply):
    word = "SECRET" + "7" * 990
    body = json.dumps(reply(f"{word} " * 1500), sort_keys=True).encode()
    sent = guarded(reads(body), only(ticket="SECRET7{990}"), path, JSON)
    assert sent.count(b"777") == 0


def test_a_list_of_many_stored_gemini_replies_passes():
    one = {"candidates": [{"content": {"parts": [{"text": "yes"}]}, "finishReason": "STOP"}]}
    body = json.dumps({"inlinedResponses": [{"response": one}] * 5000}).encode()
    assert guarded([body], None, "/v1beta/batches/b", JSON, method="GET") == body


def test_a_large_clean_signed_call_passes():
    call = {"name": "write", "args": {"text": "word " * 1_000_000}}
    body = data(gemini_event([{"functionCall": call, "thoughtSignature": "c2ln"}], "STOP"))
    ledger = Ledger(Sealer(bytes(32)), gemini.GEMINI)
    assert guarded([body], None, GEMINI_STREAM, ledger=ledger) == body


def test_edits_to_one_giant_value_are_forgotten():
    body = json.dumps({"text": f"{EMAIL} and so on, " * 60_000}).encode()
    run = Guarding(None, "/v1/files/f/content", JSON)
    run.feed(*reads(body))
    [track] = run.guard._tracks._open
    assert len(track.lane.edits) < 20_000


def test_a_string_of_a_token_copy_that_a_seam_cuts_is_blanked():
    reply = apis.chat_reply("a") | {"__verbose": {"prompt": "word " * 300_000 + "TK-12345678 end"}}
    body = json.dumps(reply).encode()
    seam = body.index(b"345678")
    sent = guarded([body[:seam], body[seam:]], only(ticket="TK-[0-9]{8}"), CHAT, JSON)
    assert list(json.loads(sent)["__verbose"].values()) == [""]
