"""What a signature binds besides prose: tool calls, and the results of the provider's tools."""

import json

import pytest

from tests.support import apis
from tests.support.apis import gemini_event
from tests.support.credentials import example

KEY, EMAIL = example("github-token"), "ann@corp.example"
MASKING = "[guard]\nmask_requests = true\n"
GEMINI = "/v1beta/models/m:generateContent"


THINKING = {"type": "thinking", "thinking": f"I saw {KEY}", "signature": "c2ln"}


def two_turns(gateway, upstream, path, reply, next_request):
    upstream.answers(reply)
    got = gateway.post(path).json()
    upstream.answers({})
    gateway.post(path, next_request(got))
    return upstream.requests[-1].json


def tool_result(text):
    return {
        "type": "mcp_tool_result",
        "tool_use_id": "t",
        "content": [{"type": "text", "text": text}],
    }


def code_result(text):
    result = {"type": "code_execution_result", "stdout": text}
    return {"type": "code_execution_tool_result", "tool_use_id": "t", "content": result}


def call(address):
    return {"type": "server_tool_use", "id": "t", "name": "mail", "input": {"to": address}}


@pytest.mark.parametrize("masking", ["false", "true"])
@pytest.mark.parametrize(
    "before",
    [
        [{"type": "text", "text": "So."}, tool_result("none"), {"type": "text", "text": EMAIL}],
        [tool_result(EMAIL), code_result("bob@corp.example"), tool_result("cy@corp.example")],
        [call(EMAIL), call("bob@corp.example")],
    ],
    ids=["prose around a result", "results that read alike", "calls that read alike"],
)
def test_blocks_before_a_signature_go_back_as_they_were(start, upstream, before, masking):
    def again(got):
        assert "corp.example" not in json.dumps(got)
        return {"model": "m", "messages": [{"role": "assistant", "content": got["content"]}]}

    gateway = start(f'[guard]\nmask_requests = {masking}\ntool_calls = "redact"')
    content = [*before, THINKING]
    sent = two_turns(gateway, upstream, "/v1/messages", apis.anthropic_reply("", content), again)
    assert sent["messages"][0]["content"] == content


def test_code_that_gemini_ran_goes_back_as_it_was(start, upstream):
    parts = [
        {"executableCode": {"language": "PYTHON", "code": f"print('{EMAIL}')"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": EMAIL}},
        {"text": "Done.", "thoughtSignature": "c2ln"},
    ]

    def again(got):
        assert EMAIL not in json.dumps(got)
        return {"contents": [got["candidates"][0]["content"]]}

    gateway = start('[guard]\ntool_calls = "redact"')
    sent = two_turns(gateway, upstream, GEMINI, gemini_event(parts, "STOP"), again)
    assert sent["contents"][0]["parts"] == parts


def test_a_signed_call_is_not_masked_because_its_result_repeats_it(start, upstream):
    part = {"functionCall": {"name": "mail", "args": {"to": EMAIL}}, "thoughtSignature": "c2ln"}
    result = {"functionResponse": {"name": "mail", "response": {"sent_to": EMAIL}}}

    def again(got):
        return {"contents": [got["candidates"][0]["content"], {"role": "user", "parts": [result]}]}

    sent = two_turns(start(MASKING), upstream, GEMINI, gemini_event([part], "STOP"), again)
    assert sent["contents"][0]["parts"] == [part]


def test_a_flagged_match_in_a_signed_call_is_not_logged(start, upstream):
    part = {"functionCall": {"name": "mail", "args": {"to": EMAIL}}, "thoughtSignature": "c2ln"}
    gateway = start(MASKING, server='[log]\nbodies = "all"')
    gateway.logged(gateway.post(GEMINI, {"contents": [{"role": "model", "parts": [part]}]}))
    written = b"".join(path.read_bytes() for path in gateway.state_dir.rglob("*.ndjson"))
    assert b'"request"' in written
    assert EMAIL.encode() not in written


def test_signed_thinking_in_a_batch_result_is_sealed(start, upstream):
    gateway = start()
    line = {"custom_id": "a", "result": {"message": apis.anthropic_reply("", [THINKING])}}
    upstream.answers(json.dumps(line).encode() + b"\n", "application/x-jsonl")
    got = gateway.http.get("/v1/messages/batches/b/results").json()["result"]["message"]
    gateway.post("/v1/messages", {"messages": [{"role": "assistant", "content": got["content"]}]})
    assert upstream.requests[-1].json["messages"][0]["content"] == [THINKING]
