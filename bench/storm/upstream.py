"""The upstream, which does to each request what its trip says."""

import json
import re
import zlib
from contextlib import suppress

import h11
import trio

from bench.storm.planted import Keys
from bench.storm.sockets import GONE, next_event, reset, until_closed
from bench.storm.trip import BROKEN_UPSTREAMS, TRIP_HEADER, Trip
from tests.support.strategies import random_cut
from tests.support.upstream import JSON

_LAST_CHUNK = b"0\r\n\r\n"
_PLACEHOLDER = re.compile(r"\[MASKED:[^]]+\]")
_FLOOD_LIMIT_BYTES = 64 << 20  # several times what the kernel's buffers can take on the way
_INVALID_DEFLATE_BLOCK = b"\xff" * 8


class Upstream:
    def __init__(self, trips: dict[int, Trip], keys: Keys) -> None:
        self.connections = 0
        self._trips = trips
        self._keys = keys

    async def serve(self, stream: trio.SocketStream) -> None:
        self.connections += 1
        try:
            with suppress(*GONE):
                while await self._exchange(stream):
                    pass
        finally:
            self.connections -= 1

    async def _exchange(self, stream: trio.SocketStream) -> bool:
        """Whether the connection can take another request."""
        parser, body = h11.Connection(h11.SERVER), b""
        if not isinstance(request := await next_event(stream, parser), h11.Request):
            return False
        while isinstance(part := await next_event(stream, parser), h11.Data):
            body += part.data
        if not (trip := self._trips.get(int(dict(request.headers)[TRIP_HEADER]))):
            return False  # its client has left already
        if self._keys.found_in(body):
            trip.faults.append("a masked value reached the upstream")
        streams = b":stream" in request.target or json.loads(body).get("stream", False)
        echo = "".join(_PLACEHOLDER.findall(body.decode()))
        try:
            return await _Reply(stream, trip, echo, streams=streams).send()
        finally:
            trip.upstream_is_done.set()


class _Reply:
    def __init__(self, stream: trio.SocketStream, trip: Trip, echo: str, *, streams: bool) -> None:
        self._stream, self._trip, self._rng = stream, trip, trip.upstream_rng
        self._streams = streams and trip.upstream != "reports an error"
        self._text = trip.text(trip.key.value, echo)
        self._is_gzip = trip.upstream == "corrupts gzip" or self._rng.random() < 0.2
        self._gzip = zlib.compressobj(wbits=31)

    async def send(self) -> bool:
        manner = self._trip.upstream
        if manner == "floods":
            await self._flood()
            return False
        if manner in BROKEN_UPSTREAMS:
            return await self._break(manner)
        await self._begin(self._body())
        # In one write, since nothing could tell a later one from the next request's answer.
        surplus = self._head() + _chunk(self._body()) if manner == "answers twice" else b""
        await self._stream.send_all(self._end() + surplus)
        return True

    async def _break(self, manner: str) -> bool:
        is_mid_reply = manner in ("ends early", "sends rubbish", "corrupts gzip")
        if is_mid_reply or self._rng.random() < 0.8:
            await self._begin(self._unfinished_body())
        match manner:
            case "resets":
                reset(self._stream)
            case "hangs":
                await until_closed(self._stream)
            case "sends bad HTTP":
                await self._stream.send_all(b"\0" + self._rng.randbytes(200))
                await until_closed(self._stream)
            case "ends early":
                await self._stream.send_all(self._end())
            case "sends rubbish":
                await self._stream.send_all(self._encoded(self._rng.randbytes(200)) + self._end())
            case "corrupts gzip":
                await self._stream.send_all(_chunk(_INVALID_DEFLATE_BLOCK) + _LAST_CHUNK)
        return is_mid_reply

    async def _flood(self) -> None:
        self._is_gzip = False  # or the buffers would hold a thousand times as much
        events = self._trip.format.stream.stream([self._text + " on and on " * 2000])
        first = next(n for n, event in enumerate(events) if b"<trip" in event)
        await self._begin(b"".join(events[:first]))
        for _ in range(_FLOOD_LIMIT_BYTES // len(events[first])):
            await self._stream.send_all(self._encoded(events[first]))
        self._trip.faults.append("a stalled client did not hold the upstream back")

    def _body(self) -> bytes:
        trip = self._trip
        if self._streams:
            return b"".join(trip.format.stream.stream(random_cut(self._text, self._rng, 14)))
        if trip.upstream == "reports an error":
            return json.dumps({"error": {"message": self._text}}).encode()
        return json.dumps(trip.format.whole(self._text)).encode()

    def _unfinished_body(self) -> bytes:
        """It stops inside the key more often than not, and between events as often as not."""
        text, key, rng = self._text, self._trip.key.value, self._rng

        def somewhere_in(whole: str) -> int:
            inside_key = whole.index(key) + rng.randrange(1, len(key))
            return inside_key if rng.random() < 0.7 else rng.randrange(1, len(whole))

        if not self._streams:
            body = self._body().decode()
            return body[: somewhere_in(body)].encode()
        deltas = random_cut(text[: somewhere_in(text)], rng, 14)
        events = self._trip.format.stream.stream([*deltas, "STOP HERE"])
        stop = next(n for n, event in enumerate(events) if b"STOP HERE" in event)
        body = b"".join(events[:stop])
        return body[: len(body) - rng.choice((0, rng.randrange(len(events[stop - 1]))))]

    async def _begin(self, body: bytes) -> None:
        rng = self._rng
        await self._stream.send_all(self._head())
        pause = rng.choice((0, 0.002, 0.02))
        for piece in random_cut(body, rng, rng.choice((300, 1000, 10_000))):
            await trio.sleep(pause)
            await self._stream.send_all(self._encoded(piece))

    def _head(self) -> bytes:
        trip = self._trip
        lines = [
            f"HTTP/1.1 {500 if trip.upstream == 'reports an error' else 200} X",
            f"content-type: {trip.format.stream.content_type if self._streams else JSON}",
            f"content-encoding: {'gzip' if self._is_gzip else 'identity'}",
            f"{TRIP_HEADER.decode()}: {trip.number}",
            "transfer-encoding: chunked",
        ]
        return "\r\n".join([*lines, "", ""]).encode()

    def _encoded(self, data: bytes) -> bytes:
        if self._is_gzip:
            data = self._gzip.compress(data) + self._gzip.flush(zlib.Z_SYNC_FLUSH)
        return _chunk(data)

    def _end(self) -> bytes:
        return (_chunk(self._gzip.flush()) if self._is_gzip else b"") + _LAST_CHUNK


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
