"""A document in fragments shows the strings that the standard parser sees, at the same paths."""

from collections.abc import Iterator

from bench.fuzz import reference
from bench.fuzz.case import Case, frames_of
from bench.fuzz.patches import capitalised, edits_to_capitalise
from ibexd.core.wire.document import DocumentFramer
from ibexd.core.wire.frame import Frame, Patch
from ibexd.core.wire.jsontext import KEY, Path, locate


def seeds() -> Iterator[bytes]:
    yield from reference.JSON_SAMPLES
    yield b"\xef\xbb\xbf[" + b",".join(reference.JSON_SAMPLES) + b"]"
    yield b"\n".join((*reference.JSON_SAMPLES, b'12 "a long string on its own" null 1.5e10'))


def check(case: Case) -> None:
    if reference.is_too_deep(case.body):
        return
    framer = DocumentFramer(1 << 20, reference.MAX_DEPTH, case.rng.choice((2, 8, 16, 40, 4096)))
    frames, expected = frames_of(framer, case.cut(case.body)), reference.documents(case.body)
    if frames is None:
        assert expected is None or reference.repeats_a_key(expected), "valid JSON was refused"
        return
    assert expected is not None, "invalid JSON was accepted"
    assert sum(frame.is_last for frame in frames) == len(expected)

    edited = reference.documents(b"".join(map(_capitalise, frames)))
    assert edited is not None, "an edit broke the JSON"
    assert reference.strings(edited) == capitalised(expected), "a string was not shown"
    if not reference.repeats_a_key(expected):
        whole = [each for value in expected for each in reference.strings(value)]
        assert _joined(frames) == [(path, text) for path, text in whole if KEY not in path]


def _capitalise(frame: Frame) -> bytes:
    patch = Patch(frame)
    for path, text in reference.strings(frame.value):
        patch.edit(path, edits_to_capitalise(text))
    return patch.render()


def _joined(frames: list[Frame]) -> list[tuple[Path, str]]:
    """The strings of the fragments, put together again by what their seams say."""
    found: list[tuple[Path, str]] = []
    for frame in frames:
        seams = frame.seams
        for path, text in reference.strings(frame.value):
            if KEY in path:
                continue
            if not seams:
                found.append((path, text))
                continue
            place = tuple(
                step + seams.skipped.get(path[:level], 0) if isinstance(step, int) else step
                for level, step in enumerate(path)
            )
            if seams.resumed == path:
                assert found[-1][0] == place, "a string goes on at another path"
                # The halves of a surrogate pair may stand on either side of a seam.
                found[-1] = place, _paired(found[-1][1] + text)
            elif locate(frame.text, frame.start, [path])[path][0][0] >= seams.lead:
                found.append((place, text))
    return found


def _paired(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
