"""What the storm's clients and its upstream both do with a socket."""

import socket
import struct
from contextlib import suppress

import h11
import trio

GONE = (trio.BrokenResourceError, h11.RemoteProtocolError)


async def next_event(stream: trio.SocketStream, parser: h11.Connection) -> h11.Event:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await stream.receive_some())
    return event


async def until_closed(stream: trio.SocketStream) -> None:
    with suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass


def reset(stream: trio.SocketStream) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.socket.close()
