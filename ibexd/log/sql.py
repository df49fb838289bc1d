"""Passing many rows to SQLite in one step.

`sqlite3` gives up the GIL at every row and must win it back from the event loop, which costs
both threads far more than the row does. Rows that travel as one JSON array cost one hand-over.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

from ibexd.log.schema import TABLES


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def select_rows(columns: int) -> str:
    """A SELECT of the rows in the first parameter, a JSON array of arrays."""
    values = ", ".join(f"json_extract(value, '$[{column}]')" for column in range(columns))
    return f"SELECT {values} FROM json_each(?1)"


def insert_rows(db: sqlite3.Connection, table: str, rows: Sequence[object]) -> None:
    if rows:
        select = select_rows(len(TABLES[table]))
        db.execute(f"INSERT OR IGNORE INTO {table} {select}", (as_json(rows),))


def fetch(
    db: sqlite3.Connection, select: str, values: Sequence[object] | dict[str, object], columns: int
) -> list[Any]:
    """The rows of a SELECT, in no promised order."""
    names = ", ".join(f"c{column}" for column in range(columns))
    (rows,) = db.execute(
        f"WITH result ({names}) AS ({select}) "
        f"SELECT json_group_array(json_array({names})) FROM result",
        values,
    ).fetchone()
    return msgspec.json.decode(rows, type=list[Any])
