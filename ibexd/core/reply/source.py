"""The upstream's body as events: decompressed, recognised by what it is, and framed."""

from collections.abc import Callable, Iterable, Iterator

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.routes import api_of
from ibexd.core.dialects.shape import Field
from ibexd.core.limits import MIB, Limits
from ibexd.core.reply.events import PLAIN, Event, EventReader, Sift
from ibexd.core.reply.sample import Head, Kind, Sample
from ibexd.core.reply.stencils import Stencils
from ibexd.core.wire.compression import STEP_BYTES, BadEncoding, Decompressor
from ibexd.core.wire.document import FRAGMENT_RUNES, DocumentFramer
from ibexd.core.wire.frame import Frame, Framer
from ibexd.core.wire.jsontext import InvalidJson
from ibexd.core.wire.plain import MediaFramer, TextFramer
from ibexd.core.wire.sequence import SequenceFramer
from ibexd.core.wire.sse import SseFramer
from ibexd.errors import RequestFailed, Unreadable

HELD_BYTES = MIB
"""A body that is not a stream is read this far before any of it is sent."""

_UNGUIDED_BYTES = 4096


class Early(list[Event]):
    """A batch from the held start of a body, with more of that start to follow."""


class Source:
    """Bytes in, batches of events out. Each batch is a bounded amount of work."""

    def __init__(
        self,
        dialect: Dialect,
        head: Head,
        sift: Sift,
        limits: Limits,
        held_bytes: int = HELD_BYTES,
    ) -> None:
        self.kind: Kind | None = None
        self._dialect = dialect
        self._head = head
        self._sift = sift
        self._limits = limits
        self._held_bytes = held_bytes
        self._sample = Sample(dialect, head, held_bytes, limits.max_json_depth)
        self.promises_a_stream = self._sample.promises_a_stream
        self._framer: Framer | None = None
        self._stencils: Stencils | None = None
        self._is_early = False
        self._unframed = 0  # bytes that the framer holds
        self._read: Callable[[Frame], Event] = _unread
        try:
            self._decompressor = Decompressor(head.content_encoding, limits.max_inflated_bytes)
        except BadEncoding as error:
            raise _unreadable(error) from None
        if self.promises_a_stream and dialect.event is None:
            raise _no_dialect()

    @property
    def is_stream(self) -> bool:
        return self.kind in ("sse", "lines", "array")

    def feed(self, chunk: bytes) -> Iterator[list[Event]]:
        return self._batches(self._decompressor.feed(chunk), is_last=False)

    def flush(self) -> Iterator[list[Event]]:
        return self._batches((b"",), is_last=True)

    def _batches(self, steps: Iterable[bytes], *, is_last: bool) -> Iterator[list[Event]]:
        events: list[Event] = []
        try:
            if is_last:
                self._decompressor.flush()
            for data in steps if self._framer else self._once_recognised(steps, is_last):
                if framer := self._framer:
                    self._frame(framer, data, events)
                    for frame in framer.flush() if is_last else ():
                        events.append(self._read(frame))
                yield Early(events) if self._is_early else events
                events = []
        except (RequestFailed, BadEncoding, InvalidJson, UnicodeDecodeError) as error:
            yield events  # what came before the fault is as good as ever
            raise (error if isinstance(error, RequestFailed) else _unreadable(error)) from None

    def _once_recognised(self, steps: Iterable[bytes], is_last: bool) -> Iterator[bytes]:
        """Holds the steps back until it is known what they are."""
        for data in steps:
            if self._framer:
                yield data
                continue
            self._framer = self._recognise(data, is_last)
            if self._framer is None:
                yield b""
                continue
            held = self._sample.take()
            size = len(held) + 1 if is_last else STEP_BYTES
            for start in range(0, len(held) or 1, size):
                self._is_early = start + size < len(held)
                yield held[start : start + size]

    def _frame(self, framer: Framer, data: bytes, events: list[Event]) -> None:
        stencils = self._stencils
        if stencils is None:
            for frame in framer.feed(data):
                events.append(self._read(frame))
            return
        position = 0
        while position < len(data):
            if not self._unframed:
                position = stencils.read(data, position, events)
                if position == len(data):
                    return
            # The framer takes any cut, so give it only up to where the stencil might fit again.
            end = data.find(stencils.opening, position + 1) if stencils.opening else -1
            piece = data[position : end if end > 0 else position + _UNGUIDED_BYTES]
            position += len(piece)
            self._unframed += len(piece)
            for frame in framer.feed(piece):
                self._unframed -= len(frame.raw)
                event = self._read(frame)
                if not event.runes:
                    self._check_api(frame)
                events.append(event)
                stencils.learn(event)

    def _check_api(self, frame: Frame) -> None:
        """Another API's deltas would pass one by one, as whole values."""
        api = api_of(frame.value)
        if api not in (None, self._dialect.name):
            raise Unreadable(
                f"the upstream sent a {api} stream on a route of the {self._dialect.name} API, so"
                " it cannot be scanned; to let it through, add its path to guard.unscanned_paths",
                code="unknown_stream",
            )

    def _recognise(self, data: bytes, is_last: bool) -> Framer | None:
        self.kind = self._sample.add(data, is_last=is_last)
        if self.kind is None:
            return None

        limits = self._limits.max_event_bytes, self._limits.max_json_depth
        if self.kind == "media":
            return MediaFramer()
        if self.kind == "text":
            self._read = _plain
            return TextFramer(self._sample.charset, self._head.status)
        if self.kind == "json":
            self._read = EventReader(self._dialect.document, self._sift).read
            # A body that has ended is one frame, so that any edit can reach any of it.
            size = len(self._sample) + 1 if is_last else min(FRAGMENT_RUNES, self._held_bytes)
            return DocumentFramer(*limits, size)
        if self._dialect.event is None:
            raise _no_dialect()
        self._read = EventReader(self._dialect.event, self._sift).read
        self._stencils = Stencils(self._dialect.event, self._limits.max_event_bytes)
        if self.kind == "sse":
            return SseFramer(*limits)
        return SequenceFramer(*limits, in_array=self.kind == "array")


def _plain(frame: Frame) -> Event:
    return Event(frame, [Field(PLAIN, 0, (), frame.text)], len(frame.text))


def _unread(frame: Frame) -> Event:
    return Event(frame, [])


def _unreadable(error: Exception) -> Unreadable:
    cause = "invalid UTF-8" if isinstance(error, UnicodeDecodeError) else error
    return Unreadable(f"the upstream's reply cannot be scanned: it has {cause}")


def _no_dialect() -> Unreadable:
    return Unreadable(
        "the upstream sent a stream on a route whose format ibexd does not know, so it cannot be"
        " scanned; to let it through, add its path to guard.unscanned_paths",
        code="unknown_stream",
    )
