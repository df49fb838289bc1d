"""The admin listener's ASGI application.

Health and metrics are answered here. The dashboard is loaded on its first visit, so that the
daemon's start does not wait for Starlette and Jinja.
"""

from collections.abc import Awaitable, Callable, MutableMapping
from pathlib import Path
from typing import Any

import trio

from ibexd.admin.token import Credentials, admin_token
from ibexd.config.load import Config
from ibexd.telemetry import metrics

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_BODY_BYTES = 2 << 20  # the rule tester's longest text in any script, percent-encoded

_PLAIN_TEXT = "text/plain; charset=utf-8"


def create_app(
    state_dir: Path,
    current: Callable[[], Config],
    render_metrics: Callable[[], bytes],
    problems: Callable[[], list[str]],
) -> App:
    """Makes the admin token if there is none yet.

    `problems` is called in the event loop; `current` and `render_metrics` are called in threads.
    """
    credentials = Credentials(admin_token(state_dir))
    dashboard: App | None = None
    loading = trio.Lock()

    def load_dashboard() -> App:
        from ibexd.admin.dashboard import create_dashboard

        return create_dashboard(state_dir, current, credentials)

    async def app(scope: Message, receive: Receive, send: Send) -> None:
        nonlocal dashboard
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        body = await _read_body(receive)
        if len(body) > MAX_BODY_BYTES:
            await _answer(send, 413, b"the body is larger than %d bytes\n" % MAX_BODY_BYTES)
        elif scope["path"] == "/healthz":
            await _answer(send, 200, b"ok\n")
        elif scope["path"] == "/readyz":
            found = "".join(f"{problem}\n" for problem in problems())
            await _answer(send, 503 if found else 200, found.encode(errors="replace") or b"ready\n")
        elif scope["path"] == "/metrics":
            await _answer(
                send, 200, await trio.to_thread.run_sync(render_metrics), metrics.CONTENT_TYPE
            )
        else:
            async with loading:
                dashboard = dashboard or await trio.to_thread.run_sync(load_dashboard)
            await dashboard({**scope, "state": {"body": body}}, receive, send)

    return app


async def _read_body(receive: Receive) -> bytes:
    """Stops keeping just past the limit but reads on, since an unread body hangs hypercorn."""
    body = bytearray()
    while True:
        message = await receive()
        if len(body) <= MAX_BODY_BYTES:
            body += message.get("body", b"")
        if not message.get("more_body"):
            return bytes(body)


async def _answer(send: Send, status: int, body: bytes, content_type: str = _PLAIN_TEXT) -> None:
    headers = [(b"content-type", content_type.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
