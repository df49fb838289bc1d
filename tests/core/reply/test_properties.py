"""For any rules, any text and any cut, in every API: the client gets the whole text's redaction."""

import json
import random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibexd import Policy
from ibexd.core.reply.stencils import Stencils
from tests.support import apis, oracle
from tests.support.apis import APIS, events_of
from tests.support.guarding import Guarding, guarded
from tests.support.strategies import cuts, random_cut, rule_sets, texts
from tests.support.upstream import JSON

windows = st.sampled_from([{}, {}, {"holdback": "fixed", "holdback_runes": 4}])
fewer = settings(max_examples=settings().max_examples // 2)


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@fewer
@given(rule_sets, texts.flatmap(cuts), windows, st.integers())
def test_a_stream_is_redacted_as_its_whole_text(api, rules, deltas, window, seed):
    policy, rng = Policy(packs=[], rules=rules, **window), random.Random(seed)
    text, body = "".join(deltas), b"".join(api.stream(deltas))
    at_once = guarded([body], policy, api.path, api.content_type)
    assert api.text(events_of(at_once)) == oracle.redacted(text, rules)
    assert len(events_of(at_once)) == len(events_of(body))

    run = Guarding(policy, api.path, api.content_type)
    for piece in random_cut(body, rng, rng.choice([5, 300])):
        run.feed(piece)
        assert at_once.startswith(run.sent)
    assert run.run([]).sent == at_once


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@fewer
@given(st.text().flatmap(cuts), st.integers())
def test_a_clean_stream_is_byte_identical(api, deltas, seed):
    body = b"".join(api.stream(deltas))
    chunks = random_cut(body, random.Random(seed), 40)
    policy = Policy(packs=[], rules={"never": r"\w+@{99}"})
    assert guarded(chunks, policy, api.path, api.content_type) == body


@given(rule_sets, st.lists(texts.flatmap(cuts), min_size=2, max_size=3), st.integers())
def test_interleaved_choices_are_redacted_apart(rules, choices, seed):
    streams = [
        [
            *(apis.chunk({"content": d}, index=n) for d in deltas),
            apis.chunk({}, index=n, finish="stop"),
        ]
        for n, deltas in enumerate(choices)
    ]
    rng, chunks = random.Random(seed), []
    while remaining := [stream for stream in streams if stream]:
        chunks.append(rng.choice(remaining).pop(0))
    events = events_of(guarded(chunks, Policy(packs=[], rules=rules)))
    for index, deltas in enumerate(choices):
        assert apis.chat_text(events, index=index) == oracle.redacted("".join(deltas), rules)


awkward = st.text('ab1 é\n"\\😀', max_size=12)
values = st.recursive(
    awkward | st.integers(0, 200) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
    max_leaves=8,
)


def redacted_pairs(source, rules, *, numbers):
    """JSON as nested lists, so that keys which redaction makes equal stay apart."""

    def visit(value):
        if isinstance(value, str):
            return oracle.redacted(value, rules)
        if type(value) is int and numbers and (found := oracle.spans(str(value), rules)):
            return "[REDACTED:" if found else value
        return [visit(item) for item in value] if isinstance(value, list | tuple) else value

    return visit(json.loads(source, object_pairs_hook=list))


@given(rule_sets, st.dictionaries(awkward, values, min_size=1), st.booleans(), st.integers())
def test_arguments_get_one_verdict_as_an_object_and_as_streamed_text(rules, value, escape, seed):
    source = json.dumps(value, ensure_ascii=escape)
    policy = Policy(packs=[], rules=rules, tool_calls="redact")
    deltas = random_cut(source, random.Random(seed), 4)
    streamed = apis.chat_arguments(events_of(guarded(apis.chat_tool_stream(deltas), policy)))

    body = f'{{"content":[{{"type":"tool_use","input":{source}}}]}}'
    whole = guarded([body.encode()], policy, "/v1/messages", JSON).decode()
    assert whole == body.replace(source, streamed)

    def same(got, expected):
        if isinstance(expected, list):
            return all(same(*pair) for pair in zip(got, expected, strict=True))
        return got.startswith(expected) if expected == "[REDACTED:" else got == expected

    got = redacted_pairs(streamed, {}, numbers=False)
    assert same(got, redacted_pairs(source, rules, numbers=True))


@given(rule_sets, st.lists(values | texts.map(lambda text: text * 5), max_size=6), st.integers())
def test_a_document_in_fragments_is_redacted_as_it_is_whole(rules, value, seed):
    rng, policy = random.Random(seed), Policy(packs=[], rules=rules)
    spacing = rng.choice([{}, {"indent": 1}, {"separators": (",", ":")}])
    body = json.dumps({"x": value}, ensure_ascii=rng.random() < 0.5, **spacing).encode()
    whole = guarded([body], policy, "/other", JSON)
    expected = redacted_pairs(body, rules, numbers=False)
    assert redacted_pairs(whole, {}, numbers=False) == expected
    assert guarded(random_cut(body, rng, 9), policy, "/other", JSON, held_bytes=16) == whole


def whole_replies(text, arguments):
    call = {"id": "t", "type": "function", "function": {"name": "F", "arguments": arguments}}
    use = {"type": "tool_use", "id": "t", "name": "F", "input": json.loads(arguments)}
    parts = [{"text": text}, {"functionCall": {"name": "F", "args": json.loads(arguments)}}]
    return {
        "/v1/chat/completions": apis.chat_reply(text, tool_calls=[call, call]),
        "/v1/responses": apis.responses_reply(text),
        "/v1/messages": apis.anthropic_reply("", [{"type": "text", "text": text}, use]),
        "/v1/models/m:generateContent": apis.gemini_event(parts, "STOP"),
        "/api/chat": apis.ollama_line(text, done=True),
    }


@fewer
@given(rule_sets, texts, st.dictionaries(awkward, values, min_size=1), st.integers())
def test_a_reply_in_fragments_is_redacted_as_it_is_whole(rules, text, arguments, seed):
    rng, policy = random.Random(seed), Policy(packs=[], rules=rules, tool_calls="redact")
    for path, reply in whole_replies(text * 4, json.dumps(arguments)).items():
        body = json.dumps(reply, sort_keys=rng.random() < 0.5).encode()
        whole = guarded([body], policy, path, JSON)
        assert oracle.redacted(text * 4, rules) in apis.strings_of(json.loads(whole))
        assert guarded(random_cut(body, rng, 30), policy, path, JSON, held_bytes=160) == whole


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@fewer
@given(rule_sets, st.lists(awkward, min_size=5, max_size=12), st.integers())
def test_the_shortcut_for_usual_events_changes_nothing(api, rules, deltas, seed):
    rng, chunks = random.Random(seed), api.stream(deltas)
    for _ in range(rng.randint(0, 3)):  # an event that nearly fits
        index = rng.randrange(len(chunks))
        at = rng.randrange(len(chunks[index]))
        odd = rng.choice([b"a", b"1", b"0", b" ", b'"', b"\\", b"\n", b"\xff"])
        chunks[index] = chunks[index][:at] + odd + chunks[index][at + rng.randint(0, 1) :]

    def run():
        policy = Policy(packs=[], rules=rules)
        result = Guarding(policy, api.path, api.content_type).run(chunks)
        return result.failure is None and (result.sent, result.logged, result.inspection.findings)

    with mock.patch.object(Stencils, "learn"):
        the_long_way = run()
    assert run() == the_long_way


@pytest.mark.parametrize("api", [api for name, api in APIS.items() if "block" not in name])
def test_usual_events_take_the_shortcut(api):
    with mock.patch.object(Stencils, "learn", autospec=True, side_effect=Stencils.learn) as learn:
        guarded(api.stream(["word "] * 200), Policy(), api.path, api.content_type)
    assert sum(bool(call.args[1].runes) for call in learn.call_args_list) < 10
