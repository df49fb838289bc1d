import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import Stream, free_address, live_streams
from tests.support.upstream import eventually

UNITS = Path(__file__).parents[2] / "systemd"
needs_systemd = pytest.mark.skipif(
    not (shutil.which("systemd-analyze") and shutil.which("systemd-socket-activate")),
    reason="needs systemd's tools (Debian: systemd)",
)


class Manager(socket.socket):
    """A service manager's end of sd_notify."""

    def __init__(self, address):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.bind(re.sub("^@", "\0", address))
        self.settimeout(20)
        self.env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "1000000"}

    def hear(self):
        return dict(line.split("=", 1) for line in self.recv(4096).decode().split("\n"))

    def next_state(self):
        while "WATCHDOG" in (message := self.hear()):
            pass
        return message

    def hears_a_beat(self):
        """Whether one comes from now on, within the watchdog's period."""
        while select.select([self], [], [], 0)[0]:
            self.hear()
        return bool(select.select([self], [], [], 1)[0]) and self.hear() == {"WATCHDOG": "1"}


@pytest.fixture
def manager(tmp_path):
    with Manager(str(tmp_path / "notify")) as manager:
        yield manager


@needs_systemd
def test_the_units_are_valid_and_hardened(tmp_path):
    for unit in UNITS.iterdir():
        text = unit.read_text().replace("/opt/ibexd/bin/ibexd", f"{sys.executable} -m ibexd")
        (tmp_path / unit.name).write_text(text)

    def analyze(*arguments):
        command = ["systemd-analyze", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    verified = analyze("verify", "./ibexd.service", "./ibexd.socket")
    assert verified.stdout + verified.stderr == ""
    report = analyze("security", "--offline=true", "./ibexd.service").stdout
    assert float(re.search(r"exposure level for \S+: (\S+)", report)[1]) <= 1.5


def test_the_manager_hears_of_each_state(launch, configure, gate, manager, workers):
    daemon = launch(*workers, env=manager.env)
    assert manager.next_state() == {"READY": "1", "STATUS": f"serving on {daemon.ready().url}"}
    assert manager.hears_a_beat()

    for agent, result in [("", "reloaded"), ("not TOML", "kept the old")]:
        configure(agent)
        asked = time.monotonic()
        daemon.send(signal.SIGHUP)
        reloading, ready = manager.next_state(), manager.next_state()
        assert reloading["RELOADING"] == ready["READY"] == "1"
        assert asked <= int(reloading["MONOTONIC_USEC"]) / 1e6 <= time.monotonic()
        assert ready["STATUS"].startswith(result)

    stream = Stream(daemon.url).begun()
    daemon.send(signal.SIGTERM)
    assert manager.next_state()["STOPPING"] == "1"
    assert manager.hears_a_beat()  # a drain may outlast the watchdog's period
    gate.open()
    assert stream.text() == gate.text


def test_a_stuck_event_loop_stops_the_beats(launch, configure, tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import time\n"
        "class Stage:\n"
        "    def feed(self, delta): time.sleep(60); return 0, ()\n"
        "    def flush(self): return 0, ()\n"
    )
    configure("[[guard.stages]]\npath = 'stuck:Stage'")
    with Manager(f"@ibexd-test-{os.getpid()}") as manager:
        daemon = launch(env=manager.env | {"PYTHONPATH": str(tmp_path)}).ready()
        assert manager.next_state()["READY"] == "1"
        assert manager.hears_a_beat()
        stream = Stream(daemon.url)
        eventually(lambda: not manager.hears_a_beat())
        daemon.send(signal.SIGKILL)
        assert stream.text() is None


def test_a_stuck_worker_is_replaced_while_the_beats_go_on(launch, gate, manager):
    daemon = launch("--workers", 2, env=manager.env).ready()
    manager.next_state()
    stuck = daemon.workers()[0]
    psutil.Process(stuck).suspend()
    assert manager.hears_a_beat()
    daemon.says(f"worker {stuck} does not answer")
    eventually(lambda: len(set(daemon.workers()) - {stuck}) == 2)
    assert daemon.text() == gate.text


@pytest.fixture
def activate(launch):
    """Starts the daemon as a socket unit does, on sockets that outlive it."""

    def activate(listener, *arguments):
        # The tool passes on the sockets that it is passed, from descriptor 3.
        hand_over = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'
        wrapper = ["sh", "-c", hand_over, "sh", "systemd-socket-activate"]
        return launch(*arguments, wrapper=wrapper, stdin=listener)

    return activate


@needs_systemd
def test_200_streams_through_a_socket_activated_restart(activate, gate, workers):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        old = activate(listener, *workers)
        draining = live_streams(url, 200)
        assert old.ready().url == url

        old.send(signal.SIGTERM)
        old.says("stopping")
        during = [Stream(url) for _ in range(100)]
        gate.open()
        assert [stream.text() for stream in draining] == [gate.text] * 200
        assert old.wait() == 0

        between = [Stream(url) for _ in range(100)]
        activate(listener, *workers)
        assert [stream.text() for stream in during + between] == [gate.text] * 200


def activated(launch, *options):
    daemon = launch(wrapper=["systemd-socket-activate", *options])
    port = int(daemon.says(r"Listening on \S+:(\d+) as 3")[1])
    socket.create_connection(("127.0.0.1", port)).close()
    return daemon


@needs_systemd
def test_passed_sockets_are_told_apart_by_name(launch, gate):
    admin, proxy = free_address(), free_address()
    daemon = activated(launch, "-l", admin, "-l", proxy, "--fdname=admin:proxy").ready()
    assert (daemon.url, daemon.admin_url) == (f"http://{proxy}", f"http://{admin}")
    assert daemon.text() == gate.text


@needs_systemd
def test_the_rule_on_keys_applies_to_the_passed_socket(launch, configure):
    everywhere = "-l", free_address().replace("127.0.0.1", "0.0.0.0")
    refused = activated(launch, *everywhere)
    assert refused.wait() == 1
    assert "the agent 'default' has no keys" in refused.lines[-1]

    configure(f"keys_sha256 = ['{'0' * 64}']")
    daemon = activated(launch, *everywhere).ready()
    daemon.url = daemon.url.replace("0.0.0.0", "127.0.0.1")
    configure()
    assert "kept the old configuration: the agent 'default' has no keys" in daemon.reload()
    assert daemon.post().status_code == 401


@needs_systemd
def test_a_passed_socket_of_the_wrong_kind(activate):
    ours, passed = socket.socketpair()
    with ours, passed:
        ours.send(b"wake up")
        daemon = activate(passed)
        assert daemon.wait() == 1
    assert "is not a listening stream socket" in daemon.lines[-1]
