import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibexd.core.text.edits import Edit
from ibexd.core.text.escapes import escape
from ibexd.core.wire.document import DocumentFramer
from ibexd.core.wire.frame import Frame, Patch
from ibexd.core.wire.jsontext import KEY, InvalidJson, parse_whole
from ibexd.core.wire.sequence import SequenceFramer
from ibexd.core.wire.sse import SseFramer
from ibexd.errors import Incomplete, Unreadable
from tests.support.strategies import random_cut

values = st.recursive(
    st.text(max_size=30) | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=12,
)
objects = st.dictionaries(st.text(max_size=4), values, max_size=3)


def frames_of(framer, chunks):
    return [*(frame for chunk in chunks for frame in framer.feed(chunk)), *framer.flush()]


def whatwg_data(stream):
    """The data of each event, by the steps of the specification."""
    events, data = [], []
    for line in re.split(r"\r\n|\n|\r", stream.decode("utf-8-sig"))[:-1]:
        name, _, value = line.partition(":")
        if not line:
            events += ["\n".join(data)] if data else []
            data = []
        elif name == "data":
            data.append(value.removeprefix(" "))
    return events


@given(st.lists(objects, max_size=5), st.booleans(), st.integers())
def test_sse_agrees_with_the_specification_under_any_cut(payloads, bom, seed):
    rng = random.Random(seed)
    newline, lines = rng.choice(["\n", "\r\n", "\r"]), []
    for payload in payloads:
        source = json.dumps(payload, ensure_ascii=False, indent=rng.choice([None, 1]))
        lines += rng.sample([": note", "event: x", "id: 7", "retry: 1", "odd", ""], 2)
        lines += [f"data:{rng.choice(['', ' '])}{line}" for line in source.split("\n")]
        lines.append("")
    stream = ("\ufeff" * bom + "".join(line + newline for line in lines)).encode()

    frames = frames_of(SseFramer(1 << 20, 64), random_cut(stream, rng, rng.choice([1, 5, 500])))
    assert b"".join(frame.raw for frame in frames) == stream
    parsed = [frame.value for frame in frames if frame.value is not None]
    assert parsed == [json.loads(data) for data in whatwg_data(stream)] == payloads


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_an_event_leaves_as_soon_as_it_is_whole(newline):
    framer, event = SseFramer(100, 8), b"data: {}" + newline * 2
    frames = [frame for byte in event for frame in framer.feed(bytes([byte]))]
    assert b"".join(frame.raw for frame in frames) == event


def test_a_comment_needs_no_empty_line_to_keep_a_client_alive():
    [frame] = SseFramer(100, 8).feed(b": ping\n")
    assert frame.is_keep_alive


def test_data_on_several_lines_is_edited_in_place():
    [frame] = SseFramer(100, 8).feed(b'id: 1\r\ndata: {"a":\r\n: note\r\ndata:  "x y"}\r\n\r\n')
    patch = Patch(frame)
    patch.edit(("a",), [Edit(2, 3, "Z")])
    assert patch.render() == b'id: 1\r\ndata: {"a":\r\n: note\r\ndata:  "x Z"}\r\n\r\n'


def test_json_that_a_client_would_read_only_half_of_is_refused():
    with pytest.raises(InvalidJson):
        list(SseFramer(100, 8).feed(b'data: {"a":\n"b"}\n\n'))


@pytest.mark.parametrize(
    ("framer", "start"),
    [
        (SseFramer(100, 8), b'data: {"a":"'),
        (SequenceFramer(100, 8, in_array=False), b'{"a":"'),
        (DocumentFramer(100, 8, 16), b'{"'),
    ],
)
def test_an_endless_event_is_refused_before_it_ends(framer, start):
    with pytest.raises(Unreadable, match="max_event_bytes"):
        [list(framer.feed(chunk)) for chunk in (start, *[b"x" * 10] * 30)]


@given(st.lists(objects, max_size=5), st.booleans(), st.integers())
def test_lines_and_arrays_give_each_object_under_any_cut(payloads, in_array, seed):
    rng = random.Random(seed)
    sources = [json.dumps(each, ensure_ascii=False, indent=in_array or None) for each in payloads]
    body = (f"[{', '.join(sources)}]" if in_array else "\n".join(sources)).encode()
    frames = frames_of(SequenceFramer(1 << 20, 64, in_array=in_array), random_cut(body, rng, 7))
    assert b"".join(frame.raw for frame in frames) == body
    assert [frame.value for frame in frames if frame.value is not None] == payloads


@pytest.mark.parametrize("body", [b'[{"a":1}', b'[{"a":1},{"b"', b"["])
def test_an_array_that_never_closes_is_incomplete(body):
    with pytest.raises(Incomplete):
        frames_of(SequenceFramer(100, 8, in_array=True), [body])


@given(st.lists(objects, min_size=1, max_size=3), st.integers())
def test_fragments_add_up_to_the_document(documents, seed):
    rng = random.Random(seed)
    body = "\n".join(
        json.dumps(each, ensure_ascii=rng.random() < 0.5) for each in documents
    ).encode()
    frames = frames_of(DocumentFramer(1 << 20, 64, 16), random_cut(body, rng, 7))
    assert b"".join(frame.raw for frame in frames) == body
    assert sum(frame.is_last for frame in frames) == len(documents)


@pytest.mark.parametrize(
    "body", ['{"a":1,"a":2}', '{"a":"x","a":"y"}', '{"a":[],"a":[]}', "[" * 9 + "]" * 9, "[" * 9999]
)
def test_json_that_hides_a_value_or_nests_too_deep_is_refused(body):
    with pytest.raises(InvalidJson, match=r"two values|max_json_depth"):
        parse_whole(body, 8)


def test_brackets_in_strings_are_not_nesting():
    assert parse_whole(json.dumps(['\\"' + "[" * 50]), 8)[0] == ['\\"' + "[" * 50]


def patched(source, change):
    patch = Patch(Frame(source.encode(), source))
    change(patch)
    return patch.render().decode()


def test_an_edit_keeps_the_spelling_of_everything_else():
    source = r'{ "n" : 1.50E+2, "s":"\u003c\ud83d\ude00 k\u0065y \/", "k" : [ 0 ] }'

    def change(patch):
        patch.edit(("s",), [Edit(3, 6, '"\u2028')])
        patch.edit(("k", KEY), [Edit(0, 1, "K")])

    expected = r'{ "n" : 1.50E+2, "s":"\u003c\ud83d\ude00 \"\u2028 \/", "K" : [ 0 ] }'
    assert patched(source, change) == expected


def test_a_repeated_key_is_edited_everywhere():
    assert patched('{"a":"x","a":"x"}', lambda p: p.replace(("a",), "0")) == '{"a":0,"a":0}'


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('{"x":{"y":1}, "a":1}', '{ "a":1}'),
        ('{"a":1 , "x":2 }', '{"a":1  }'),
        ('{"x":1}', "{}"),
        ('{"a":1}', '{"a":1}'),
    ],
)
def test_removing_a_member_leaves_valid_json(source, expected):
    assert patched(source, lambda patch: patch.remove(("x",))) == expected


@given(st.lists(st.sampled_from('a\\"u\né😀\ud83d\udc00')).map("".join), st.booleans(), st.data())
def test_an_edit_lands_on_the_decoded_offsets(text, ascii_only, data):
    source = f'["{escape(text)}"]' if not ascii_only else json.dumps([text])
    [text] = json.loads(source)  # which joins the halves of a pair
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    result = patched(source, lambda patch: patch.edit((0,), [Edit(start, end, "#")]))
    assert json.loads(result) == [f"{text[:start]}#{text[end:]}"]
