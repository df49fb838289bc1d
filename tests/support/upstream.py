"""A scripted upstream on a real socket. It writes exactly the bytes that a test gives it."""

import contextlib
import json
import queue
import select
import socket
import socketserver
import struct
import threading
import time
from dataclasses import dataclass

import h11

SSE = "text/event-stream"
JSON = "application/json"
NDJSON = "application/x-ndjson"


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Peer:
    """The upstream's end of one exchange."""

    def __init__(self, sock, request):
        self.socket = sock
        self.request = request

    def head(self, content_type=SSE, status=200, headers=(), length=None):
        framing = "transfer-encoding: chunked" if length is None else f"content-length: {length}"
        lines = [f"HTTP/1.1 {status} X", framing, *(f"{n}: {v}" for n, v in dict(headers).items())]
        if content_type:
            lines.append(f"content-type: {content_type}")
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def send(self, *chunks):
        for chunk in filter(None, chunks):
            self.socket.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def end(self):
        self.socket.sendall(b"0\r\n\r\n")

    def stream(self, chunks, content_type=SSE, **head):
        self.head(content_type, **head)
        self.send(*chunks)
        self.end()

    def whole(self, body, content_type=JSON, **head):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.head(content_type, length=len(body), **head)
        self.socket.sendall(body)

    def die(self, *, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.socket.close()
        else:
            self.socket.shutdown(socket.SHUT_RDWR)

    def wait_until_closed(self, seconds=10):
        """Whether the other side closed the connection in that time."""
        return bool(select.select([self.socket], [], [], seconds)[0])


class Upstream(socketserver.ThreadingTCPServer):
    """Set `script` to a function of a `Peer`. What it returns is put in `results`."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.tls = tls
        self.script = lambda peer: peer.whole({})
        self.requests = []
        self.results = queue.Queue()
        self.connections = 0
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def streams(self, chunks, content_type=SSE, **head):
        self.script = lambda peer: peer.stream(chunks, content_type, **head)

    def answers(self, body, content_type=JSON, **head):
        self.script = lambda peer: peer.whole(body, content_type, **head)

    def stop(self):
        self.shutdown()
        self.server_close()

    def finish_request(self, sock, address):
        self.connections += 1
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with contextlib.suppress(OSError, h11.ProtocolError), contextlib.ExitStack() as stack:
            if self.tls:
                sock = stack.enter_context(self.tls.wrap_socket(sock, server_side=True))
            while request := read_request(sock):
                self.requests.append(request)
                self.results.put(self.script(Peer(sock, request)))


def read_request(sock):
    parser, head, body = h11.Connection(h11.SERVER, 1 << 20), None, bytearray()
    while True:
        match event := parser.next_event():
            case h11.NEED_DATA:
                parser.receive_data(sock.recv(1 << 16))
            case h11.Request():
                head = event
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                headers = {name.decode(): value.decode() for name, value in head.headers}
                return Request(head.method.decode(), head.target.decode(), headers, bytes(body))
            case _:
                return None


def eventually(condition, seconds=10):
    """Wait for something that another thread or process is about to do."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
