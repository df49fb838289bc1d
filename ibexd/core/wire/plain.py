"""Bodies with no structure: text, which is one lane, and media, which is not read."""

import codecs
from collections.abc import Iterator

from ibexd.core.wire.frame import Frame
from ibexd.errors import RequestFailed, Unreadable, UpstreamFailed


class TextFramer:
    def __init__(self, charset: str, status: int) -> None:
        self._status = status
        self._charset = charset
        self._decode = codecs.getincrementaldecoder(charset)().decode

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        yield self._frame(chunk, is_last=False)

    def flush(self) -> Iterator[Frame]:
        yield self._frame(b"", is_last=True)

    def _frame(self, chunk: bytes, *, is_last: bool) -> Frame:
        try:
            text = self._decode(chunk, is_last)
        except UnicodeDecodeError:
            raise self._not_text() from None
        if "\0" in text:  # binary, or UTF-16, in which no rule would match
            raise self._not_text()
        return Frame(text.encode(self._charset), text, is_last=is_last, charset=self._charset)

    def _not_text(self) -> RequestFailed:
        if self._status >= 400:  # clients decide by the status whether to try again
            message = f"the upstream answered {self._status} with a page that cannot be scanned"
            return UpstreamFailed(message, status=self._status, code=Unreadable.code)
        return Unreadable(
            "the upstream's reply is not JSON, text, audio, image or video, so it cannot be"
            " scanned; to let it through, add its path to guard.unscanned_paths"
        )


class MediaFramer:
    def feed(self, chunk: bytes) -> Iterator[Frame]:
        yield Frame(chunk)

    def flush(self) -> Iterator[Frame]:
        yield Frame(b"", is_last=True)
