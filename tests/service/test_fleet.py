"""The shipped configurations for a fleet, with only their addresses and pace changed."""

import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.apis import chat_stream
from tests.support.daemon import CHAT, Gate, Stream, free_address, live_streams, refuses
from tests.support.upstream import eventually

CONFIG = Path(__file__).parents[2] / "config"
SHIPPED_HOSTS = {"a": "192.0.2.11", "b": "192.0.2.12"}
PATH = f"{os.environ['PATH']}:/usr/sbin"


def adapted(shipped, folder, changes):
    text = shipped.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    assert "192.0.2." not in text
    (folder / shipped.name).write_text(text)
    return folder / shipped.name


@pytest.fixture
def run():
    with ExitStack() as running:

        def run(name, *arguments):
            program = shutil.which(name, path=PATH) or pytest.skip(f"needs Debian's {name}")
            process = subprocess.Popen([program, *arguments])
            running.callback(process.wait)
            running.callback(process.kill)

        yield run


class Fleet:
    def __init__(self, launch, run, folder):
        self._launch, self._run, self._folder = launch, run, folder
        started = {name: launch("--state-dir", folder / name) for name in SHIPPED_HOSTS}
        self.instances = {name: each.ready() for name, each in started.items()}
        front = free_address()
        self.url = f"http://{front}"
        changes = {
            "bind :8080": f"bind {front}",
            "/run/haproxy/admin.sock": f"{folder}/admin.sock",
            "log /dev/log": "log stdout",
            "maxconn 8000": "maxconn 400",
            "inter 1s": "inter 200ms",
        }
        for name, each in self.instances.items():
            ours = f"{each.url[7:]} port {httpx.URL(each.admin_url).port}"
            changes[f"{SHIPPED_HOSTS[name]}:8787 port 8788"] = ours
        config = adapted(CONFIG / "haproxy.cfg", folder, changes)
        # A check may take longer than the quickened interval.
        config.write_text(config.read_text() + "    timeout check 5s\n")
        run("haproxy", "-db", "-f", config)
        eventually(lambda: not refuses(self.url))

    def tell_haproxy(self, command):
        with socket.socket(socket.AF_UNIX) as runtime:
            runtime.connect(f"{self._folder}/admin.sock")
            runtime.sendall(f"{command}\n".encode())
            return runtime.makefile().read()

    def status(self, name):
        rows = [line.split(",") for line in self.tell_haproxy("show stat").splitlines()]
        return next(row[rows[0].index("status")] for row in rows if row[:2] == ["ibexd", name])

    def start_again(self, name):
        old = self.instances[name]
        ports = "--listen", old.url[7:], "--admin-listen", old.admin_url[7:]
        self.instances[name] = self._launch("--state-dir", self._folder / name, *ports).ready()

    def start_prometheus(self):
        changes = {
            f"{SHIPPED_HOSTS[name]}:8788": each.admin_url[7:]
            for name, each in self.instances.items()
        }
        changes |= {"15s": "250ms", "alerts.yml": str(CONFIG / "prometheus/alerts.yml")}
        self._prometheus = free_address()
        self._run(
            "prometheus",
            f"--config.file={adapted(CONFIG / 'prometheus/prometheus.yml', self._folder, changes)}",
            f"--storage.tsdb.path={self._folder}/tsdb",
            f"--web.listen-address={self._prometheus}",
        )

    def query(self, expression):
        url = f"http://{self._prometheus}/api/v1/query"
        with suppress(httpx.HTTPError):  # it is still starting
            answer = httpx.get(url, params={"query": expression}, trust_env=False)
            return answer.raise_for_status().json()["data"]["result"]
        return []


@pytest.fixture
def fleet(launch, run, tmp_path):
    return Fleet(launch, run, tmp_path)


def test_a_rolling_restart_breaks_no_stream(fleet, upstream):
    upstream.script = Gate()
    fleet.start_prometheus()
    eventually(lambda: fleet.query("sum(up) == 2"), 30)
    done = threading.Event()

    def keep_asking():
        replies = []
        with httpx.Client(base_url=fleet.url, trust_env=False, timeout=20) as client:
            while not done.wait(0.01):
                replies.append(client.post(CHAT, json={"model": "m", "stream": True}))
        return replies

    with ThreadPoolExecutor() as pool, ExitStack() as afterwards:
        afterwards.callback(done.set)
        traffic = pool.submit(keep_asking)
        for name, old in list(fleet.instances.items()):
            upstream.script = gate = Gate()
            streams = live_streams(fleet.url, 40)
            eventually(lambda: fleet.query("min(ibex_proxy_open_requests) >= 10"))

            fleet.tell_haproxy(f"set server ibexd/{name} state drain")
            streams += live_streams(fleet.url, 10)
            old.send(signal.SIGTERM)
            eventually(lambda old=old: refuses(old.url))
            gate.open()
            assert [stream.text() for stream in streams] == [gate.text] * 50
            assert old.wait() == 0

            fleet.start_again(name)
            fleet.tell_haproxy(f"set server ibexd/{name} state ready")
            eventually(lambda name=name: fleet.status(name) == "UP")

    replies = traffic.result()
    assert {(each.status_code, each.content.endswith(b"[DONE]\n\n")) for each in replies} == {
        (200, True)
    }
    assert eventually(lambda: fleet.query("sum(up) == 2"))
    assert fleet.query("sum(min_over_time(up[1m])) == 0")  # it saw both go
    assert not fleet.query('max_over_time(ibex_proxy_requests_total{outcome!="ok"}[1m])')


def dies(peer):
    peer.head()
    peer.send(*chat_stream(["Some words ", "and more"])[:2])
    peer.die()


def test_a_cut_stays_a_cut_and_a_dead_instance_is_passed_over(fleet, upstream, gate):
    upstream.script = dies
    assert Stream(fleet.url).begun().text() is None
    assert len(upstream.requests) == 1  # and it was not sent again

    upstream.script = gate
    streams = live_streams(fleet.url, 2)
    fleet.instances["a"].send(signal.SIGKILL)
    fleet.instances["a"].wait()
    gate.open()
    assert {stream.text() for stream in streams} == {None, gate.text}
    assert [Stream(fleet.url).text() for _ in range(4)] == [gate.text] * 4


def test_the_documented_nginx_settings_stream_and_pass_a_cut_on(
    launch, run, upstream, gate, tmp_path
):
    location = re.search(r"(?s)```nginx(.*?)```", (CONFIG.parent / "docs/fleet.md").read_text())[1]
    url = f"http://{free_address()}"
    scratch = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{each}_temp_path {each};" for each in scratch)}
            upstream ibexd {{ server {launch().ready().url[7:]}; }}
            server {{ listen {url[7:]}; {location} }}
        }}
    """)
    run("nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")
    eventually(lambda: not refuses(url))

    stream = Stream(url).begun()
    gate.open()
    assert stream.text() == gate.text
    upstream.script = dies
    assert Stream(url).begun().text() is None
