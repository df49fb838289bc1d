"""Undoing `content-encoding` a bounded step at a time. A cut-off stream is an error."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STEP_BYTES = 1 << 17
# Even a stream of near-identical events shrinks less than this. A run of one byte shrinks more.
_HIGHEST_HONEST_RATIO = 400
_MOST_LAYERS = 2


class BadEncoding(ValueError):
    """The body cannot be decompressed."""


class _Layer(Protocol):
    finished: bool

    def feed(self, data: bytes) -> Iterator[bytes]: ...


class _Members:
    """One compressed member after another, as gzip and zstd allow."""

    def __init__(self, start: Callable[[bytes], Any]) -> None:
        self.finished = True
        self._start = start
        self._member: Any = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not self.finished:
            if self.finished:
                self._member, self.finished = self._start(data), False
            member = self._member
            output = member.decompress(data, STEP_BYTES)
            self.finished = member.eof
            # zlib hands back the input that it has not used; zstd keeps it.
            data = member.unused_data if member.eof else getattr(member, "unconsumed_tail", b"")
            if output:
                yield output
            elif not data:
                return


class _Brotli:
    def __init__(self) -> None:
        self.finished = False
        self._stream = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        while output := self._stream.process(data, output_buffer_limit=STEP_BYTES):
            data = b""
            yield output
        self.finished = self._stream.is_finished()


def _deflate(data: bytes) -> Any:
    # The standard says zlib, whose first byte names method 8. Some servers send the bare stream.
    return zlib.decompressobj(zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS)


def _gzip() -> _Layer:
    return _Members(lambda _: zlib.decompressobj(zlib.MAX_WBITS | 16))


ENCODINGS: dict[str, Callable[[], _Layer]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": lambda: _Members(_deflate),
    "br": _Brotli,
    "zstd": lambda: _Members(lambda _: zstd.ZstdDecompressor()),
}


class Decompressor:
    """Past `max_inflated_bytes`, a body must have shrunk no more than real data does."""

    def __init__(self, content_encoding: str, max_inflated_bytes: int) -> None:
        names = [name.strip() for name in content_encoding.lower().split(",")]
        names = [name for name in names if name not in ("", "identity")]
        if len(names) > _MOST_LAYERS or not ENCODINGS.keys() >= set(names):
            raise BadEncoding("a content-encoding other than gzip, deflate, br and zstd")
        self._layers = [ENCODINGS[name]() for name in reversed(names)]
        self._allowance = max_inflated_bytes
        self._started = False

    @property
    def is_identity(self) -> bool:
        return not self._layers

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        return self._inflate(chunk) if self._layers else (chunk,)

    def flush(self) -> None:
        if self._started and not all(layer.finished for layer in self._layers):
            raise BadEncoding("compressed data that is cut off")

    def _inflate(self, chunk: bytes) -> Iterator[bytes]:
        self._started |= bool(chunk)
        self._allowance += len(chunk) * _HIGHEST_HONEST_RATIO
        try:
            yield from self._through(self._layers, chunk)
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise BadEncoding("corrupt compressed data") from None

    def _through(self, layers: list[_Layer], data: bytes) -> Iterator[bytes]:
        for output in layers[0].feed(data):
            self._allowance -= len(output)
            if self._allowance < 0:
                raise BadEncoding("a decompression bomb (max_inflated_bytes)")
            if len(layers) > 1:
                yield b""  # the caller may pause here even if the next layer gives nothing
                yield from self._through(layers[1:], output)
            else:
                yield output
