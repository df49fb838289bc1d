"""Passing many rows to SQLite in one step.

`sqlite3` gives up the GIL at every row and must win it back from the event loop, which costs
both threads far more than the row does. Rows that travel as one JSON array cost one hand-over.
"""

import sqlite3
from collections.abc import Sequence
from functools import cache
from types import GenericAlias
from typing import Annotated, Any

import msgspec

from ibexd.log.schema import TABLES

SIZE = Annotated[int, msgspec.Meta(ge=0)]
PLACE_TYPES = (str, SIZE, SIZE)  # a segment's name, an offset and a length


class DamagedRow(sqlite3.DatabaseError):
    """Damage that SQLite cannot see, since it keeps no checksums."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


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
    db: sqlite3.Connection,
    select: str,
    values: Sequence[object] | dict[str, object],
    columns: tuple[Any, ...] | int,
) -> list[Any]:
    """The rows of a SELECT, in no promised order. `columns` gives their types, or only a count."""
    types = (Any,) * columns if isinstance(columns, int) else columns
    names = ", ".join(f"c{column}" for column in range(len(types)))
    (rows,) = db.execute(
        f"WITH result ({names}) AS ({select}) "
        f"SELECT CAST(json_group_array(json_array({names})) AS BLOB) FROM result",
        values,
    ).fetchone()
    try:
        decoded: list[Any] = _decoder(types).decode(rows)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedRow("it holds a value that was never written") from error
    return decoded


@cache
def _decoder(types: tuple[Any, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(GenericAlias(list, GenericAlias(tuple, types)))
