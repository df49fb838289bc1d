"""The client's side of one request, over ASGI."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.request.outgoing import too_large
from ibexd.errors import Refused, RequestFailed

Headers = list[tuple[bytes, bytes]]
Message = dict[str, Any]

SLOW_WRITE_SECONDS = 0.05
# Closing on a client that is still sending resets the connection, and can cost it our answer.
_LINGER_SECONDS = 5


class ClientLeft(RequestFailed):
    code = ""
    outcome = "client_left"


class Client:
    def __init__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
        request_id: str,
    ) -> None:
        self.scope = scope
        self.method: str = scope["method"]
        self.headers: Headers = scope["headers"]
        self.status = 0
        self.began_at: float | None = None
        self.is_answered = False
        self.slow_writes = 0
        self._by_name: dict[bytes, bytes] = dict(self.headers)
        self._receive = receive
        self._send = send
        self.request_id = request_id
        self._is_sending = True

    def header(self, name: bytes) -> str:
        return self._by_name.get(name, b"").decode("latin-1")

    async def read_body(self, max_bytes: int, seconds: float) -> bytes:
        if int(self.header(b"content-length") or 0) > max_bytes:
            raise too_large(max_bytes)
        parts, size = [], 0
        with trio.move_on_after(seconds):
            while self._is_sending:
                parts.append(await self._next_part())
                size += len(parts[-1])
                if size > max_bytes:
                    raise too_large(max_bytes)
            return b"".join(parts)
        self._is_sending = False
        message = f"the request body took over {seconds:g} s (request_body_seconds)"
        raise Refused(message, status=408, code="request_timeout")

    async def _next_part(self) -> bytes:
        message = await self._receive()
        self._is_sending = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientLeft("the client left")
        return bytes(message["body"])

    async def cancel_on_leaving(self, request: trio.CancelScope) -> None:
        """A write succeeds after the client has gone, so only this shows that it has."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.is_answered:
            request.cancel()

    async def begin(self, status: int, headers: Headers) -> None:
        self.status, self.began_at = status, trio.current_time()
        headers = [*headers, (b"x-ibex-request-id", self.request_id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, is_last: bool) -> None:
        """A reply that never gets its last write is cut."""
        started = trio.current_time()
        try:
            if data:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        finally:
            self.slow_writes += trio.current_time() - started >= SLOW_WRITE_SECONDS
        if is_last:
            self.is_answered = True
            await self._send({"type": "http.response.body"})

    async def refuse(self, failure: RequestFailed, dialect: Dialect) -> None:
        body = json.dumps(dialect.error(failure)).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if failure.status in (429, 503):
            headers.append((b"retry-after", b"1"))
        if failure.status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        if not failure.retryable:
            headers.append((b"x-should-retry", b"false"))
        await self.begin(failure.status, headers)
        await self.write(body, is_last=False)
        with trio.move_on_after(_LINGER_SECONDS):
            try:
                while self._is_sending:
                    await self._next_part()
            except ClientLeft:
                pass
        await self.write(b"", is_last=True)
