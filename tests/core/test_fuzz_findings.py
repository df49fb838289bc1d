"""What the fuzzers in `bench/fuzz` and the storm have found, each cut down to its cause."""

import gc
import json
import sys

import pytest

from ibexd import Policy
from ibexd.core.wire.document import DocumentFramer
from ibexd.core.wire.frame import Frame, Patch
from ibexd.core.wire.jsontext import InvalidJson, locate
from tests.support.apis import anthropic_reply, chat_reply, gemini_event, responses_reply
from tests.support.guarding import guarded, guarded_json, only
from tests.support.upstream import JSON


def fragments(*chunks):
    framer = DocumentFramer(1 << 20, 64, fragment_runes=2)
    return [*(frame for chunk in chunks for frame in framer.feed(chunk)), *framer.flush()]


@pytest.mark.parametrize("chunks", [(b"10e", b"5"), (b"10E-", b"5"), (b"10.", b"5"), (b"10", b"5")])
def test_a_bare_number_is_one_document_wherever_it_is_cut(chunks):
    assert [frame.raw for frame in fragments(*chunks)] == [b"".join(chunks)]


@pytest.mark.parametrize(
    "chunks",
    [
        (b"{,", b'"a":1}'),
        (b"[ ,", b"1]"),
        (b'{"a":1,', b" }"),
        (b'{"a":1,', b' ,"b"', b":2}"),
        (b'[{"a":1,', b"},", b"2]"),
    ],
)
def test_a_stray_comma_is_refused_at_a_seam_too(chunks):
    with pytest.raises(InvalidJson):
        fragments(*chunks)


HELD_BYTES = 1024  # so that the first read is one fragment, and the seam falls where it ends
LONG = "word " * (HELD_BYTES // 4) + "TK-12345678 end"
GEMINI = "/v1beta/models/m:generateContent"


def partial_argument(**members):
    return gemini_event([{"functionCall": {"partialArgs": [members]}}], "STOP")


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/messages", anthropic_reply("", [{"text": LONG, "type": "text"}])),
        ("/v1/messages", anthropic_reply("", [{"type": "new", "text": LONG}])),
        (GEMINI, gemini_event([{"text": LONG, "thought": True}], "STOP")),
        (GEMINI, partial_argument(stringValue=LONG)),
        (GEMINI, partial_argument(jsonPath="$.a", stringValue=LONG, willContinue=True)),
        (
            "/v1/responses",
            responses_reply("", [{"summary": [{"text": LONG, "type": "summary_text"}]}]),
        ),
    ],
    ids=["type last", "unknown block", "thought last", "argument", "path first", "summary"],
)
def test_a_text_that_a_seam_cuts_stays_one_lane(path, reply):
    policy = Policy(packs=[], rules={"ticket": "TK-[0-9]{8}"}, tool_calls="redact")
    body = json.dumps(reply).encode()
    seam = body.index(b"345678")
    sent = guarded([body[:seam], body[seam:]], policy, path, JSON, held_bytes=HELD_BYTES)
    assert sent[-400:] == body.replace(b"TK-12345678", b"[REDACTED:ticket]")[-400:]


@pytest.mark.parametrize(
    "entry",
    [
        {"token": {"a": "TK-12345678"}, "bytes": [97]},
        {"token": "TK-12345678", "bytes": [195]},
        {"token": "a", "tokens": ["TK-12345678"]},
    ],
)
def test_a_token_that_is_not_spelled_out_is_scanned_on_its_own(entry):
    reply = chat_reply("a")
    reply["choices"][0]["logprobs"] = {"content": [entry]}
    assert guarded_json(reply, only(ticket="TK-[0-9]{8}"))["choices"][0]["logprobs"] is None


@pytest.mark.parametrize("text", ['{"b":2,"a":1,"a":1}', '{"a":1,"b":2,"a":1 , "a":1 }'])
def test_removing_a_repeated_member_leaves_no_comma(text):
    patch = Patch(Frame(text.encode(), text))
    patch.remove(("a",))
    assert json.loads(patch.render()) == {"b": 2}


def test_locating_does_not_keep_the_text_alive():
    text = json.dumps({"a": "b"})
    gc.disable()
    try:
        references = sys.getrefcount(text)
        locate(text, 0, [("a",)])
        assert sys.getrefcount(text) == references
    finally:
        gc.enable()
