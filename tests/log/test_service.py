import errno
import json
import os
import stat
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio

from ibexd.config.log import LogSettings
from ibexd.errors import ConfigError
from ibexd.log import backlog, service, writer
from ibexd.log.query import Filter, LogReader
from ibexd.log.records import TextRecord
from ibexd.log.service import RequestLog
from tests.support.logs import reply, request_record


class Meter:
    def __init__(self):
        self.drops = Counter()
        self.depth = None

    def set_log_queue_depth(self, records):
        self.depth = records

    def count_log_drop(self, record_type):
        self.drops[record_type] += 1


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    for name in ("_PERSIST", "_INDEX", "_CATCH_UP_PAUSE", "_IDLE", "_RETRY", "_WATCH"):
        monkeypatch.setattr(service, f"{name}_SECONDS", 0.01)


@asynccontextmanager
async def running(state_dir, meter=None, **settings):
    log = RequestLog(state_dir, LogSettings(**settings), meter)
    async with trio.open_nursery() as nursery:
        await nursery.start(log.run)
        yield log
        await log.aclose()


async def until(condition):
    with trio.fail_after(10):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


def write_reply(log, text="hello"):
    records = reply(text)
    for record in records:
        log.write(record)
    return records[0].id


def lines_in(state_dir):
    segments = sorted(state_dir.glob("log/*.ndjson"))
    return [json.loads(line) for path in segments for line in path.read_bytes().splitlines()]


def listed(state_dir, **where):
    with LogReader(state_dir) as reader:
        return [entry.request for entry in reader.page(Filter(**where), limit=1000).entries]


async def test_records_are_indexed_while_it_runs_and_private(tmp_path):
    state_dir = tmp_path / "state"
    async with running(state_dir) as log:
        request_id = write_reply(log)
        await until(lambda: [r.id for r in listed(state_dir, search="hello")] == [request_id])
        paths = [state_dir, *state_dir.rglob("*")]
        assert len(paths) == 6  # two folders, a segment, and the index with its two companions
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}
    assert [line["type"] for line in lines_in(state_dir)] == ["text", "request"]


async def test_closing_writes_and_indexes_what_is_queued(tmp_path):
    async with running(tmp_path) as log:
        ids = {write_reply(log) for _ in range(100)}
    assert {request.id for request in listed(tmp_path)} == ids


async def test_several_writers_share_a_folder_and_rotate(tmp_path):
    ids = set()
    async with running(tmp_path, segment_bytes=1) as one, running(tmp_path) as other:
        for _ in range(4):
            ids.update([write_reply(one), write_reply(other)])
            await until(lambda: len(listed(tmp_path)) == len(ids))
    assert len(list(tmp_path.glob("log/*.ndjson"))) == 5


@pytest.mark.parametrize("pattern", ["index.sqlite*", "*"])
async def test_it_carries_on_when_its_files_are_deleted(tmp_path, pattern):
    async with running(tmp_path) as log:
        first = write_reply(log)
        await until(lambda: listed(tmp_path))
        for path in list(tmp_path.glob(f"log/{pattern}")):
            path.unlink(missing_ok=True)
        expected = [write_reply(log)] + ([] if pattern == "*" else [first])
        await until(lambda: [request.id for request in listed(tmp_path)] == expected)


async def test_a_stuck_disk_sheds_text_then_metadata_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backlog, "MAX_TEXT_RUNES", 10_000)
    monkeypatch.setattr(backlog, "MAX_METADATA_RECORDS", 20)
    monkeypatch.setattr(service, "_STALL_SECONDS", 0.05)
    disk = threading.Event()
    append = writer.SegmentWriter.append
    monkeypatch.setattr(
        writer.SegmentWriter, "append", lambda *arguments: disk.wait(10) and append(*arguments)
    )
    meter = Meter()
    async with running(tmp_path, meter) as log:
        await until(lambda: log.problem == "the log's disk is not answering")
        ids = [write_reply(log, "x" * 1000) for _ in range(23)]
        assert meter.drops == {"text": 18, "request": 3}
        await until(lambda: meter.depth == 25)
        disk.set()
        await until(lambda: log.problem is None and meter.depth == 0)
        ids.append(write_reply(log))

    lost = {request.id: request.text_lost for request in listed(tmp_path)}
    assert [lost.get(id) for id in ids] == [False] * 5 + [True] * 15 + [None] * 3 + [False]
    (loss,) = (line for line in lines_in(tmp_path) if line["type"] == "loss")
    assert (loss["texts"], loss["requests"]) == (18, 3)
    assert "log: writing has resumed" in caplog.messages


async def test_text_that_lost_a_piece_stops_there(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_TEXT_RUNES", 1)
    request = request_record()
    async with running(tmp_path) as log:
        log.write(TextRecord(request.id, "response", "content", "Do"))
        log.write(TextRecord(request.id, "response", "content", " not"))
        assert "too slow" in log.problem
        await until(lambda: log.problem is None)
        log.write(TextRecord(request.id, "response", "content", " do it"))
        log.write(request)
        assert log.problem is None
    with LogReader(tmp_path) as reader:
        assert reader.get(request.id).reply == "Do"


@pytest.fixture
def free_bytes(monkeypatch):
    """A disk that takes this many more bytes of segments, then cuts a write short and fails."""
    free = [1 << 30]
    write = os.write

    def limited(descriptor, data):
        if not os.readlink(f"/proc/self/fd/{descriptor}").endswith(".ndjson"):
            return write(descriptor, data)
        if not free[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, data[: free[0]])
        free[0] -= written
        return written

    monkeypatch.setattr(os, "write", limited)
    return free


@pytest.mark.parametrize("room", [0, 10, 700])
async def test_a_full_disk_loses_nothing_that_fits_the_backlog(tmp_path, free_bytes, caplog, room):
    free_bytes[0] = room
    async with running(tmp_path) as log:
        ids = [write_reply(log) for _ in range(10)]
        await until(lambda: log.problem == "cannot write the log: No space left on device")
        ids += [write_reply(log) for _ in range(10)]
        await trio.sleep(0.1)
        free_bytes[0] = 1 << 30
        await until(lambda: log.problem is None)

    assert [line["id"] for line in lines_in(tmp_path)] == [id for id in ids for _ in range(2)]
    assert len(list(tmp_path.glob("log/*.ndjson"))) <= 2
    assert caplog.text.count("No space left") == 1


async def test_closing_on_a_full_disk_gives_up_and_says_so(tmp_path, free_bytes, caplog):
    free_bytes[0] = 0
    async with running(tmp_path) as log:
        write_reply(log)
    assert "2 records unwritten" in caplog.text


async def test_an_index_that_cannot_be_written_does_not_stop_the_log(tmp_path, caplog):
    obstacle = tmp_path / "log/index.sqlite"
    obstacle.mkdir(parents=True)
    async with running(tmp_path) as log:
        write_reply(log)
        await until(lambda: lines_in(tmp_path) and "cannot update the index" in caplog.text)
        assert log.problem is None
        obstacle.rmdir()
        await until(lambda: listed(tmp_path))
    assert caplog.text.count("cannot update the index") == 1


async def test_a_record_that_json_cannot_hold_is_the_only_loss(tmp_path):
    meter = Meter()
    async with running(tmp_path, meter) as log:
        write_reply(log, "half a pair: \ud83d")
    assert [line["type"] for line in lines_in(tmp_path)] == ["request", "loss"]
    assert meter.drops == {"text": 1}


def test_an_unusable_state_folder_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"cannot keep the log in .*file/state/log: Not a dir"):
        RequestLog(tmp_path / "file/state", LogSettings())
