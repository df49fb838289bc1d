"""A client, which does what each trip says and keeps its connection for the next if it can."""

import socket
from contextlib import suppress

import h11
import trio

from bench.storm.sockets import GONE, next_event, reset
from bench.storm.trip import DEADLINE_SECONDS, PATIENCE_SECONDS, TRIP_HEADER, Trip
from tests.support.strategies import random_cut

LOOPBACK = "127.0.0.1"


class Client:
    def __init__(self, daemon_port: int) -> None:
        self.port: int | None = None
        self.lost_its_worker = False
        self._daemon_port = daemon_port
        self._stream: trio.SocketStream | None = None

    async def make(self, trip: Trip) -> None:
        with trio.move_on_after(PATIENCE_SECONDS) as patience, suppress(*GONE):
            await self._behave(trip, self._stream or await self._connect())
        if patience.cancelled_caught:
            trip.faults.append("the daemon never let go of it")
        trip.lost_its_worker = self.lost_its_worker
        is_reusable = trip.answer.is_complete and trip.answer.headers.get(b"connection") != b"close"
        if not is_reusable or trip.client.startswith("stops") or trip.client_rng.random() < 0.3:
            self.close(abruptly=trip.client_rng.random() < 0.5)

    def close(self, *, abruptly: bool = False) -> None:
        if self._stream:
            reset(self._stream) if abruptly else self._stream.socket.close()
        self._stream = self.port = None

    async def _connect(self) -> trio.SocketStream:
        sock = trio.socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
        await sock.bind((LOOPBACK, 0))  # so that its port is known before a worker has it
        self.port, self.lost_its_worker = sock.getsockname()[1], False
        self._stream = trio.SocketStream(sock)
        try:
            await sock.connect((LOOPBACK, self._daemon_port))
        except OSError as error:
            raise trio.BrokenResourceError from error
        return self._stream

    async def _behave(self, trip: Trip, stream: trio.SocketStream) -> None:
        rng, parser = trip.client_rng, h11.Connection(h11.CLIENT)
        path, body = trip.format.request(trip.prompt, streams=trip.streams)
        headers = [
            ("host", LOOPBACK),
            ("content-type", "application/json"),
            ("content-length", str(len(body))),
            (TRIP_HEADER, str(trip.number)),
        ]
        head = parser.send(
            h11.Request(method="POST", target=f"/{trip.agent}{path}", headers=headers)
        )
        request = head + body
        match trip.client:
            case "waits":
                await stream.send_all(request)
            case "dribbles":
                await _dribble(stream, random_cut(request, rng, 30), DEADLINE_SECONDS / 8)
            case "stalls":
                await stream.send_all(request)
                while not (trip.upstream_is_done.is_set() or self.lost_its_worker):
                    with trio.move_on_after(DEADLINE_SECONDS):
                        await trip.upstream_is_done.wait()
            case "leaves":
                with trio.move_on_after(rng.choice((0.003, 0.03, 0.3)) * rng.random()):
                    await _dribble(stream, random_cut(request, rng, 500), 0.002)
                    await _read(stream, parser, trip)
                return
            case "stops in headers" | "stops in body":
                # It is never silent for long, so only a deadline for the whole can end it.
                start, end = (
                    (1, len(head)) if "headers" in trip.client else (len(head), len(request))
                )
                await stream.send_all(request[:start])
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_never_finish, stream, request[start : end - 1])
                    with suppress(*GONE):
                        await _read(stream, parser, trip)
                    nursery.cancel_scope.cancel()
                return
        await _read(stream, parser, trip)


async def _dribble(stream: trio.SocketStream, pieces: list[bytes], seconds: float) -> None:
    for piece in pieces:
        await stream.send_all(piece)
        await trio.sleep(seconds / len(pieces))


async def _never_finish(stream: trio.SocketStream, part: bytes) -> None:
    with suppress(*GONE):
        await _dribble(stream, [bytes([byte]) for byte in part], PATIENCE_SECONDS)


async def _read(stream: trio.SocketStream, parser: h11.Connection, trip: Trip) -> None:
    answer = trip.answer
    while not answer.is_complete:
        match event := await next_event(stream, parser):
            case h11.Response():
                answer.status, answer.headers = event.status_code, dict(event.headers)
            case h11.Data():
                answer.body += event.data
            case h11.EndOfMessage():
                answer.is_complete = True
            case _:
                return
    if parser.trailing_data[0]:
        trip.faults.append("more bytes followed the reply")
