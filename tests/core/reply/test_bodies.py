"""Nothing readable passes unscanned, whatever the route and whatever the body claims to be."""

import base64
import gzip
import json

import pytest

from ibexd.errors import Unreadable
from tests.support import apis
from tests.support.guarding import CHAT, Guarding, guarded, guarded_json, only
from tests.support.upstream import JSON, NDJSON, SSE

TICKET = only(t=r"SECRET\d{4}")
SECRET, MARK = "SECRET1234", "[REDACTED:t]"
SPLIT = ["a SEC", "RET1234"]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(40) + SECRET.encode()


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/v1/models"])
def test_unknown_fields_and_their_keys_are_whole_values(path, status):
    reply = {"novel": [{SECRET: [f"is {SECRET}."]}], "error": {"failed_generation": SECRET}}
    expected = json.loads(json.dumps(reply).replace(SECRET, MARK))
    assert guarded_json(reply, TICKET, path, status=status) == expected


def test_opaque_fields_are_opaque_by_position_only():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": SECRET},
        {"type": "redacted_thinking", "data": SECRET},
        {"type": "x_result", "content": {"source": {"type": "base64", "data": SECRET}}},
        {"type": "x_result", "content": {"source": {"type": "text", "data": SECRET}}},
        {"type": "x_result", "content": {"signature": SECRET, "id": SECRET}},
    ]
    reply = apis.anthropic_reply("", blocks) | {"id": SECRET}
    sent = guarded_json(reply, TICKET, "/v1/messages")
    assert (sent["id"], sent["content"][:3]) == (SECRET, blocks[:3])
    assert SECRET not in json.dumps(sent["content"][3:])


def test_a_field_of_another_type_than_expected_is_still_scanned():
    reply = {"id": {"a": SECRET}, "choices": SECRET, "usage": SECRET, "object": SECRET}
    assert SECRET not in json.dumps(guarded_json(reply, TICKET))


def test_embeddings_and_images_pass():
    vector = base64.b64encode(bytes(30)).decode() + SECRET
    reply = {"data": [{"embedding": vector}, {"embedding": [0.5, -1e-3]}, {"b64_json": vector}]}
    body = json.dumps(reply).encode()
    assert guarded([body], TICKET, "/v1/embeddings", JSON) == body


@pytest.mark.parametrize("claimed", [JSON, SSE, NDJSON, "text/plain", "image/png", ""])
@pytest.mark.parametrize(
    "body",
    [
        b"".join(apis.chat_stream(SPLIT)),
        json.dumps(apis.chat_reply("".join(SPLIT))).encode(),
        b"".join(line[6:] for line in apis.chat_stream(SPLIT)[:-1]),
    ],
    ids=["sse", "json", "lines"],
)
def test_a_body_is_read_as_what_it_is(body, claimed):
    assert apis.chat_text(apis.events_of(guarded([body], TICKET, CHAT, claimed))) == f"a {MARK}"


@pytest.mark.parametrize(
    ("claimed", "body"),
    [
        ("text/plain", f"[INFO] {SECRET}\n".encode()),
        ("text/html; charset=iso-8859-1", f"<p>é {SECRET}".encode("latin-1")),
        ("application/octet-stream", f'{{"not": json {SECRET}'.encode()),
        ("application/binary", f'{{"a":1}}\r\n{{"b":"{SECRET}"}}\r\n'.encode()),
        ("image/svg+xml", f"<svg><text>{SECRET}</text></svg>".encode()),
        (JSON, f'\ufeff\n\n "{SECRET}"'.encode()),
    ],
)
def test_text_and_json_lines_on_other_routes_are_scanned(claimed, body):
    sent = guarded([body], TICKET, "/v1/files/f/content", claimed, method="GET")
    assert sent == body.replace(SECRET.encode(), MARK.encode())


def test_a_large_text_is_one_lane():
    chunks = [b"words " * 50, b"SEC", b"RET1234"]
    assert guarded(chunks, TICKET, "/f", "text/plain", held_bytes=20).endswith(MARK.encode())


@pytest.mark.parametrize("claimed", ["image/png", "audio/mpeg", "application/octet-stream"])
def test_media_passes(claimed):
    assert guarded([PNG], TICKET, "/v1/audio/speech", claimed) == PNG


@pytest.mark.parametrize(
    "body",
    [b"%PDF-1.7\n\xe2\xe3", gzip.compress(SECRET.encode(), mtime=0), SECRET.encode("utf-16-le")],
)
def test_anything_else_is_refused_and_the_message_names_the_setting(body):
    with pytest.raises(Unreadable, match="unscanned_paths"):
        guarded([body], TICKET, "/v1/files/f/content", "application/octet-stream")


@pytest.mark.parametrize("claimed", [SSE, "text/plain"])
def test_a_stream_on_a_route_with_no_dialect_is_refused(claimed):
    with pytest.raises(Unreadable, match="unscanned_paths"):
        guarded(apis.chat_stream(SPLIT), TICKET, "/v1/novel", claimed)


def test_ollamas_progress_is_a_known_stream():
    chunks = apis.lines([{"status": "pulling"}, {"status": "success"}])
    assert Guarding(TICKET, "/api/pull", NDJSON).feed(chunks[0]) == chunks[0]
    assert guarded(chunks, TICKET, "/api/pull", NDJSON) == b"".join(chunks)


@pytest.mark.parametrize(
    "body", [b'{"a":', b"hello", b'{"a":"\xff"}', b'{"a":' * 600 + b"1" + b"}" * 600, b'{"a":1} x']
)
def test_bad_json_is_refused_before_any_of_it_is_sent(body):
    run = Guarding(TICKET, "/v1/models", JSON).run([body])
    assert isinstance(run.failure, Unreadable)


def test_json_nested_to_the_limit_is_read():
    body = b'{"a":' * 512 + f'"{SECRET}"'.encode() + b"}" * 512
    assert MARK.encode() in guarded([body], TICKET, "/v1/models", JSON)


def test_one_giant_string_is_never_held_whole():
    run = Guarding(TICKET, content_type=JSON)
    fed = len(run.feed(b'{"choices":[{"message":{"content":"'))
    for _ in range(100):
        run.feed(piece := b"line\\n " * 9000 + SECRET.encode())
        fed += len(piece)
        assert fed - len(run.sent) < 2 << 20
    text = apis.chat_text([json.loads(run.run([b'"},"index":0}]}']).sent)])
    assert text.count(MARK) == 100


def test_an_anchored_rule_sees_a_whole_value_from_its_start():
    reply = dict.fromkeys("wxyz", "ab") | {"v": "cab"}
    assert guarded_json(reply, only(t="^ab$"), "/x") == dict.fromkeys("wxyz", MARK) | {"v": "cab"}
