import gzip
import random
import zlib

import brotli
import pytest

from ibexd.core.wire.compression import STEP_BYTES, BadEncoding, Decompressor, zstd
from tests.support.strategies import random_cut

TEXT = " ".join(map(str, range(30_000))).encode()
CODECS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data), quality=1),
}
each_codec = pytest.mark.parametrize("encoding", CODECS)


def steps(encoding, chunks, allowance=1 << 30):
    decompressor = Decompressor(encoding, allowance)
    for chunk in chunks:
        yield from decompressor.feed(chunk)
    decompressor.flush()


@each_codec
@pytest.mark.parametrize("longest", [3, 5000])
def test_any_cut_gives_the_text(encoding, longest):
    chunks = random_cut(CODECS[encoding](TEXT), random.Random(0), longest)
    assert b"".join(steps(encoding, chunks)) == TEXT


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_every_member_counts(encoding):
    members = b"".join(map(CODECS[encoding], (TEXT, b"", b"more")))
    assert b"".join(steps(encoding, [members])) == TEXT + b"more"


@each_codec
def test_each_step_is_bounded(encoding):
    sizes = [len(step) for step in steps(encoding, [CODECS[encoding](bytes(8 << 20))])]
    assert sum(sizes) == 8 << 20
    assert max(sizes) <= 2 * STEP_BYTES  # brotli rounds its limit up


@each_codec
def test_cut_off_data_is_refused(encoding):
    with pytest.raises(BadEncoding, match="cut off"):
        list(steps(encoding, [CODECS[encoding](TEXT)[:-1]]))


@each_codec
def test_rubbish_after_the_end_is_refused(encoding):
    with pytest.raises(BadEncoding):
        list(steps(encoding, [CODECS[encoding](TEXT), b"\xff" * 40]))


@each_codec
def test_a_bomb_is_stopped_and_real_data_is_not(encoding):
    with pytest.raises(BadEncoding, match="bomb"):
        list(steps(encoding, [CODECS[encoding](bytes(16 << 20))], allowance=1 << 20))
    assert b"".join(steps(encoding, [CODECS[encoding](TEXT)], allowance=1)) == TEXT


@pytest.mark.parametrize("encoding", ["compress", "gzip, gzip, gzip"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(BadEncoding, match="content-encoding"):
        Decompressor(encoding, 1)


def test_a_flushed_event_comes_out_at_once():
    compressor, decompressor = zlib.compressobj(wbits=31), Decompressor("gzip", 1 << 20)
    for event in (b"data: 1\n\n", b"data: 2\n\n"):
        chunk = compressor.compress(event) + compressor.flush(zlib.Z_SYNC_FLUSH)
        assert b"".join(decompressor.feed(chunk)) == event
