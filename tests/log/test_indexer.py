import os
import random
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from ibexd.config.locks import folder_lock
from ibexd.config.log import LogSettings
from ibexd.log.backlog import encode_into
from ibexd.log.errors import IndexDamaged, LogUnreadable, UnknownRequest
from ibexd.log.indexer import Indexer
from ibexd.log.query import Filter, LogReader
from ibexd.log.records import Finding
from ibexd.log.writer import SegmentWriter
from tests.support.logs import index_log, reply, verdict_on, write_log, write_segment


@pytest.fixture
def reader(tmp_path):
    with LogReader(tmp_path) as reader:
        yield reader


def texts(reader, **where):
    entries = reader.page(Filter(**where)).entries
    return [reader.get(entry.request.id).reply for entry in entries]


def test_a_line_counts_once_its_newline_is_there(tmp_path, reader):
    path = write_segment(tmp_path, reply("one") + reply("two"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    index_log(tmp_path)
    assert texts(reader) == ["one"]
    assert (reader.storage().damaged_lines, reader.storage().unindexed_bytes) == (0, 0)

    path.write_bytes(whole)
    index_log(tmp_path)
    assert texts(reader) == ["two", "one"]


def test_a_segment_that_shrank_is_indexed_afresh(tmp_path, reader):
    path = write_log(tmp_path, reply("one word") + reply("two word"))
    path.write_bytes(path.read_bytes()[:-20])
    index_log(tmp_path)
    assert texts(reader) == texts(reader, search="word") == ["one word"]


def test_a_segment_whose_lines_have_moved_is_indexed_afresh(tmp_path, reader):
    path = write_log(tmp_path, reply("one") + reply("two"))
    path.write_bytes(b"rubbish\n" + path.read_bytes())
    index_log(tmp_path)
    assert texts(reader) == ["two", "one"]
    assert reader.storage().damaged_lines == 1


@pytest.mark.parametrize(
    "rubbish",
    [b"", b"\0" * 5000, b"\xff\xfe", b"[]", b'{"type":"request"}', b'{"x":' + b"[" * 100_000],
    ids=["empty", "zeros", "not utf-8", "not a record", "fields missing", "deep"],
)
def test_a_damaged_line_is_reported_and_the_rest_is_read(tmp_path, reader, caplog, rubbish):
    path = write_segment(tmp_path, reply("one") + reply("two"))
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:2], rubbish + b"\n", *lines[2:]]))
    index_log(tmp_path)
    assert texts(reader) == ["two", "one"]
    assert reader.storage().damaged_lines == 1
    assert f"{path.name} at byte {len(lines[0] + lines[1])}" in caplog.text


def test_lines_damaged_after_indexing_spoil_only_themselves(tmp_path, reader):
    one, two, three = reply("one"), reply("two"), reply("three")
    path = write_log(tmp_path, one + two + three)
    lines = path.read_bytes().splitlines(keepends=True)
    for number in (1, 2):
        lines[number] = b"?" + lines[number][1:]
    path.write_bytes(b"".join(lines))

    assert texts(reader) == ["three", ""]
    assert reader.get(two[0].id).damaged_pieces == 1
    with pytest.raises(LogUnreadable, match="damaged"):
        reader.get(one[0].id)


def test_odd_values_from_clients_and_upstreams_do_not_stop_indexing(tmp_path, reader):
    odd = reply("odd", model="a\0'\"\u2028", input_tokens=10**30, output_tokens=-5)
    write_log(tmp_path, odd + reply("plain", input_tokens=7))
    assert texts(reader) == ["plain", "odd"]
    now = datetime.now(UTC)
    assert reader.total(now - timedelta(hours=1), now).input_tokens == 7


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"not a database" * 500),
        lambda path: os.truncate(path, 10_000),
        lambda path: run_sql(path, "DROP TABLE segments"),
        lambda path: run_sql(path, "PRAGMA user_version = 99"),
        lambda path: run_sql(path, "UPDATE segments SET indexed_bytes = 'x'"),
        lambda path: path.write_bytes(
            path.read_bytes().replace(b"CREATE INDEX", b"CREATE \xffNDEX")
        ),
    ],
    ids=[
        "deleted",
        "emptied",
        "overwritten",
        "cut",
        "table dropped",
        "other version",
        "bad value",
        "bad schema",
    ],
)
def test_a_damaged_index_is_rebuilt(tmp_path, reader, damage):
    write_log(tmp_path, reply("hello"))
    damage(tmp_path / "log/index.sqlite")
    index_log(tmp_path)
    assert texts(reader, search="hello") == ["hello"]


def test_emptying_the_files_of_an_open_index_is_survived(tmp_path, reader):
    write_segment(tmp_path, reply("one"))
    with closing(Indexer(tmp_path)) as daemon:
        daemon.catch_up()
        assert texts(reader) == ["one"]
        for path in tmp_path.glob("log/index.sqlite*"):
            os.truncate(path, 0)
        write_segment(tmp_path, reply("two"))
        daemon.catch_up()
    assert texts(reader) == ["two", "one"]


def test_totals_in_no_bucket_lead_to_a_rebuild(tmp_path, reader):
    day = datetime(2026, 3, 1, tzinfo=UTC)
    write_log(tmp_path, reply("hello", time=day))
    run_sql(tmp_path / "log/index.sqlite", "UPDATE totals SET start = start + 0.5")
    with pytest.raises(IndexDamaged):
        reader.total(day, day + timedelta(days=1))
    index_log(tmp_path)
    assert reader.total(day, day + timedelta(days=1)).requests == 1


def test_damage_that_only_a_reader_meets_leads_to_a_rebuild(tmp_path, reader):
    write_log(tmp_path, reply("hello"))
    path = tmp_path / "log/index.sqlite"
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name='requests'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(random.Random(0).randbytes(4096))

    with closing(Indexer(tmp_path)) as daemon:
        daemon.catch_up()
        with pytest.raises(IndexDamaged):
            reader.page()
        daemon.catch_up()
    assert texts(reader) == ["hello"]


def test_one_process_indexes_at_a_time(tmp_path, reader):
    write_segment(tmp_path, reply("hello"))
    with closing(Indexer(tmp_path)) as indexer:
        with folder_lock(tmp_path / "log", wait=True):
            assert not indexer.catch_up(wait=False)
        assert texts(reader) == []
        assert indexer.catch_up(wait=False)
    assert texts(reader) == ["hello"]


def test_an_expired_segment_leaves_no_trace(tmp_path, reader):
    findings = (Finding("bygone-rule", "content", "redact"),)
    old = reply("bygone word", agent="bygone-agent", findings=findings, reviews=("tone", "facts"))
    path = write_log(tmp_path, [*old, verdict_on(old[1])])
    write_log(tmp_path, reply("recent word"))
    os.utime(path, (0, time.time() - 31 * 86400))
    index_log(tmp_path, LogSettings())

    assert texts(reader) == texts(reader, search="word") == ["recent word"]
    assert (reader.agents(), reader.rules(), reader.due_reviews()) == (["support"], [], [])
    with pytest.raises(UnknownRequest):
        reader.get(old[0].id)
    reader.close()
    assert not any(b"bygone" in path.read_bytes() for path in tmp_path.glob("log/*"))


def test_the_oldest_segments_go_when_the_log_is_too_large_but_not_one_in_use(tmp_path, reader):
    lines = bytearray()
    encode_into(lines, reply("open"))
    with closing(SegmentWriter(tmp_path / "log", LogSettings())) as writer:
        writer.append(lines)
        paths = [write_log(tmp_path, reply(word)) for word in ("aaaa", "bbbb", "cccc")]
        size = sum(path.stat().st_size for path in tmp_path.glob("log/*"))  # the index counts
        index_log(tmp_path, LogSettings(retention_bytes=size))
        assert all(path.exists() for path in paths)
        index_log(tmp_path, LogSettings(retention_bytes=size * 5 // 8))
    assert texts(reader) == ["cccc", "open"]


def test_a_segment_is_closed_when_it_is_old_so_that_it_can_expire(tmp_path, reader):
    settings = LogSettings(retention_days=1e-9)
    lines = bytearray()
    encode_into(lines, reply("hello"))
    with closing(SegmentWriter(tmp_path / "log", settings)) as writer:
        writer.append(lines)
        writer.append(lines)  # an idle tick
        index_log(tmp_path, settings)
    assert reader.storage().segments == 0
