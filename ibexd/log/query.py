"""Reading the log: `LogReader`, and the types that it takes and gives."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from msgspec import Struct

from ibexd.config.locks import folder_lock
from ibexd.log.database import IndexFile, is_damage
from ibexd.log.errors import BadQuery, IndexDamaged, LogUnreadable, UnknownRequest
from ibexd.log.filters import Filter, cursor_after, find_keys, parse_time
from ibexd.log.records import Record, RequestRecord, ReviewRecord
from ibexd.log.schema import create_tables
from ibexd.log.segments import list_segments, log_folder, read_places
from ibexd.log.sql import PLACE_TYPES, as_json, fetch
from ibexd.log.texts import Text, join_lanes, read_pieces
from ibexd.log.totals import Bucket, read_series, read_total

__all__ = [
    "Bucket",
    "Detail",
    "DueReview",
    "Entry",
    "Filter",
    "LogReader",
    "Page",
    "Storage",
    "Text",
    "parse_time",
]

MAX_PAGE = 10_000
_EVERYTHING = Filter()


class Entry(Struct, frozen=True):
    request: RequestRecord
    verdicts: list[ReviewRecord]


class Detail(Entry, frozen=True):
    texts: list[Text]
    damaged_pieces: int  # of text, left out of `texts`

    @property
    def reply(self) -> str:
        """Every lane of the reply, with a blank line between them."""
        return "\n\n".join(text.text for text in self.texts if text.side == "response")


class Page(Struct, frozen=True):
    entries: list[Entry]  # the newest first
    next_cursor: str | None


class DueReview(Struct, frozen=True):
    """A review that a request was sampled for and that has no verdict yet."""

    id: str
    agent: str
    name: str
    time: datetime  # of the request


class Storage(Struct, frozen=True):
    segments: int
    bytes: int
    unindexed_bytes: int
    damaged_lines: int


class LogReader:
    """Answers from the index as it stands; an `Indexer` is what brings that up to date.

    Every method blocks, and may be called from any thread. A log that does not exist yet is
    empty. Errors are those of `ibexd.log.errors`.
    """

    def __init__(self, state_dir: Path) -> None:
        self._folder = log_folder(state_dir)
        self._file = IndexFile(self._folder)
        self._lock = threading.Lock()

    def get(self, request_id: str) -> Detail:
        with self._snapshot() as db:
            row = db.execute("SELECT key FROM requests WHERE id = ?", (request_id,)).fetchone()
            if row is None:
                raise UnknownRequest(f"the log has no request {request_id!r}")
            entries = self._entries(db, list(row))
            if not entries:
                raise LogUnreadable(f"the record of {request_id!r} is damaged or has been pruned")
            pieces = read_pieces(db, self._folder, {request_id})
        texts = join_lanes(filter(None, pieces))
        return Detail(entries[0].request, entries[0].verdicts, texts, pieces.count(None))

    def page(
        self, where: Filter = _EVERYTHING, *, limit: int = 50, cursor: str | None = None
    ) -> Page:
        if not 1 <= limit <= MAX_PAGE:
            raise BadQuery(f"a page holds from 1 to {MAX_PAGE} requests")
        with self._snapshot() as db:
            keys = find_keys(db, where, cursor, limit + 1)
            next_cursor = cursor_after(keys[limit - 1]) if len(keys) > limit else None
            return Page(self._entries(db, keys[:limit]), next_cursor)

    def due_reviews(
        self, *, limit: int = 100, agent: str | None = None, name: str | None = None
    ) -> list[DueReview]:
        """The oldest first. Any verdict settles a review, an error too."""
        select = """
            SELECT key, id, agent, name FROM due_reviews
            WHERE (?1 IS NULL OR agent = ?1) AND (?2 IS NULL OR name = ?2) ORDER BY key LIMIT ?3
        """
        with self._snapshot() as db:
            rows = fetch(db, select, (agent, name, limit), columns=(int, str, str, str))
        return [
            DueReview(id, agent, name, datetime.fromtimestamp(key / 1e6, UTC))
            for key, id, agent, name in sorted(rows)
        ]

    def series(
        self, since: datetime, until: datetime, step: timedelta, *, agent: str | None = None
    ) -> list[Bucket]:
        """A bucket for every step that the range touches, empty ones too, the oldest first.

        Steps are whole minutes, counted from the epoch. A multiple of 15 minutes, an hour,
        6 hours or a day is read from totals of that width, and is that much quicker.
        """
        with self._snapshot() as db:
            return read_series(db, since, until, step, agent)

    def total(self, since: datetime, until: datetime, *, agent: str | None = None) -> Bucket:
        """One bucket for all the minutes that the range touches."""
        with self._snapshot() as db:
            return read_total(db, since, until, agent)

    def agents(self) -> list[str]:
        """The agents that occur in the log."""
        return self._distinct("agent", "totals")

    def rules(self) -> list[str]:
        """The rules that have findings in the log."""
        return self._distinct("rule", "rule_totals")

    def storage(self) -> Storage:
        with self._snapshot() as db:
            rows = fetch(
                db,
                "SELECT name, seen_bytes, damaged_lines FROM segments",
                (),
                columns=(str, int, int),
            )
            segments = list_segments(self._folder)
        seen = {name: seen_bytes for name, seen_bytes, _ in rows}
        return Storage(
            segments=len(segments),
            bytes=sum(segment.size for segment in segments),
            unindexed_bytes=sum(max(0, size - seen.get(name, 0)) for name, size, _ in segments),
            damaged_lines=sum(damaged for _, _, damaged in rows),
        )

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _distinct(self, column: str, table: str) -> list[str]:
        select = f"SELECT DISTINCT {column} FROM {table} WHERE width = 86400 AND {column} != ''"
        with self._snapshot() as db:
            return sorted(name for (name,) in fetch(db, select, (), columns=(str,)))

    def _entries(self, db: sqlite3.Connection, keys: list[int]) -> list[Entry]:
        def records(table: str) -> Iterator[tuple[int, Record]]:
            select = f"""
                SELECT segments.name, offset, length, key, id FROM {table}
                JOIN segments USING (segment) WHERE key IN (SELECT value FROM json_each(?))
            """
            rows = sorted(fetch(db, select, (as_json(keys),), columns=(*PLACE_TYPES, int, str)))
            found = read_places(self._folder, [row[:3] for row in rows])
            for (*_, key, id), record in zip(rows, found, strict=True):
                if isinstance(record, RequestRecord | ReviewRecord) and record.id == id:
                    yield key, record

        entries = {
            key: Entry(record, [])
            for key, record in records("requests")
            if isinstance(record, RequestRecord)
        }
        for key, record in records("verdicts"):
            if key in entries and isinstance(record, ReviewRecord):
                entries[key].verdicts.append(record)
        return [entries[key] for key in keys if key in entries]

    @contextmanager
    def _snapshot(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translated_errors():
            if db := self._file.connect():
                with db:
                    db.execute("BEGIN")
                    yield db
            else:
                with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
                    create_tables(empty)
                    yield empty

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise BadQuery("the query is not valid UTF-8") from error
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            if not is_damage(error):
                raise LogUnreadable(f"cannot read the log in {self._folder}: {error}") from error
            # The indexer may never touch the damaged page, so the finder throws the file away.
            with folder_lock(self._folder, wait=True):
                if self._file.is_current():
                    self._file.discard()
            raise IndexDamaged(f"the index was damaged ({error}) and will be rebuilt") from error
