import os
import signal

from msgspec import structs

from ibexd.config.load import load_config
from ibexd.config.traces import TraceSettings
from ibexd.log.query import LogReader
from ibexd.service.setup import FIXED_AT_START, keep_fixed
from tests.support.daemon import Stream, live_streams, refuses
from tests.support.upstream import eventually

QUARANTINE = '[guard]\nquarantine_file = "words.txt"'
REDACTED = "The code is [REDACTED:quarantine]."


def logged_outcomes(tmp_path):
    with LogReader(tmp_path / "state") as reader:
        return [entry.request.outcome for entry in reader.page().entries]


def test_200_streams_keep_their_policy_through_reloads(launch, configure, gate, workers):
    daemon = launch(*workers).ready()
    before = live_streams(daemon.url, 200)

    (configure(QUARANTINE) / "words.txt").write_text("tk-1234\n")
    assert daemon.reload().startswith("reloaded")
    after = live_streams(daemon.url, 40)

    configure("[guard]\npaks = []")
    assert "default.toml: guard: unknown key 'paks'; did you mean 'packs'?" in daemon.reload()
    after += live_streams(daemon.url, 40)

    gate.open()
    assert [stream.text() for stream in before] == [gate.text] * 200
    assert [stream.text() for stream in after] == [REDACTED] * 80


def test_a_slow_reload_delays_neither_requests_nor_the_stop(launch, configure, gate):
    daemon = launch().ready()
    os.mkfifo(slow := configure(QUARANTINE) / "words.txt")
    daemon.send(signal.SIGHUP)
    with slow.open("w"):  # returns when the daemon is reading it
        assert daemon.text() == gate.text
        daemon.send(signal.SIGTERM)
        assert daemon.wait() == 0


def test_changes_that_need_a_restart_are_named_and_left_out(configure):
    running = load_config(configure())
    changes = """
        server = { workers = 4, drain_seconds = 5, tls_cert_file = "c", tls_key_file = "k" }
        log = { retention_days = 1, bodies = "none" }
    """
    config, postponed = keep_fixed(running, load_config(configure(server=changes)))
    assert postponed == [
        "server.workers",
        "server.tls_cert_file",
        "server.tls_key_file",
        "log.retention_days",
    ]
    assert config.server == structs.replace(running.server, drain_seconds=5)
    assert config.settings.log == structs.replace(running.settings.log, bodies="none")
    assert FIXED_AT_START["traces"] == TraceSettings.__struct_fields__


def test_a_drain_lets_streams_finish_and_a_successor_start(launch, gate, workers, tmp_path):
    old = launch(*workers).ready()
    streams = live_streams(old.url, 8)
    os.killpg(old.process.pid, signal.SIGINT)  # as Ctrl-C does

    eventually(lambda: refuses(old.url))
    assert old.http.get(f"{old.admin_url}/readyz").status_code == 503
    ports = "--listen", old.url[7:], "--admin-listen", old.admin_url[7:]
    new = launch(*ports).ready()
    assert new.text() == gate.text

    gate.open()
    assert [stream.text() for stream in streams] == [gate.text] * 8
    assert old.wait() == 0
    assert new.http.get(f"{new.admin_url}/readyz").status_code == 200
    assert launch(*ports).says("Address already in use")
    assert launch(*ports[2:]).says("choose another --admin-listen")
    eventually(lambda: logged_outcomes(tmp_path) == ["ok"] * 9)


def test_the_admin_port_can_be_handed_on_again_and_again(launch, gate, workers):
    daemon = launch(*workers).ready()
    streams = []
    for _ in range(2):
        streams.append(Stream(daemon.url).begun())
        daemon.send(signal.SIGTERM)
        daemon.says("stopping")
        daemon = launch(*workers, "--admin-listen", daemon.admin_url[7:]).ready()
    gate.open()
    assert [stream.text() for stream in streams] == [gate.text] * 2


def test_a_second_signal_stops_at_once(launch, workers, tmp_path):
    daemon = launch(*workers).ready()
    stream = Stream(daemon.url).begun()
    daemon.send(signal.SIGTERM)
    daemon.says("stopping")
    daemon.send(signal.SIGHUP)  # too late, and harmless
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait(15) == 0  # sooner than drain_seconds
    assert stream.text() is None
    assert len(logged_outcomes(tmp_path)) == 1


def test_a_drain_has_a_deadline_that_a_reload_can_change(launch, configure):
    daemon = launch().ready()
    configure(server="[server]\ndrain_seconds = 0.1\nworkers = 2")
    daemon.reload()
    daemon.says("a restart is needed for the change to server.workers")
    stream = Stream(daemon.url).begun()
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait(15) == 0
    assert stream.text() is None
