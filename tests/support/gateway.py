"""The whole daemon but for its process: a real worker on real sockets, in a thread."""

import socket
import threading

import httpx
import trio

from ibexd.config.load import load_config
from ibexd.log.errors import UnknownRequest
from ibexd.log.query import LogReader
from ibexd.service.worker import Worker
from tests.support.upstream import eventually


def write_config(folder, agents, server=""):
    (folder / "agents").mkdir(parents=True, exist_ok=True)
    (folder / "ibexd.toml").write_text(server)
    for name, text in agents.items():
        (folder / "agents" / f"{name}.toml").write_text(text)
    return folder


class RunningGateway:
    def __init__(self, config_dir, state_dir):
        self.state_dir = state_dir
        self.worker = Worker(load_config(config_dir), state_dir)
        proxy, admin = (socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2))
        self.address = proxy.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}"
        self.admin_url = f"http://127.0.0.1:{admin.getsockname()[1]}"
        self.http = httpx.Client(base_url=self.url, timeout=20, trust_env=False, verify=False)
        started = threading.Event()

        async def run():
            self._token = trio.lowlevel.current_trio_token()
            async with trio.open_nursery() as nursery:
                await nursery.start(self.worker.run, [proxy], [admin])
                started.set()

        self._thread = threading.Thread(target=trio.run, args=(run,), daemon=True)
        self._thread.start()
        assert started.wait(20)

    def stop(self):
        self.http.close()
        if self._thread.is_alive():
            self._token.run_sync_soon(self.worker.drain)
            self._thread.join(40)
            assert not self._thread.is_alive()

    def post(self, path="/v1/chat/completions", body=None, **more):
        return self.http.post(path, json={"model": "m"} if body is None else body, **more)

    def read(self, path="/v1/chat/completions", body=None, **more):
        """A streamed reply's response, what arrived of it, and whether it was cut."""
        body = {"model": "m", "stream": True} if body is None else body
        with self.http.stream("POST", path, json=body, **more) as response:
            received = bytearray()
            try:
                for chunk in response.iter_raw():
                    received += chunk
            except httpx.TransportError:
                return response, bytes(received), True
        return response, bytes(received), False

    def connect(self, request=b""):
        sock = socket.create_connection(self.address, timeout=10)
        sock.sendall(request)
        return sock

    def logged(self, response):
        """The log's entry for a response, once it is there."""

        def find():
            with LogReader(self.state_dir) as reader:
                try:
                    return reader.get(response.headers["x-ibex-request-id"])
                except UnknownRequest:
                    return None

        return eventually(find)

    def last_record(self):
        def find():
            with LogReader(self.state_dir) as reader:
                return reader.page().entries

        return eventually(find)[0].request

    def metrics(self):
        return self.http.get(f"{self.admin_url}/metrics").text


def raw_post(
    body=b'{"model":"m","stream":true}', path="/v1/chat/completions", version="1.1", extra=""
):
    head = (
        f"POST {path} HTTP/{version}\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n{extra}"
    )
    return f"{head}\r\n".encode() + body


def read_until(sock, marker=None):
    """Read up to a marker, or to the end."""
    received = b""
    while not (marker and marker in received) and (chunk := sock.recv(1 << 16)):
        received += chunk
    return received
