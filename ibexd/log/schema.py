"""The index's tables. They hold nothing that the segments cannot give again.

A request's `key` is its arrival in microseconds, moved up past any tie. It orders every list,
and serves as the cursor and as the row id for full-text search.

Requests that agree on every field that can be filtered share one `kind`. A filter picks among
the few kinds and then reads each one's newest requests from a single index, so a page costs
the same whichever filters are combined and however rarely they match.

Each segment has a full-text table of its own, without a copy of the text. Such a table cannot
forget one row, but it can be dropped together with its segment. A request's kind is spelled
out in labels beside its words, so that a search skips what its filter rules out.
"""

import sqlite3
from datetime import UTC, datetime, timedelta
from typing import Any

VERSION = 2

# Totals are kept for buckets of each of these widths, so that a long range reads few rows.
BUCKET_SECONDS = (60, 900, 3600, 21600, 86400)

OUTCOMES = ("ok", "blocked", "overflow", "incomplete", "client_left", "refused", "error")
SUMS = (
    *OUTCOMES,
    "with_findings",
    "input_tokens",
    "output_tokens",
    "timed",
    "first_text_held_ms",
    "mean_held_ms",
    "reviews",
    "flags",
    "review_errors",
    "lost",
)

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_PLACE = {"segment": int, "offset": int, "length": int}
_BUCKET = {"width": int, "start": int, "agent": str, "segment": int}

TABLES: dict[str, dict[str, Any]] = {
    "segments": {
        "segment": int,
        "name": str,
        "indexed_bytes": int,
        "seen_bytes": int,  # more than `indexed_bytes` when the last line is torn
        "damaged_lines": int,
        "newest_text_key": int,  # NULL until the segment has a full-text table
    },
    "kinds": {
        "kind": int,
        "agent": str,
        "model": str,
        "upstream_model": str,
        "path": str,
        "status": int,
        "outcome": str,
        "rules": str,  # a JSON array
    },
    "requests": {"key": int, "id": str, "kind": int, **_PLACE},
    "texts": {"id": str, **_PLACE},
    # `key` is NULL until the request is indexed, which may be later: it can be in another segment.
    "verdicts": {"id": str, "name": str, "result": str, "key": int, **_PLACE},
    "due_reviews": {"key": int, "id": str, "agent": str, "name": str},
    "totals": {**_BUCKET, **dict.fromkeys(SUMS, float)},
    "rule_totals": {**_BUCKET, "rule": str, "findings": int},
}
_PRIMARY_KEYS: dict[str, Any] = {
    "segments": "segment",
    "kinds": "kind",
    "requests": "key",
    "due_reviews": ("id", "name"),
    "totals": tuple(_BUCKET),
    "rule_totals": (*_BUCKET, "rule"),
}
_INDEXES = (
    ("kinds", ["path"]),
    ("requests", ["id"]),
    ("requests", ["kind"]),
    ("texts", ["id"]),
    ("verdicts", ["id"]),
    ("verdicts", ["key"]),
    ("verdicts", ["result", "key"]),
    ("due_reviews", ["key"]),
)


def key_at(moment: datetime) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND


def words_table(segment: int) -> str:
    return f"words_{segment}"


def create_tables(connection: sqlite3.Connection) -> None:
    # Imported here because it would add half again to the time of `ibexd logs show`.
    from sqlite_utils import Database

    database = Database(connection, execute_plugins=False)
    database.enable_wal()
    for name, columns in TABLES.items():
        database.create_table(name, columns, pk=_PRIMARY_KEYS.get(name))
    for name, indexed in _INDEXES:
        database.table(name).create_index(indexed)
    database.execute(f"PRAGMA user_version = {VERSION}")
