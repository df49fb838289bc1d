"""Lines of JSON and the items of an array come out as the standard parser reads them."""

from collections.abc import Iterator

from bench.fuzz import reference
from bench.fuzz.case import Case, frames_of
from ibexd.core.wire.sequence import SequenceFramer


def seeds() -> Iterator[bytes]:
    for sample in reference.JSON_SAMPLES:
        yield sample + b"\n{}\r\n"
        yield b"[" + sample + b"\n,\r\n{}]\n"


def check(case: Case) -> None:
    if reference.is_too_deep(case.body):
        return
    in_array = case.body.lstrip().startswith(b"[")
    got = _values(case.cut(case.body), in_array)
    assert got == _values([case.body], in_array), "the cuts changed the result"

    expected = reference.documents(case.body)
    if expected and in_array:
        expected = expected[0] if len(expected) == 1 else None
    if expected is None or not all(isinstance(each, reference.Members) for each in expected):
        # Only the punctuation between objects is read leniently, and it can hide no text.
        return
    if got is None:
        assert reference.repeats_a_key(expected), "valid JSON was refused"
    else:
        assert got == repr(reference.plain(expected))
    if in_array:
        start = case.body.index(b"[") + 1
        short = case.body[: case.rng.randint(start, case.body.rindex(b"]"))]
        assert _values(case.cut(short), in_array) is None, "an unfinished array was accepted"


def _values(chunks: list[bytes], in_array: bool) -> str | None:
    frames = frames_of(SequenceFramer(1 << 20, reference.MAX_DEPTH, in_array=in_array), chunks)
    if frames is None:
        return None
    for frame in frames:
        if frame.value is None:
            assert not frame.raw.decode().strip().translate(_PUNCTUATION).strip()
        else:
            assert repr(reference.plain(reference.documents(frame.raw))) == repr([frame.value])
    return repr([frame.value for frame in frames if frame.value is not None])


_PUNCTUATION = str.maketrans("", "", "[],\ufeff")
