"""A loopback HTTP server that plays a judge, a webhook or a trace collector."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Answer(NamedTuple):
    body: object = b""  # bytes, or anything that JSON can hold
    status: int = 200
    headers: tuple = ()


def completion(content, finish_reason="stop"):
    content = content if isinstance(content, str | None) else json.dumps(content)
    return Answer({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]})


class Receiver(ThreadingHTTPServer):
    """`answer` is an `Answer`, or a function from a `Call` to one. A closed `gate` delays it."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.calls = []
        self.gate = threading.Event()
        self.gate.set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = Call(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
        self.server.calls.append(call)
        self.server.gate.wait()
        answer = self.server.answer
        body, status, headers = answer(call) if callable(answer) else answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in [*headers, ("content-length", len(body))]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def receiver(answer=None):
    with Receiver(answer or Answer()) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.gate.set()
            server.shutdown()


def closed_url():
    """Where a receiver of ours was a moment ago."""
    with receiver() as server:
        return server.url
