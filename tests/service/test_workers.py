import os
import signal
from contextlib import contextmanager
from pathlib import Path

import psutil

from ibexd.log.query import LogReader
from ibexd.service.occupancy import SharedOccupancy
from tests.support.daemon import Stream, refuses
from tests.support.upstream import eventually


@contextmanager
def paused(pid):
    """Meanwhile, the other of two workers gets every connection."""
    worker = psutil.Process(pid)
    worker.suspend()
    eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        worker.resume()


def replace(daemon, pid):
    """Kills a worker, and gives the one that takes its place."""
    before = set(daemon.workers())
    os.kill(pid, signal.SIGKILL)
    return eventually(lambda: set(daemon.workers()) - before).pop()


def test_limits_metrics_and_the_log_cover_all_workers(launch, configure, gate, tmp_path):
    configure("max_concurrent_requests = 2")
    daemon = launch("--workers", 2).ready()
    first, second = daemon.workers()
    with paused(first):
        on_second = Stream(daemon.url).begun()
    with paused(second):
        on_first = Stream(daemon.url).begun()
        assert daemon.post().status_code == 429
        eventually(lambda: daemon.metric("requests_total") == 1)
        assert daemon.metric("open_requests") == 2

    replace(daemon, second)
    assert on_second.text() is None
    assert daemon.metric("open_requests") == 1
    assert daemon.text() == gate.text  # the dead worker's request no longer counts

    gate.open()
    assert on_first.text() == gate.text
    eventually(lambda: daemon.metric("requests_total") == 3)
    daemon.send(signal.SIGTERM)
    assert daemon.wait() == 0
    with LogReader(tmp_path / "state") as reader:
        assert sorted(each.request.status for each in reader.page().entries) == [200, 200, 429]


def test_a_replacement_has_the_current_configuration_and_comes_ever_later(launch, configure):
    daemon = launch("--workers", 2).ready()
    kept, lost = daemon.workers()
    configure("[guard]\nquarantine = ['TK-1234']")
    daemon.reload()
    configure("not TOML")

    replace(daemon, replace(daemon, lost))
    daemon.says(rf"worker {lost} was killed by signal 9; another starts in 0.1 s\n.* in 0.2 s")
    with paused(kept):
        assert daemon.text() == "The code is [REDACTED:quarantine]."


def test_a_reload_waits_for_every_worker_and_none_reads_the_files(launch, configure):
    daemon = launch("--workers", 2).ready()
    late, other = daemon.workers()
    words = configure("[guard]\nquarantine_file = 'words.txt'") / "words.txt"
    words.write_text("TK-1234")
    with paused(late):
        daemon.send(signal.SIGHUP)
        eventually(lambda: "REDACTED" in daemon.text())
        assert not any("reloaded" in line for line in daemon.lines)
        words.unlink()
    daemon.says("reloaded")
    with paused(other):
        assert "REDACTED" in daemon.text()


def metrics_folder(daemon):
    maps = Path(f"/proc/{daemon.workers()[0]}/maps").read_text().split()
    return next(Path(each).parent for each in maps if ".metrics/" in each)


def test_a_daemon_removes_the_metrics_of_one_that_was_killed_whole(launch):
    killed, living = (launch("--workers", 2).ready() for _ in range(2))
    left_over, in_use = metrics_folder(killed), metrics_folder(living)
    os.killpg(killed.process.pid, signal.SIGKILL)
    eventually(lambda: refuses(killed.url))
    launch("--workers", 2).ready()
    assert not left_over.exists()
    assert in_use.exists()


def test_workers_die_with_their_parent(launch):
    daemon = launch("--workers", 3).ready()
    stream = Stream(daemon.url).begun()
    metrics = metrics_folder(daemon)
    daemon.send(signal.SIGKILL)
    daemon.wait()
    eventually(lambda: not metrics.exists())
    assert stream.text() is None
    assert refuses(daemon.url)
    assert refuses(daemon.admin_url)


def test_agents_are_counted_apart_and_a_column_can_be_cleared():
    occupancy = SharedOccupancy(workers=2)
    longest = "a" * 64
    assert occupancy.enter(longest, None)
    occupancy.column = 1
    assert [occupancy.enter(longest, 2), occupancy.enter(longest, 2)] == [True, False]
    assert [occupancy.enter("a", 1), occupancy.enter("a", 1)] == [True, False]
    occupancy.clear(0)
    assert [occupancy.enter(longest, 2), occupancy.enter("a", 1)] == [True, False]
    occupancy.leave("a")
    assert occupancy.enter("a", 1)
