"""The daemon as a real process, and streams that stay open while things happen to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import httpx
import psutil

from tests.support.apis import chat_stream, chat_text, events_of
from tests.support.upstream import eventually

IBEXD = (sys.executable, "-m", "ibexd")
ANY_PORTS = ("--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
CHAT = "/v1/chat/completions"


class Daemon:
    """A context manager. `wrapper` is a command that starts the daemon by `exec`."""

    def __init__(self, *arguments, env=(), wrapper=(), stdin=None):
        self.process = subprocess.Popen(
            [*wrapper, *IBEXD, *ANY_PORTS, *map(str, arguments)],
            stdin=stdin,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | dict(env),
            start_new_session=True,
        )
        self.lines = []
        self.http = httpx.Client(
            timeout=20, trust_env=False, verify=False, headers={"connection": "close"}
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stderr:
            for line in self.process.stderr:
                self.lines.append(line.rstrip("\n"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        if self.process.poll() is None:
            for number in (signal.SIGTERM, signal.SIGINT):
                self.process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(15)
            self.process.kill()
        self.wait()

    def ready(self):
        addresses = self.says(r"serving on (\S+).* \(admin on (\S+)\)")
        self.url, self.admin_url = addresses.groups()
        return self

    def says(self, pattern, since=0):
        """Waits for a line of stderr."""

        def found():
            had_ended = not self._reader.is_alive()
            match = re.search(pattern, "\n".join(self.lines[since:]))
            assert match or not had_ended, self.lines
            return match

        return eventually(found, 30)

    def send(self, number):
        self.process.send_signal(number)

    def reload(self):
        """The line that gives the result."""
        since = len(self.lines)
        self.send(signal.SIGHUP)
        return self.says(r"(reloaded the|kept the old) configuration.*", since)[0]

    def wait(self):
        """The exit status, once the workers have ended too."""
        status = self.process.wait(30)
        self._reader.join(30)
        assert not self._reader.is_alive()
        assert not any("Traceback" in line for line in self.lines), self.lines
        return status

    def workers(self):
        return [each.pid for each in psutil.Process(self.process.pid).children()]

    def post(self, path=CHAT, **more):
        return self.http.post(self.url + path, json={"model": "m", "stream": True}, **more)

    def text(self, path=CHAT, **more):
        return chat_text(events_of(self.post(path, **more).raise_for_status().content))

    def metric(self, name):
        """The sum of a metric's series."""
        page = self.http.get(f"{self.admin_url}/metrics").text
        return sum(map(float, re.findall(rf"^ibex_proxy_{name}\b.* (\S+)$", page, re.MULTILINE)))


class Gate:
    """An upstream's script. The reply to a `Stream` stops halfway until `open` is called."""

    def __init__(self, before="The code is ", after="TK-1234."):
        self.text = before + after
        self._events = chat_stream([before, after])
        self._opened = threading.Event()
        self.open = self._opened.set

    def __call__(self, peer):
        peer.head()
        peer.send(*self._events[:2])
        if peer.request.json["model"] == "waits":
            self._opened.wait(60)
        peer.send(*self._events[2:])
        peer.end()


class Stream:
    """A request that has been sent."""

    def __init__(self, url, path=CHAT):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
        self._connection.request("POST", path, json.dumps({"model": "waits", "stream": True}))
        self._response = None

    def begun(self):
        self._response = self._response or self._connection.getresponse()
        assert self._response.status == 200
        return self

    def text(self):
        """Reads to the end. None if the reply was cut."""
        with contextlib.closing(self._connection):
            try:
                body = self.begun()._response.read()
            except (http.client.IncompleteRead, ConnectionError):
                return None
        assert body.endswith(b"data: [DONE]\n\n")
        return chat_text(events_of(body))


def live_streams(url, count, path=CHAT):
    return [stream.begun() for stream in [Stream(url, path) for _ in range(count)]]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def refuses(url):
    parts = urlsplit(url)
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except ConnectionError:
        return True
    return False
