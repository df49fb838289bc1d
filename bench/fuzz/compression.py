"""Stepwise decompression gives what each library gives at once, and refuses what it refuses."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import brotli

from bench.fuzz.case import Case
from ibexd.core.wire.compression import STEP_BYTES, BadEncoding, Decompressor, zstd

MAX_BYTES = 4 * STEP_BYTES
_ERRORS = (zlib.error, brotli.error, zstd.ZstdError)


def _members(body: bytes, choose_window: Callable[[bytes], int]) -> bytes:
    """Not `gzip.decompress`, which skips the header's checks and any zeros at the end."""
    output = b""
    while body:
        window = choose_window(body)
        output += zlib.decompress(body, window)
        member = zlib.decompressobj(window)
        member.decompress(body)
        body = member.unused_data
    return output


def _zlib_or_bare(body: bytes) -> int:
    has_header = body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


_gunzip = partial(_members, choose_window=lambda _: zlib.MAX_WBITS | 16)
CODECS = (
    ("gzip", gzip.compress, _gunzip),
    ("deflate", zlib.compress, partial(_members, choose_window=_zlib_or_bare)),
    ("deflate", partial(zlib.compress, wbits=-15), partial(_members, choose_window=_zlib_or_bare)),
    ("br", partial(brotli.compress, quality=4), brotli.decompress),
    ("zstd", zstd.compress, zstd.decompress),
    (
        "gzip, br",
        lambda data: brotli.compress(gzip.compress(data), quality=4),
        lambda body: _gunzip(brotli.decompress(body)),
    ),
)


def seeds() -> Iterator[bytes]:
    """The first byte chooses the codec."""
    texts = (b"", b'data: {"a": 1}\n\n' * 9, bytes(STEP_BYTES), b"ab" * STEP_BYTES + b"c")
    for number, (_, compress, _) in enumerate(CODECS):
        for text in texts:
            yield bytes([number]) + compress(text)
            yield bytes([number]) + compress(text) + compress(b"more")


def check(case: Case) -> None:
    if len(case.body) < 2:
        return
    (encoding, _, decompress), body = CODECS[case.body[0] % len(CODECS)], case.body[1:]
    decompressor, got = Decompressor(encoding, 1 << 30), bytearray()
    try:
        for chunk in case.cut(body):
            for step in decompressor.feed(chunk):
                assert len(step) <= 2 * STEP_BYTES, "a step was not bounded"
                got += step
                if len(got) > MAX_BYTES:
                    return
        decompressor.flush()
    except BadEncoding:
        got = None
    try:
        expected = decompress(body)
    except _ERRORS:
        assert got is None, f"corrupt {encoding} was accepted"
    else:
        if got is None:
            is_excused = encoding == "zstd" and _zstd_refuses_a_stream_of(body)
            assert is_excused, f"valid {encoding} was refused"
        else:
            assert got == expected, f"{encoding} gave other bytes"


def _zstd_refuses_a_stream_of(body: bytes) -> bool:
    """The library checks the sizes of blocks and windows only when it has to buffer them."""
    decompressor = zstd.ZstdDecompressor()
    try:
        for byte in body:
            decompressor = zstd.ZstdDecompressor() if decompressor.eof else decompressor
            decompressor.decompress(bytes([byte]))
    except zstd.ZstdError:
        return True
    return False
