"""Which requests a list should hold, and how the index finds a page of them."""

import re
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from ibexd.log.errors import BadQuery
from ibexd.log.schema import OUTCOMES, key_at, words_table
from ibexd.log.sql import as_json, fetch
from ibexd.log.words import labels, match_expression

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_KEY_LIMIT = 1 << 62
# Past this many matching kinds, one seek for each costs more than reading back through time.
_MAX_KINDS_TO_SEEK = 2000
# Looking up one request in a full-text table costs as much as reading a thousand hits.
_MAX_FLAGS_TO_SEEK = 100
_KIND_TESTS = {
    "agent": "agent = :agent",
    "model": ":model IN (model, upstream_model)",
    "path": "path = :path",
    "status": "status = :status",
    "outcome": "outcome = :outcome",
    "rule": "instr(rules, json_quote(:rule))",
}


class Filter(Struct, frozen=True, kw_only=True):
    """Every field that is set must match."""

    since: datetime | None = None
    until: datetime | None = None  # exclusive
    agent: str | None = None
    model: str | None = None  # the asked name or the upstream's
    path: str | None = None
    status: int | None = None
    outcome: str | None = None
    rule: str | None = None
    with_findings: bool = False
    flagged: bool = False  # by a reviewer
    search: str | None = None  # words that must all occur in the logged text


def parse_time(text: str) -> datetime:
    """An age such as `2h`, or an ISO 8601 time, which is in UTC unless it names an offset."""
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2]])
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    raise BadQuery(
        f"{text!r} is not a time: give an age such as 30m, 2h or 7d, "
        "or a date such as 2026-03-01 or 2026-03-01T14:30"
    )


def find_keys(db: sqlite3.Connection, where: Filter, cursor: str | None, limit: int) -> list[int]:
    """The keys of the newest matching requests that come after the cursor."""
    _check(where)
    values = asdict(where) | {
        "since": key_at(where.since) if where.since else -_KEY_LIMIT,
        "until": min(key_at(where.until) if where.until else _KEY_LIMIT, _cursor_key(cursor)),
        "limit": limit,
    }
    tests = [test for name, test in _KIND_TESTS.items() if values[name] is not None]
    if where.with_findings:
        tests.append("rules != '[]'")
    if where.search is None:
        return _newest(db, _select(db, where, tests, values), values)
    search = match_expression(where.search)
    if not db.execute(f"{_kinds(tests)} LIMIT 1", values).fetchone():
        return []
    wanted = labels((name, values[name]) for name in (*_KIND_TESTS, "with_findings"))
    return _search(db, tests, values | {"search": f"{search} {wanted}"}, limit)


def check_range(since: datetime | None, until: datetime | None) -> None:
    if since and until and since >= until:
        raise BadQuery("the range is empty: 'since' must be earlier than 'until'")


def _check(where: Filter) -> None:
    check_range(where.since, where.until)
    if where.outcome not in (None, *OUTCOMES):
        raise BadQuery(f"{where.outcome!r} is not an outcome: choose from {', '.join(OUTCOMES)}")
    if where.status is not None and not 0 <= where.status <= 999:
        raise BadQuery(f"{where.status} is not an HTTP status")


def _cursor_key(cursor: str | None) -> int:
    if cursor is None:
        return _KEY_LIMIT
    if not re.fullmatch(r"c-?[0-9]{1,18}", cursor):
        raise BadQuery(f"{cursor!r} is not a cursor: use the one given with the previous page")
    return int(cursor[1:])


def cursor_after(key: int) -> str:
    return f"c{key}"


def _select(
    db: sqlite3.Connection, where: Filter, tests: list[str], values: dict[str, object]
) -> str:
    if where.flagged:
        source = "verdicts CROSS JOIN requests USING (key) CROSS JOIN kinds USING (kind)"
        return _page_of("verdicts.key", source, ["result = 'flag'", *tests], "DISTINCT")
    if not tests:
        return _page_of("key", "requests", [])
    kinds = _kinds(tests)
    if db.execute(f"{kinds} LIMIT 1 OFFSET {_MAX_KINDS_TO_SEEK}", values).fetchone():
        return _page_of("key", "requests CROSS JOIN kinds USING (kind)", tests)
    return _page_of("key", "requests INDEXED BY idx_requests_kind", [f"kind IN ({kinds})"])


def _kinds(tests: list[str]) -> str:
    return f"SELECT kind FROM kinds WHERE {' AND '.join(tests) or 'true'}"


def _search(
    db: sqlite3.Connection, tests: list[str], values: dict[str, object], limit: int
) -> list[int]:
    keys: list[int] = []
    select = "SELECT newest_text_key, segment FROM segments WHERE newest_text_key >= :since"
    for newest, segment in sorted(fetch(db, select, values, columns=(int, int)), reverse=True):
        if len(keys) == limit and newest < keys[-1]:
            break
        keys += _search_in(db, words_table(segment), tests, values | {"newest": newest})
        keys = sorted(keys, reverse=True)[:limit]
    return keys


def _search_in(
    db: sqlite3.Connection, table: str, tests: list[str], values: dict[str, object]
) -> list[int]:
    source = f"{table}(:search) AS words"
    if tests:
        source += " CROSS JOIN requests ON key = words.rowid CROSS JOIN kinds USING (kind)"
    if values["flagged"]:  # a verdict comes after the text is indexed, so it has no label
        oldest = f"SELECT rowid FROM {table}(:search) ORDER BY rowid LIMIT 1"
        flagged = f"result = 'flag' AND key BETWEEN ({oldest}) AND :newest"
        flags = _newest(db, f"SELECT key FROM verdicts WHERE {flagged}", values)
        # SQLite seeks each flag, unless a `+` makes it read through the hits.
        key = "words.rowid" if len(flags) <= _MAX_FLAGS_TO_SEEK else "+words.rowid"
        tests = [f"{key} IN (SELECT value FROM json_each(:flags))", *tests]
        values = values | {"flags": as_json(flags)}
    return _newest(db, _page_of("words.rowid", source, tests), values)


def _page_of(key: str, source: str, tests: list[str], distinct: str = "") -> str:
    conditions = " AND ".join([f"{key} >= :since", f"{key} < :until", *tests])
    return f"SELECT {distinct} {key} FROM {source} WHERE {conditions} ORDER BY 1 DESC LIMIT :limit"


def _newest(db: sqlite3.Connection, select: str, values: dict[str, object]) -> list[int]:
    return sorted((key for (key,) in fetch(db, select, values, columns=(int,))), reverse=True)
