"""Filling a state folder with a log, without a daemon."""

from contextlib import closing
from datetime import UTC, datetime

from ibexd.config.log import LogSettings
from ibexd.log.backlog import encode_into
from ibexd.log.ids import new_request_id
from ibexd.log.indexer import Indexer
from ibexd.log.records import RequestRecord, ReviewRecord, TextRecord
from ibexd.log.segments import log_folder
from ibexd.log.writer import SegmentWriter


def request_record(**fields):
    defaults = {
        "id": new_request_id(),
        "time": datetime.now(UTC),
        "agent": "support",
        "method": "POST",
        "path": "/v1/chat/completions",
        "api": "chat",
        "status": 200,
        "outcome": "ok",
    }
    return RequestRecord(**defaults | fields)


def reply(text, **fields):
    """The records of one request whose reply was `text`."""
    request = request_record(**fields)
    return [TextRecord(request.id, "response", "content", text), request]


def verdict_on(request, result="flag", name="tone", **fields):
    defaults = {"id": request.id, "time": request.time, "agent": request.agent}
    return ReviewRecord(name=name, result=result, **defaults | fields)


def write_segment(state_dir, records):
    """Writes a new segment and returns its path."""
    lines = bytearray()
    assert not encode_into(lines, records)
    with closing(SegmentWriter(log_folder(state_dir), LogSettings())) as writer:
        writer.append(lines)
    return max(log_folder(state_dir).glob("*.ndjson"))


def index_log(state_dir, settings=None):
    with closing(Indexer(state_dir, settings)) as indexer:
        assert indexer.catch_up()


def write_log(state_dir, records):
    """Writes a new segment, indexes it and returns its path."""
    path = write_segment(state_dir, records)
    index_log(state_dir)
    return path
