"""Requests and replies of the less usual kinds."""

import io

import pytest

from tests.support import apis, sdks
from tests.support.apis import data, events_of
from tests.support.credentials import example

KEY = example("github-token")
MASKING = "[guard]\nmask_requests = true\n"


@pytest.mark.parametrize("size", [1000, 20_000, 900_000])
def test_a_reply_under_a_mebibyte_has_a_content_length(start, upstream, size):
    upstream.answers(apis.chat_reply("word " * (size // 5)))
    gateway = start()
    for _ in range(5):
        response = gateway.post()
        assert response.headers.get("content-length") == str(len(response.content))


@pytest.mark.parametrize(
    ("content_type", "body"),
    [("text/html", "<html>Accès refusé</html>".encode("latin-1")), ("text/plain", b"retry: later")],
)
def test_an_error_page_keeps_its_status(start, upstream, content_type, body):
    upstream.answers(body, content_type, status=503)
    assert start().post().status_code == 503


def test_text_that_only_starts_like_a_data_url_is_masked(start, upstream):
    item = {"type": "function_call_output", "output": f"data:image/png;base64,AAAA\nTOKEN={KEY}"}
    start(MASKING).post("/v1/responses", {"model": "m", "input": [item]})
    assert KEY.encode() not in upstream.requests[-1].body


def test_a_forced_background_response_is_not_replayed_as_completed(start, upstream):
    upstream.answers(apis.responses_reply("") | {"status": "queued", "output": []})
    request = {"model": "m", "stream": True, "background": True}
    _, received, _ = start("force_nonstream = true").read("/v1/responses", request)
    assert b"response.completed" not in received


def test_a_model_is_mapped_where_geminis_embedding_request_repeats_it(start, upstream):
    request = {"requests": [{"model": "models/house", "content": {"parts": [{"text": "hi"}]}}]}
    start('[models]\nhouse = "real"').post("/v1beta/models/house:batchEmbedContents", request)
    assert upstream.requests[-1].json["requests"][0]["model"] == "models/real"


def test_a_default_in_a_tools_schema_is_masked(start, upstream):
    schema = {"properties": {"auth": {"default": {"id": KEY}}}}
    start(MASKING).post(body={"tools": [{"function": {"name": "f", "parameters": schema}}]})
    assert KEY.encode() not in upstream.requests[-1].body


def test_a_stream_taken_up_inside_a_match_goes_on_as_it_would_have(start, upstream):
    pieces = ["Use ", *(KEY[n : n + 5] for n in range(0, len(KEY), 5)), " now"]
    events = events_of(b"".join(apis.responses_stream(pieces)))
    upstream.streams([data(e | {"sequence_number": n}, named=True) for n, e in enumerate(events)])
    gateway, path = start(), "/v1/responses/r1?stream=true"
    whole = events_of(gateway.http.get(path).content)
    assert events_of(gateway.http.get(f"{path}&starting_after=7").content) == whole[8:]
    assert upstream.requests[-1].target == path
    assert gateway.http.get(f"{path}&starting_after=soon").status_code == 400


def test_a_forced_background_stream_is_checked_whole(start, upstream):
    upstream.streams(apis.responses_stream(["Use ", KEY]))
    request = {"model": "m", "stream": True, "background": True}
    response = start("force_nonstream = true").post("/v1/responses", request)
    assert upstream.requests[-1].json == request
    assert "content-length" in response.headers
    assert apis.responses_text(apis.events_of(response.content)) == "Use [REDACTED:github-token]"


def test_a_content_type_with_odd_parameters_is_read(start, upstream):
    upstream.answers({"a": 1}, "application/json; charset*=x''y; charset*0=z")
    assert start().post("/v1/other").json() == {"a": 1}


def test_a_block_in_the_held_start_of_a_large_body_gets_its_status(start, upstream):
    upstream.answers(apis.chat_reply("word. " * 120_000 + KEY + " word." * 200_000))
    assert start('[guard]\naction = "block"').post().status_code == 422


def test_a_restored_value_beside_signed_reasoning_is_masked_again(start, upstream):
    address = "ann@corp.example"
    call = {"function": {"name": "mail", "arguments": f'{{"to": "{address}"}}'}}
    detail = {"type": "reasoning.text", "text": "I will write.", "signature": "c2ln"}
    turn = {"role": "assistant", "content": address, "reasoning": address, "tool_calls": [call]}
    messages = [{"role": "user", "content": address}, turn | {"reasoning_details": [detail]}]
    start(MASKING + 'actions = {contact = "flag"}').post(body={"messages": messages})
    assert address.encode() not in upstream.requests[-1].body


def test_a_seal_tells_an_edited_call_from_one_that_reads_alike(start, upstream):
    values = ("[REDACTED:github-token]", KEY)
    parts = [{"functionCall": {"name": "f", "args": {"a": value}}} for value in values]
    parts[-1]["thoughtSignature"] = "c2ln"
    upstream.answers(reply := apis.gemini_event(parts, "STOP"))
    gateway, path = start('[guard]\ntool_calls = "redact"'), "/v1/models/m:generateContent"
    gateway.post(path, {"contents": [gateway.post(path).json()["candidates"][0]["content"]]})
    assert upstream.requests[-1].json["contents"] == [reply["candidates"][0]["content"]]


@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("/v1/models/NAME:embedContent", '{"model":"models/NAME"}'),
        ("/v1/models/NAME%3AcountTokens", '{"generateContentRequest":{"model":"models/NAME"}}'),
        ("/v1/messages/batches", '{"requests":[{"params":{"model":"NAME"}}]}'),
        ("/models/chat/completions", '{"model":"NAME"}'),
    ],
)
def test_a_model_is_mapped_wherever_a_request_names_it(path, template, start, upstream):
    upstream.answers({"model": "real"})
    asked, body = (each.replace("NAME", "house") for each in (path, template))
    response = start('[models]\nhouse = "real"').http.post(asked, content=body)
    assert upstream.requests[-1].target == path.replace("NAME", "real")
    assert upstream.requests[-1].body.decode() == template.replace("NAME", "real")
    assert response.json() == {"model": "real" if "batches" in path else "house"}


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("/v1/models/m%3AstreamGenerateContent?%24alt=sse", "/v1/models/m:generateContent"),
        ("/publishers/anthropic/m:streamRawPredict", "/publishers/anthropic/m:rawPredict"),
    ],
)
def test_forcing_turns_off_a_stream_that_the_path_asks_for(asked, sent, start, upstream):
    upstream.answers(apis.anthropic_reply("Hi"))
    response = start("force_nonstream = true").post(asked, {"stream": True})
    assert upstream.requests[-1].target == sent
    assert response.headers["content-type"].startswith("text/event-stream")


def test_geminis_sdk_uploads_a_file_through_a_named_agent(start, upstream):
    def script(peer):
        if "upload_id" in peer.request.target:
            peer.whole({"file": {"name": "files/f"}}, headers={"x-goog-upload-status": "final"})
        else:
            address = f"{upstream.url}/upload/v1beta/files?upload_id=1"
            peer.whole(b"", headers={"x-goog-upload-url": address})

    upstream.script, content = script, bytes(range(256))
    gateway = start(agents={"gem": ""})
    with sdks.gemini_client(f"{gateway.url}/gem") as client:
        file = client.files.upload(file=io.BytesIO(content), config={"mime_type": "image/png"})
    assert (file.name, upstream.requests[-1].body) == ("files/f", content)


def test_a_forced_stream_that_gets_no_body_fails(start, upstream):
    upstream.answers(b"", status=204)
    assert start("force_nonstream = true").post(body={"stream": True}).status_code == 502
