"""The relay of one reply: three tasks in one nursery.

    upstream -> [read] =events=> [transform] =output=> [write] -> client

Credit on `events` returns when runes are settled, and on `output` when they are written, so a slow
client makes the reader wait. A failure closes the upstream at once and then travels down the
channels behind what was settled before it. When it reaches the writer, the nursery is cancelled.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import httpx
import trio

from ibexd.core.reply.events import Event
from ibexd.core.reply.guard import Guard
from ibexd.core.reply.source import Early, Source
from ibexd.errors import Overflow, RequestFailed
from ibexd.proxy.channel import RuneChannel
from ibexd.proxy.silence import Silence

_LARGE_RUNES = 1 << 15
_QUICK_SECONDS = 0.02


class Sink(Protocol):
    has_begun: bool

    async def write(self, data: bytes, *, is_last: bool) -> None: ...


class _End(NamedTuple):
    failure: RequestFailed | None


class _Output(NamedTuple):
    data: bytes
    runes: int
    end: _End | None


class Relay:
    def __init__(self, source: Source, guard: Guard, max_buffer_runes: int) -> None:
        self._source = source
        self._guard = guard
        self._max_buffer_runes = max_buffer_runes
        self._events = RuneChannel[list[Event] | _End](max_buffer_runes)
        self._output = RuneChannel[_Output](max_buffer_runes)
        self._reading = trio.CancelScope()
        self._failure: RequestFailed | None = None
        self._scans_quickly = False

    async def run(self, upstream: httpx.AsyncByteStream, silence: Silence, sink: Sink) -> None:
        """Raises if the reply did not end honestly. Undecided text is then never written."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read, upstream, silence)
            nursery.start_soon(self._transform)
            nursery.start_soon(self._write, sink, nursery.cancel_scope)
        if self._failure:
            raise self._failure

    async def _read(self, upstream: httpx.AsyncByteStream, silence: Silence) -> None:
        with self._reading:
            end = _End(None)
            try:
                with silence:
                    async for chunk in upstream:
                        await self._send_events(self._source.feed(chunk), silence)
                    await self._send_events(self._source.flush(), silence)
            except RequestFailed as failure:
                end = _End(failure)
            finally:
                await upstream.aclose()
            self._events.send_now(end)

    async def _send_events(self, batches: Iterable[list[Event]], silence: Silence) -> None:
        for step, batch in enumerate(batches):
            if step or not self._events.has_room:
                silence.pause()  # the wait is ours, not the upstream's
                await trio.lowlevel.checkpoint()  # one read can inflate to many steps of work
            if batch or step:  # an empty one can end the held start
                await self._events.send(batch, sum([event.runes for event in batch]))
        silence.restart()

    async def _transform(self) -> None:
        guard, undecided, end = self._guard, 0, None
        while end is None:
            batches = await self._events.receive_all()
            now, arrived = trio.current_time(), undecided
            try:
                for batch in batches:
                    if isinstance(batch, _End):
                        if batch.failure:
                            raise batch.failure
                        guard.finish(now)
                        end = batch
                    else:
                        arrived += (runes := sum([event.runes for event in batch]))
                        if runes > _LARGE_RUNES:
                            await self._feed_large(batch)
                        else:
                            guard.feed(batch, now)
                undecided = guard.undecided_runes
                if undecided >= self._max_buffer_runes:  # no credit could ever return
                    undecided = self._make_room(now)
            except RequestFailed as failure:
                end = _End(failure)
                self._reading.cancel()
            settled = arrived - undecided
            self._events.give_back(settled)
            if isinstance(batches[-1], Early) and not end:
                continue  # a block anywhere in the held start gets its status
            if (data := guard.take()) or end:
                await self._output.send(_Output(data, settled, end), settled)

    def _make_room(self, now: float) -> int:
        self._guard.settle_exactly(now)
        if (undecided := self._guard.undecided_runes) >= self._max_buffer_runes:
            raise Overflow(
                f"over {self._max_buffer_runes} characters could still be part of a match"
                " (max_buffer_runes)"
            )
        return undecided

    async def _feed_large(self, batch: list[Event]) -> None:
        """Text that is dense with matches would stall other streams, so it gets a thread."""
        now = trio.current_time()
        if self._scans_quickly:
            self._guard.feed(batch, now)
        else:
            await trio.to_thread.run_sync(self._guard.feed, batch, now)
        self._scans_quickly = trio.current_time() - now < _QUICK_SECONDS

    async def _write(self, sink: Sink, request: trio.CancelScope) -> None:
        end = None
        while end is None:
            outputs = await self._output.receive_all()
            end = outputs[-1].end
            self._failure = end and end.failure
            # Before the first byte, an error status says more than a part of the reply would.
            if sink.has_begun or not self._failure:
                data = b"".join([output.data for output in outputs])
                await sink.write(data, is_last=end is not None and not self._failure)
            self._output.give_back(sum([output.runes for output in outputs]))
        request.cancel()
