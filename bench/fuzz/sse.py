"""The SSE framer gives the events that the OpenAI SDK's decoder gives, however it is fed."""

import json
import re
from collections.abc import Iterator

from bench.fuzz import reference
from bench.fuzz.case import Case, frames_of
from ibexd.core.wire.sse import SseFramer
from tests.support.apis import chat_stream

_BARE_JSON = re.compile(r"\s*\{")  # Gemini's errors, which the reference passes over


def seeds() -> Iterator[bytes]:
    yield b"".join(chat_stream(["a"]))
    for end in (b"\n", b"\r", b"\r\n"):
        yield b': ping\n\nevent: error\nid: 1\ndata:{"a":\ndata\ndata: 1}\n\n'.replace(b"\n", end)
        yield b'\xef\xbb\xbfdata: {"a": 1}\n:\n\n\nretry: 5\nb\ndata: [DONE]'.replace(b"\n", end)
    for sample in reference.JSON_SAMPLES:
        yield b"event: a.b\ndata: " + sample + b"\n\n"


def check(case: Case) -> None:
    if reference.is_too_deep(case.body):
        return
    got, uncut = _values(case.cut(case.body)), _values([case.body])
    try:
        text = case.body.decode()
    except UnicodeDecodeError:
        assert got is None, "invalid UTF-8 was accepted"
        return
    data = reference.sse_data(case.body)
    try:
        expected = [json.loads(each, parse_float=bool) for each in data]
    except ValueError:
        assert got is None, "an event that is not JSON was accepted"
        return
    if got is None or uncut is None:
        lines = re.split(r"[\r\n]", text.removeprefix("\ufeff"))
        assert any(map(_BARE_JSON.match, lines)) or reference.repeats_a_key(
            reference.documents("\n".join(data).encode())
        ), "a valid stream was refused"
    else:
        assert got == uncut == repr([value for value in expected if value is not None])


def _values(chunks: list[bytes]) -> str | None:
    """As text, because NaN equals nothing and 1 equals true."""
    frames = frames_of(SseFramer(1 << 20, reference.MAX_DEPTH), chunks)
    if frames is None:
        return None
    events = [frame for frame in frames if not _BARE_JSON.match(frame.raw.decode())]
    return repr([event.value for event in events if event.value is not None])
