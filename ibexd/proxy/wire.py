"""A connected socket, with or without TLS, that goes to the scheduler only when it must wait.

Trio's streams pass two or three checkpoints for each read and write, and more with TLS. A stream
is thousands of tiny reads and writes, so those were the largest cost of the whole proxy.
"""

import socket
import ssl
import struct
from contextlib import suppress

import trio
from trio.lowlevel import wait_readable, wait_writable

_READ_BYTES = 1 << 16
_NO_DATA = (BlockingIOError, ssl.SSLWantReadError)


class Wire:
    """Errors are `OSError`, or `trio.ClosedResourceError` after another task's `close`."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        with suppress(OSError):  # not every socket is TCP
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = sock
        self._is_tls = False
        self._has_more = False  # TLS may hold data that the kernel no longer shows

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Without a name, act as the server."""
        self._socket = secure = context.wrap_socket(
            self._socket,
            server_side=server_name is None,
            server_hostname=server_name,
            do_handshake_on_connect=False,
        )
        self._is_tls = True
        while True:
            try:
                return secure.do_handshake()
            except ssl.SSLWantReadError:
                await wait_readable(secure)
            except ssl.SSLWantWriteError:
                await wait_writable(secure)

    async def receive(self) -> bytes:
        """What has arrived, or nothing at the end."""
        while True:
            if self._has_more:
                await trio.lowlevel.checkpoint()
            elif self._socket.fileno() < 0:
                raise trio.ClosedResourceError
            else:
                await wait_readable(self._socket)
            self._has_more = False
            try:
                data = self._socket.recv(_READ_BYTES)
            except _NO_DATA:
                continue
            except ssl.SSLWantWriteError:
                await wait_writable(self._socket)
                self._has_more = True
                continue
            return self._with_further_records(data) if self._is_tls and data else data

    def _with_further_records(self, data: bytes) -> bytes:
        """TLS gives one record a call, and a stream sends one for each event."""
        records, size = [data], len(data)
        try:
            while size < _READ_BYTES and (record := self._socket.recv(_READ_BYTES)):
                records.append(record)
                size += len(record)
            self._has_more = True
        except _NO_DATA:
            pass
        except OSError:
            self._has_more = True  # the next call meets it again
        return b"".join(records)

    def send_now(self, data: bytes | memoryview) -> int:
        """Send what fits without waiting, and say how much that was."""
        try:
            return self._socket.send(data)
        except (*_NO_DATA, ssl.SSLWantWriteError):
            return 0

    async def send(self, data: bytes | memoryview, patience: float = float("inf")) -> None:
        """Raises `TimeoutError` if the peer takes nothing for `patience` seconds."""
        rest = memoryview(data)
        while rest := rest[self.send_now(rest) :]:
            with trio.move_on_after(patience) as waiting:
                await wait_writable(self._socket)
            if waiting.cancelled_caught:
                raise TimeoutError

    def is_quiet(self) -> bool:
        """For an idle connection: the peer has neither closed it nor sent anything."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, _NO_DATA)
        return False

    def close(self, *, reset: bool = False) -> None:
        if self._socket.fileno() < 0:
            return
        trio.lowlevel.notify_closing(self._socket)
        with suppress(OSError):
            if reset:
                self._socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            elif isinstance(self._socket, ssl.SSLSocket):
                self._socket.unwrap()  # sends the closing alert; there is no need for the answer
        self._socket.close()
