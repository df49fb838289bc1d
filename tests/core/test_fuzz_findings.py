"""What the fuzzers in `bench/fuzz` have found, each cut down to its cause."""

import pytest

from ibexd.core.wire.document import DocumentFramer
from ibexd.core.wire.jsontext import InvalidJson


def fragments(*chunks):
    framer = DocumentFramer(1 << 20, 64, fragment_runes=2)
    return [*(frame for chunk in chunks for frame in framer.feed(chunk)), *framer.flush()]


@pytest.mark.parametrize("chunks", [(b"10e", b"5"), (b"10E-", b"5"), (b"10.", b"5"), (b"10", b"5")])
def test_a_bare_number_is_one_document_wherever_it_is_cut(chunks):
    assert [frame.raw for frame in fragments(*chunks)] == [b"".join(chunks)]


@pytest.mark.parametrize(
    "chunks",
    [
        (b"{,", b'"a":1}'),
        (b"[ ,", b"1]"),
        (b'{"a":1,', b" }"),
        (b'{"a":1,', b' ,"b"', b":2}"),
        (b'[{"a":1,', b"},", b"2]"),
    ],
)
def test_a_stray_comma_is_refused_at_a_seam_too(chunks):
    with pytest.raises(InvalidJson):
        fragments(*chunks)
