import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

from ibexd.log.indexer import Indexer
from ibexd.log.query import Filter, LogReader
from tests.support.logs import index_log


def every_answer(reader, now):
    def ids(where):
        found, cursor = set(), None
        while True:
            page = reader.page(where, limit=5000, cursor=cursor)
            found |= {entry.request.id for entry in page.entries}
            if not (cursor := page.next_cursor):
                return found

    return {
        "details": {id: reader.get(id) for id in ids(Filter())},
        "searched": ids(Filter(search="reply")),
        "by rule": ids(Filter(rule="email")),
        "flagged": ids(Filter(flagged=True)),
        "due": {review.id for review in reader.due_reviews(limit=10**6)},
        "series": reader.series(now - timedelta(hours=1), now, timedelta(minutes=1)),
        "storage": reader.storage(),
    }


def test_fifty_kills_lose_nothing_older_than_a_second(tmp_path, pytestconfig):
    rig = subprocess.run(
        [sys.executable, "-m", "tests.log.crash_rig", tmp_path],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert (rig.returncode, rig.stderr) == (0, "")
    promised = rig.stdout.split()
    assert len(promised) > 100

    now = datetime.now(UTC)
    index_log(tmp_path)
    with LogReader(tmp_path) as reader, closing(Indexer(tmp_path)) as indexer:
        assert [id for id in promised if reader.get(id).reply != f"reply to {id}"] == []
        caught_up = every_answer(reader, now)
        assert caught_up["searched"] == caught_up["details"].keys()
        assert caught_up["storage"].damaged_lines == 0
        indexer.rebuild()
        assert every_answer(reader, now) == caught_up
