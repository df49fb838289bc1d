import json

import pytest

from ibexd import Policy
from ibexd.errors import Blocked
from tests.support import apis
from tests.support.apis import chat_arguments, chat_tool_stream, events_of
from tests.support.credentials import example
from tests.support.guarding import Guarding, guarded, guarded_json, only
from tests.support.upstream import JSON, NDJSON, SSE

KEY = example("github-token")
REDACTING = Policy(tool_calls="redact")


def pieces(source):
    return [source[start : start + 3] for start in range(0, len(source), 3)]


def whole(value):
    return [json.dumps(value).encode()]


def batch_line(arguments):
    call = {"id": "t", "function": {"name": "run", "arguments": json.dumps(arguments)}}
    return {"custom_id": "1", "response": {"body": apis.chat_reply(None, tool_calls=[call])}}


def use(arguments):
    return apis.anthropic_reply("", [{"type": "tool_use", "name": "run", "input": arguments}])


def item(**fields):
    return whole(apis.responses_reply("", [fields]))


FORMS = {
    "chat": lambda a: ("/v1/chat/completions", SSE, chat_tool_stream(pieces(json.dumps(a)))),
    "responses": lambda a: (
        "/v1/responses",
        SSE,
        apis.responses_tool_stream(pieces(json.dumps(a))),
    ),
    "shell": lambda a: ("/v1/responses", JSON, item(type="local_shell_call", action=a)),
    "patch": lambda a: ("/v1/responses", JSON, item(type="apply_patch_call", operation=a)),
    "anthropic": lambda a: (
        "/v1/messages",
        SSE,
        apis.anthropic_blocks(apis.tool_block(pieces(json.dumps(a)))),
    ),
    "anthropic, whole": lambda a: ("/v1/messages", JSON, whole(use(a))),
    "gemini": lambda a: (
        apis.GEMINI_STREAM,
        SSE,
        [apis.data(apis.gemini_event([{"functionCall": {"name": "run", "args": a}}], "STOP"))],
    ),
    "ollama": lambda a: (
        "/api/chat",
        NDJSON,
        apis.lines([apis.ollama_line("", done=True, tool_calls=[{"function": {"arguments": a}}])]),
    ),
    "openai batch": lambda a: (
        "/v1/files/f/content",
        "",
        apis.lines([batch_line({}), batch_line(a)]),
    ),
    "anthropic batch": lambda a: (
        "/v1/messages/batches/b/results",
        "application/x-jsonl",
        apis.lines([{"result": {"type": "succeeded", "message": use(a)}}]),
    ),
    "stored items": lambda a: (
        "/v1/conversations/c/items",
        JSON,
        whole({"data": [{"type": "function_call", "arguments": json.dumps(a)}]}),
    ),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@each_form
@pytest.mark.parametrize("arguments", [{"env": ["x", KEY]}, {KEY: 1}], ids=["value", "key"])
def test_a_match_blocks_before_any_of_it_is_sent(form, arguments):
    path, content_type, chunks = form(arguments)
    run = Guarding(Policy(), path, content_type).run(chunks)
    assert isinstance(run.failure, Blocked)
    assert KEY[:3].encode() not in run.sent


@each_form
def test_addresses_and_sample_values_only_flag(form):
    path, content_type, chunks = form({"to": "ann@example.com", "card": "4242 4242 4242 4242"})
    run = Guarding(Policy(), path, content_type).run(chunks)
    assert run.sent == b"".join(chunks)
    findings = {(rule, action): n for (rule, _, action), n in run.inspection.findings.items()}
    assert findings == {("email", "flag"): 1, ("card", "flag"): 1}
    assert "ann@" not in "".join(run.logged.values())


@each_form
def test_redact_rewrites_every_copy(form):
    path, content_type, chunks = form({"token": KEY})
    sent = guarded(chunks, REDACTING, path, content_type)
    assert b"[REDACTED:github-token]" in sent
    assert KEY[10:16].encode() not in sent


def redacted(source, policy=REDACTING):
    return chat_arguments(events_of(guarded(chat_tool_stream(list(source)), policy)))


def test_a_match_is_found_through_escapes_and_any_cut():
    hidden = "".join(f"\\u{ord(char):04x}" for char in KEY)
    assert redacted(f'{{"a":"\\\\\\n{hidden}\\""}}') == '{"a":"\\\\\\n[REDACTED:github-token]\\""}'


def test_a_number_is_replaced_by_a_string():
    assert json.loads(redacted('{"n":[4242424242424242, 7]}')) == {"n": ["[REDACTED:card]", 7]}


def test_a_value_is_read_after_its_key():
    value = example("openai-key")[-24:].replace("-", "a").replace("_", "b")
    assert value not in redacted(json.dumps({"db_password": value}))
    assert value in redacted(json.dumps({"comment": value}))


@pytest.mark.parametrize("source", ["export T={}", '{{"a": {}', '{{"a":1}} {}', '{{"a":"{}'])
def test_arguments_that_are_not_json_or_not_finished_are_still_scanned(source):
    assert redacted(source.format(KEY)) == source.format("[REDACTED:github-token]")


def test_a_call_is_released_when_its_json_closes():
    chunks = chat_tool_stream(['{"a":"SEC', '"}'])[:-2]
    policy = Policy(packs=[], rules={"r": "SECRET"}, holdback="fixed")
    assert Guarding(policy).feed(*chunks) == b"".join(chunks)


def test_parallel_calls_stay_open_while_they_interleave():
    def call(index, text):
        return apis.chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]})

    chunks = [call(0, '{"a":"SEC'), call(1, '{"b":1}'), call(0, 'RET"}'), apis.DONE]
    run = Guarding(only(r="SECRET")).run(chunks)
    assert isinstance(run.failure, Blocked)
    assert run.sent == b""


def test_geminis_partial_arguments_are_one_lane():
    def part(text, **more):
        argument = {"jsonPath": "$.a", "stringValue": text, **more}
        return data_of([{"functionCall": {"partialArgs": [argument]}}])

    def data_of(parts):
        return apis.data(apis.gemini_event(parts))

    run = Guarding(only(r="SECRET"), apis.GEMINI_STREAM)
    run.run([part("SEC", willContinue=True), part("RET")])
    assert isinstance(run.failure, Blocked)
    assert run.sent == b""


def test_a_tools_result_is_ordinary_text():
    result = {"type": "bash_code_execution_tool_result", "content": {"stdout": KEY}}
    reply = guarded_json(apis.anthropic_reply("", [result]), path="/v1/messages")
    assert reply["content"][0]["content"]["stdout"] == "[REDACTED:github-token]"
