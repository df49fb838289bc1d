"""Putting the pieces of a request's text back together."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ibexd.log.records import TextRecord
from ibexd.log.segments import read_places
from ibexd.log.sql import PLACE_TYPES, as_json, fetch


class Text(Struct, frozen=True):
    """The whole of one lane."""

    side: Literal["request", "response"]
    lane: str
    text: str


def read_pieces(db: sqlite3.Connection, folder: Path, ids: set[str]) -> list[TextRecord | None]:
    """The indexed pieces of these requests as they were written, with None for a damaged one."""
    places = fetch(
        db,
        """
        SELECT name, offset, length FROM texts JOIN segments USING (segment)
        WHERE id IN (SELECT value FROM json_each(?))
        """,
        (as_json(ids),),
        columns=PLACE_TYPES,
    )
    records = read_places(folder, sorted(places))
    return [
        record if isinstance(record, TextRecord) and record.id in ids else None
        for record in records
    ]


def join_lanes(pieces: Iterable[TextRecord]) -> list[Text]:
    lanes: dict[tuple[Literal["request", "response"], str], list[str]] = {}
    for piece in pieces:
        lanes.setdefault((piece.side, piece.lane), []).append(piece.text)
    return [Text(side, lane, "".join(texts)) for (side, lane), texts in lanes.items()]
