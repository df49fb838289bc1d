"""Adds a run of one segment's lines to the index."""

import sqlite3
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from ibexd.log.kinds import Kind, kind_of
from ibexd.log.records import RequestRecord, ReviewRecord, TextRecord
from ibexd.log.schema import key_at, words_table
from ibexd.log.segments import decode
from ibexd.log.sql import as_json, fetch, insert_rows, select_rows
from ibexd.log.texts import join_lanes, read_pieces
from ibexd.log.totals import Tally
from ibexd.log.words import searchable

_Place = tuple[int, int, int]  # segment, offset, length


class Batch:
    """Lines go in through `add`; `store` then writes their rows in the caller's transaction."""

    def __init__(self, folder: Path, segment: int, name: str, offset: int) -> None:
        self._folder = folder
        self._segment = segment
        self._name = name
        self.offset = offset
        self._damaged_lines = 0
        self._requests: list[tuple[RequestRecord, Kind, _Place]] = []
        self._pieces: dict[str, list[TextRecord]] = defaultdict(list)
        self._text_rows: list[object] = []
        self._verdict_rows: list[object] = []
        self._tally = Tally()

    def add(self, line: bytes) -> None:
        record = decode(line, self._name, self.offset)
        place = (self._segment, self.offset, len(line))
        self.offset += len(line)
        if record is None:
            self._damaged_lines += 1
        elif isinstance(record, TextRecord):
            self._pieces[record.id].append(record)
            self._text_rows.append((record.id, *place))
        else:
            self._tally.add(record)
            if isinstance(record, RequestRecord):
                self._requests.append((record, kind_of(record), place))
            elif isinstance(record, ReviewRecord):
                self._verdict_rows.append((record.id, record.name, record.result, None, *place))

    def store(self, db: sqlite3.Connection) -> None:
        keys = _free_keys(db, [key_at(request.time) for request, _, _ in self._requests])
        self._store_requests(db, keys)
        self._store_words(db, keys)  # while `texts` holds only the pieces of earlier batches
        insert_rows(db, "texts", self._text_rows)
        insert_rows(db, "verdicts", self._verdict_rows)
        _link_verdicts(db)
        self._tally.store(db, self._segment)
        db.execute(
            "UPDATE segments SET indexed_bytes = ?1, seen_bytes = ?1,"
            " damaged_lines = damaged_lines + ?2 WHERE segment = ?3",
            (self.offset, self._damaged_lines, self._segment),
        )

    def _store_requests(self, db: sqlite3.Connection, keys: list[int]) -> None:
        rows = []
        due = []
        for key, (request, kind, place) in zip(keys, self._requests, strict=True):
            rows.append((key, request.id, kind.number, *place))
            for name in request.reviews:
                due.append((key, request.id, request.agent, name))
        insert_rows(db, "kinds", list({kind.row for _, kind, _ in self._requests}))
        insert_rows(db, "requests", rows)
        insert_rows(db, "due_reviews", due)

    def _store_words(self, db: sqlite3.Connection, keys: list[int]) -> None:
        """Indexes each finished request's text as one document, so a word can span pieces."""
        ids = {request.id for request, _, _ in self._requests}
        earlier: dict[str, list[TextRecord]] = defaultdict(list)
        for piece in filter(None, read_pieces(db, self._folder, ids)):
            earlier[piece.id].append(piece)
        documents = sorted(  # FTS5 flushes its buffer whenever row ids go down
            (key, f"{_document(pieces)} {kind.labels}")
            for key, (request, kind, _) in zip(keys, self._requests, strict=True)
            if (pieces := earlier[request.id] + self._pieces[request.id])
        )
        if not documents:
            return
        table = words_table(self._segment)
        db.execute(
            f"CREATE VIRTUAL TABLE IF NOT EXISTS {table} USING fts5"
            "(text, content='', columnsize=0, tokenize='unicode61 remove_diacritics 2')"
        )
        insert = f"INSERT INTO {table} (rowid, text)"
        if len(documents) == 1:  # it may be large, and JSON would take three more copies of it
            db.execute(f"{insert} VALUES (?, ?)", documents[0])
        else:
            db.execute(f"{insert} {select_rows(2)}", (as_json(documents),))
        db.execute(
            "UPDATE segments SET newest_text_key = max(?1, ifnull(newest_text_key, ?1))"
            " WHERE segment = ?2",
            (documents[-1][0], self._segment),
        )


def _document(pieces: list[TextRecord]) -> str:
    if len(pieces) == 1:
        return searchable(pieces[0].text)
    # Piece by piece, so that no single call holds the GIL for long.
    lanes = join_lanes(replace(piece, text=searchable(piece.text)) for piece in pieces)
    return "\n".join(lane.text for lane in lanes)


def _free_keys(db: sqlite3.Connection, wanted: list[int]) -> list[int]:
    """For each wanted key, the first one from there on that no other request has."""
    select = "SELECT key FROM requests WHERE key IN (SELECT value FROM json_each(?))"
    taken = {key for (key,) in fetch(db, select, (as_json(wanted),), columns=(int,))}
    keys = []
    for key in wanted:
        if key in taken:
            while key in taken or db.execute(select, (f"[{key}]",)).fetchone():
                taken.add(key)
                key += 1
        taken.add(key)
        keys.append(key)
    return keys


def _link_verdicts(db: sqlite3.Connection) -> None:
    """Joins verdicts to their requests, whichever of the two was indexed first."""
    db.execute(
        "DELETE FROM due_reviews"
        " WHERE (id, name) IN (SELECT id, name FROM verdicts WHERE key IS NULL)"
    )
    db.execute(
        "UPDATE verdicts SET key = (SELECT key FROM requests WHERE id = verdicts.id)"
        " WHERE key IS NULL AND EXISTS (SELECT 1 FROM requests WHERE id = verdicts.id)"
    )
