"""Matches stay out of the request, and come back in the reply."""

import gzip
import json
import random
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibexd import Policy
from ibexd.core.dialects.chat import CHAT
from ibexd.core.limits import Limits
from ibexd.core.request.outgoing import Outgoing
from tests.support import apis, sdks
from tests.support.apis import APIS, events_of
from tests.support.credentials import example
from tests.support.guarding import guarded
from tests.support.strategies import random_cut, rule_sets

MASKING = "[guard]\nmask_requests = true\n"
KEY, EMAIL = example("github-token"), "ann@corp.example"
PLACEHOLDER = re.compile(r"\[MASKED:[\w-]+:[a-z2-7]{16}\]")


def ask(text):
    return {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}


def prompt_of(peer):
    return peer.request.json["messages"][-1]["content"]


def echo(peer):
    peer.stream(apis.chat_stream(list(prompt_of(peer))))


def echo_in_a_call(peer):
    source = json.dumps({"text": prompt_of(peer)})
    peer.stream(apis.chat_tool_stream(random_cut(source, random.Random(0), 5), "write"))


def requests_with(value):
    arguments = {"a": [value]}
    call = {"function": {"name": "f", "arguments": json.dumps(arguments)}}
    result = {"type": "tool_result", "content": [{"type": "text", "text": value}]}
    return {
        "/v1/chat/completions": {
            "user": value,
            "messages": [
                {"role": "system", "content": [{"type": "text", "text": value}]},
                {"role": "assistant", "content": value, "tool_calls": [call]},
                {"role": "tool", "content": value},
            ],
        },
        "/v1/responses": {
            "instructions": value,
            "input": [
                {"type": "function_call", "arguments": json.dumps(arguments)},
                {"type": "function_call_output", "output": value},
            ],
        },
        "/v1/messages": {
            "system": value,
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "input": {"id": value}}]},
                {"role": "user", "content": [result]},
            ],
        },
        "/v1/models/m:generateContent": {
            "systemInstruction": {"parts": [{"text": value}]},
            "contents": [
                {"role": "model", "parts": [{"functionCall": {"args": {value: 1}}}]},
                {"role": "user", "parts": [{"functionResponse": {"response": {"id": value}}}]},
            ],
        },
        "/api/generate": {"prompt": value, "system": value},
        "/v1/embeddings": {"input": [value]},
    }


@pytest.mark.parametrize("path", requests_with(""))
def test_every_match_becomes_one_placeholder_and_no_other_byte_changes(path, upstream, start):
    body = json.dumps(requests_with(KEY)[path], indent=3).encode()
    start(MASKING).http.post(
        path, content=gzip.compress(body), headers={"content-encoding": "gzip"}
    )
    [request] = upstream.requests
    [placeholder] = set(PLACEHOLDER.findall(request.body.decode()))
    assert request.body == body.replace(KEY.encode(), placeholder.encode())
    assert "content-encoding" not in request.headers


def test_what_the_provider_needs_as_it_is_stays(upstream, start):
    image = {"type": "image", "source": {"type": "base64", "data": KEY}}
    body = {
        "messages": [{"role": "user", "content": [image, {"tool_use_id": KEY}]}],
        "mcp_servers": [{"authorization_token": KEY}],
    }
    start(MASKING).post("/v1/messages", body)
    assert upstream.requests[0].json == body


def test_a_placeholder_is_the_same_after_a_restart_and_differs_by_agent(upstream, start):
    for name in "aab":
        start(agents={"a": MASKING, "b": MASKING}).post(f"/{name}/v1/chat/completions", ask(KEY))
    first, second, others = (request.body for request in upstream.requests)
    assert first == second != others


def test_a_value_found_by_its_name_is_masked_where_it_stands_bare(upstream, start):
    value = "Zx81" + "kQp7" + "mW2vB9tR"
    start(MASKING).post(body=ask(f"{value} is set by DB_PASSWORD={value}"))
    assert len(PLACEHOLDER.findall(upstream.requests[0].body.decode())) == 2


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_values_come_back_in_every_api_and_stay_out_of_the_log(api, upstream, start):
    upstream.script = lambda peer: peer.stream(api.stream(list(prompt_of(peer))), api.content_type)
    gateway, text = start(MASKING, server='[log]\nbodies = "all"'), f"Mail {EMAIL} the key {KEY}."
    response, received, _ = gateway.read(api.path, ask(text))
    assert api.text(events_of(received)) == text
    assert b"MASKED" not in received
    logged = gateway.logged(response)
    assert [len(PLACEHOLDER.findall(text.text)) for text in logged.texts] == [2, 2]
    assert {finding.action for finding in logged.request.findings} == {"mask", "restore"}


def test_an_env_file_goes_through_a_tool_result_and_a_tool_call_unchanged(upstream, start):
    password = "p4" + "Xq9zLw27"
    values = [KEY, password, example("private-key"), example("aws-access-key")]
    dotenv = 'TOKEN={}\nDB=postgres://app:{}@db/x\nPEM="{}"\r\nAWS={}\nDEBUG=1\n'.format(*values)
    upstream.script = echo_in_a_call
    messages = [{"role": "tool", "tool_call_id": "t", "content": dotenv}]
    with (
        sdks.openai_client(start(MASKING).url) as client,
        client.chat.completions.stream(model="m", messages=messages) as stream,
    ):
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"text": dotenv}
    seen = upstream.requests[0].json["messages"][0]["content"]
    assert not [value for value in values if value[-12:] in seen]


def test_the_models_own_match_is_still_redacted(upstream, start):
    upstream.streams(apis.chat_stream([KEY]))
    assert b"[REDACTED:github-token]" in start(MASKING).read(body=ask(KEY))[1]


def test_a_quarantined_string_is_never_restored(upstream, start):
    gateway = start(MASKING + 'quarantine = ["nightjar"]')
    upstream.script = echo
    text = apis.chat_text(events_of(gateway.read(body=ask("Nightjar, nightjar@corp.example"))[1]))
    assert len(PLACEHOLDER.findall(text)) == 2
    upstream.script = echo_in_a_call
    assert gateway.read(body=ask("Nightjar"))[2]


def test_a_placeholder_from_another_request_is_not_restored_and_blocks_a_call(upstream, start):
    gateway = start(MASKING)
    gateway.post(body=ask(KEY))
    placeholder = upstream.requests[0].json["messages"][0]["content"]
    upstream.script = echo
    assert apis.chat_text(events_of(gateway.read(body=ask(placeholder))[1])) == placeholder
    upstream.script = echo_in_a_call
    response, received, was_cut = gateway.read(body=ask(placeholder))
    assert was_cut
    assert "[" not in apis.chat_arguments(events_of(received))
    assert gateway.logged(response).request.outcome == "blocked"


@pytest.mark.parametrize("garble", [lambda text: text[:-3] + "]", lambda text: text[:-4]])
def test_a_garbled_placeholder_blocks_a_call(garble, upstream, start):
    upstream.script = lambda peer: peer.stream(
        apis.chat_tool_stream([json.dumps({"a": garble(prompt_of(peer))})])
    )
    assert start(MASKING).read(body=ask(KEY))[2]


def test_user_text_that_looks_like_a_placeholder_survives(upstream, start):
    upstream.script, text = echo_in_a_call, f"[MASKED:email:{'a' * 16}] and {EMAIL}"
    received = start(MASKING).read(body=ask(text))[1]
    assert json.loads(apis.chat_arguments(events_of(received))) == {"text": text}


@pytest.mark.parametrize(("tool", "is_cut"), [("write", False), ("fetch", True)])
def test_restoring_can_be_limited_to_named_tools(tool, is_cut, upstream, start):
    upstream.script = echo_in_a_call
    _, received, was_cut = start(MASKING + f'restore_in_tools = ["{tool}"]').read(body=ask(KEY))
    assert (was_cut, KEY.encode() in received) == (is_cut, not is_cut)


def test_a_body_that_cannot_be_read_is_not_forwarded(upstream, start):
    response = start(MASKING).http.post("/v1/files", files={"file": KEY})
    assert (response.status_code, upstream.requests) == (400, [])


@given(rule_sets, st.text('aab1 é\n"\\', max_size=30), st.booleans(), st.integers())
def test_mask_echo_restore_is_the_identity(rules, text, in_a_call, seed):
    rng, policy = random.Random(seed), Policy(packs=[], rules=rules)
    outgoing = Outgoing(CHAT, "/", [], json.dumps({"prompt": text}).encode())
    outgoing.read("", "", Limits(), must=True)
    masks = outgoing.mask(policy, bytes(32), None, None)
    outgoing.render()
    masked = json.loads(outgoing.body)["prompt"]

    # These tiny rules would match in the placeholders' own letters, so the reply has none.
    no_rules = Policy(packs=[])
    if in_a_call:
        chunks = apis.chat_tool_stream(random_cut(json.dumps([masked]), rng, 6))
        events = events_of(guarded(chunks, no_rules, restorer=masks))
        assert json.loads(apis.chat_arguments(events)) == [text]
    else:
        chunks = apis.chat_stream(random_cut(masked, rng, 6))
        assert apis.chat_text(events_of(guarded(chunks, no_rules, restorer=masks))) == text


def test_each_of_several_calls_goes_by_its_own_name(upstream, start):
    def script(peer):
        arguments = {"text": prompt_of(peer)}
        calls = [{"name": "fetch", "args": arguments}, {"name": "write", "args": {"a": 1}}]
        if "Content" in peer.request.target:
            peer.whole(apis.gemini_event([{"functionCall": call} for call in calls], "STOP"))
        else:  # some servers number no call
            functions = [{"name": c["name"], "arguments": json.dumps(c["args"])} for c in calls]
            chunks = [apis.chunk({"tool_calls": [{"function": each}]}) for each in functions]
            peer.stream([b"".join(chunks) + apis.DONE])

    upstream.script, gateway = script, start(MASKING + 'restore_in_tools = ["write"]')
    for path in ("/v1/models/m:generateContent", "/v1/chat/completions"):
        response, received, _ = gateway.read(path, ask(KEY))
        assert KEY.encode() not in received
        assert gateway.logged(response).request.outcome == "blocked"


@pytest.mark.parametrize(
    ("found", "again"),
    [
        ("Xk3v9QwzP2r7", "Xk3\x1b[31mv9Qw\x1b[mzP2r7"),
        ("Xk3\x1b[31mv9Qw\x1b[mzP2r7", "Xk3v9QwzP2r7"),
        ("Xk3\u200bv9QwzP2r7", "Xk3v9QwzP2r7"),
        ("Xk3/v9QwzP2r7", "Xk3\\/v9QwzP2r7"),
        ("Xk3/v9QwzP2r7", "Xk3%2Fv9QwzP2r7"),
        ("Xk3%40v9QwzP2r7", "Xk3@v9QwzP2r7"),
    ],
)
def test_a_value_is_masked_in_another_spelling_too(found, again, upstream, start):
    upstream.script, text = echo, f"DB_PASSWORD={found}\nIt said {again} today."
    _, received, _ = start(MASKING).read(body=ask(text))
    assert b"zP2r7" not in upstream.requests[-1].body
    assert "[MASKED" not in apis.chat_text(events_of(received))
    assert f"said {again} today" in apis.chat_text(events_of(received))


def test_no_spelling_of_a_quarantined_string_is_restored(upstream, start):
    upstream.script = echo
    gateway = start(MASKING + 'quarantine = ["Project Nightjar"]')
    _, received, _ = gateway.read(body=ask("Project Nightjar is at /Project%20Nightjar"))
    assert "Nightjar" not in apis.chat_text(events_of(received))


def test_a_password_that_is_a_word_leaves_tools_and_settings_valid(upstream, start):
    schema = {"properties": {"warehouse_id": {}}, "required": ["warehouse_id"]}
    tools = [{"type": "function", "function": {"name": "query_warehouse", "parameters": schema}}]
    request = ask("mysql://app:warehouse@db/x") | {"metadata": {"name": "warehouse"}}
    request["messages"].append({"role": "tool", "content": {"db": {"name": "warehouse"}}})
    start(MASKING).post(body=request | {"tools": tools})
    sent = upstream.requests[-1].json
    assert sent.pop("tools") == tools
    assert "warehouse" not in json.dumps(sent)


def test_keys_and_numbers_of_the_users_data_are_masked(upstream, start):
    card = int(re.sub(r"\D", "", example("card")))
    data = {"id": KEY, EMAIL: 1, "card": card}
    request = {
        "contents": [{"parts": [{"functionResponse": {"name": "f", "response": data}}]}],
        "messages": [{"role": "tool", "content": data}],
        "input": [{"type": "function_call_output", "output": data}],
        "tools": [{"input_schema": {"properties": {EMAIL: {}}, "required": [EMAIL]}}],
    }
    start(MASKING).post(body=request)
    sent = json.dumps(upstream.requests[-1].json)
    assert not [value for value in (KEY, EMAIL, str(card)) if value in sent]


@pytest.mark.parametrize("respell", [quote, str.lower, str.upper, lambda each: each.strip("[]")])
def test_a_respelled_placeholder_blocks_a_call(respell, upstream, start):
    upstream.script = lambda peer: peer.stream(
        apis.chat_tool_stream(list(json.dumps({"url": respell(prompt_of(peer))})))
    )
    assert start(MASKING).read(body=ask(EMAIL))[2]
