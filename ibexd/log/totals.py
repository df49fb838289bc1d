"""Running totals by agent and time, so that charts and drift tests never read single requests."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import Any

from msgspec import Struct, field

from ibexd.log.errors import BadQuery
from ibexd.log.records import LossRecord, RequestRecord, ReviewRecord
from ibexd.log.schema import BUCKET_SECONDS, OUTCOMES, SUMS
from ibexd.log.sql import DamagedRow, as_json, fetch, select_rows

_MINUTE = BUCKET_SECONDS[0]
_MAX_BUCKETS = 100_000
_MAX_TOKENS = 1 << 32  # the upstream chooses this number

_Span = tuple[int, int, int]  # a width of bucket, and the start and end of a run of them


class Bucket(Struct):
    """What happened in one stretch of time. Requests count at arrival, verdicts when given."""

    start: datetime
    requests: int = 0
    outcomes: dict[str, int] = field(default_factory=dict)  # only those that occurred
    with_findings: int = 0  # requests
    findings: dict[str, int] = field(default_factory=dict)  # matches by rule
    input_tokens: int = 0
    output_tokens: int = 0
    first_text_held_ms: float | None = None  # the mean over the replies that had text
    mean_held_ms: float | None = None
    reviews: int = 0  # verdicts of pass or flag
    flags: int = 0
    review_errors: int = 0
    lost: int = 0  # dropped records, which belong to no agent


class Tally:
    """What one batch of records adds to the totals, by minute and agent."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str], dict[str, float]] = defaultdict(
            lambda: dict.fromkeys(SUMS, 0)
        )
        self._findings: Counter[tuple[int, str, str]] = Counter()

    def add(self, record: RequestRecord | ReviewRecord | LossRecord) -> None:
        minute = int(record.time.timestamp()) // _MINUTE * _MINUTE
        if isinstance(record, RequestRecord):
            self._add_request(record, minute)
        elif isinstance(record, ReviewRecord):
            sums = self._sums[minute, record.agent]
            sums["review_errors" if record.result == "error" else "reviews"] += 1
            sums["flags"] += record.result == "flag"
        else:
            self._sums[minute, ""]["lost"] += record.texts + record.requests + record.reviews

    def _add_request(self, request: RequestRecord, minute: int) -> None:
        sums = self._sums[minute, request.agent]
        sums[request.outcome] += 1
        sums["input_tokens"] += plausible_tokens(request.input_tokens)
        sums["output_tokens"] += plausible_tokens(request.output_tokens)
        if request.first_text_held_ms is not None:
            sums["timed"] += 1
            sums["first_text_held_ms"] += request.first_text_held_ms
            sums["mean_held_ms"] += request.mean_held_ms or 0
        if request.findings:
            sums["with_findings"] += 1
            for finding in request.findings:
                self._findings[minute, request.agent, finding.rule] += finding.count

    def store(self, db: sqlite3.Connection, segment: int) -> None:
        totals = [(*place, segment, *sums.values()) for place, sums in self._sums.items()]
        _add_to(db, "totals", totals, labels=2, sums=SUMS)
        findings = [
            (minute, agent, segment, rule, count)
            for (minute, agent, rule), count in self._findings.items()
        ]
        _add_to(db, "rule_totals", findings, labels=3, sums=("findings",))


def plausible_tokens(count: int | None) -> int:
    return count if count and 0 < count < _MAX_TOKENS else 0


def _add_to(
    db: sqlite3.Connection,
    table: str,
    rows: Sequence[object],
    *,
    labels: int,
    sums: tuple[str, ...],
) -> None:
    """Adds rows of a minute, its labels and its sums to the bucket of every width."""
    columns = [f"c{number}" for number in range(1, 1 + labels + len(sums))]
    db.execute(
        f"""
        WITH minutes (c0, {", ".join(columns)}) AS MATERIALIZED ({select_rows(1 + len(columns))})
        INSERT INTO {table}
        SELECT width.value, c0 / width.value * width.value, {", ".join(columns)}
        FROM minutes, json_each(?) AS width WHERE true
        ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in sums)}
        """,
        (as_json(rows), as_json(BUCKET_SECONDS)),
    )


def read_series(
    db: sqlite3.Connection, since: datetime, until: datetime, step: timedelta, agent: str | None
) -> list[Bucket]:
    seconds = int(step.total_seconds())
    if seconds <= 0 or seconds % _MINUTE:
        raise BadQuery("the step of a series must be a whole number of minutes")
    starts = range(int(since.timestamp()) // seconds * seconds, ceil(until.timestamp()), seconds)
    if len(starts) > _MAX_BUCKETS:
        raise BadQuery(f"a series has at most {_MAX_BUCKETS} steps")
    width = max(width for width in BUCKET_SECONDS if seconds % width == 0)
    buckets = {start: Bucket(datetime.fromtimestamp(start, UTC)) for start in starts}
    end = starts.start + len(starts) * seconds
    _fill(db, buckets, seconds, [(width, starts.start, end)], agent)
    return list(buckets.values())


def read_total(
    db: sqlite3.Connection, since: datetime, until: datetime, agent: str | None
) -> Bucket:
    start = int(since.timestamp()) // _MINUTE * _MINUTE
    end = ceil(until.timestamp() / _MINUTE) * _MINUTE
    bucket = Bucket(datetime.fromtimestamp(start, UTC))
    _fill(db, {start: bucket}, end - start, _spans(start, end, BUCKET_SECONDS), agent)
    return bucket


def _spans(start: int, end: int, widths: tuple[int, ...]) -> list[_Span]:
    """Covers whole minutes with the widest buckets that fit, and narrower ones at both ends."""
    if start >= end:
        return []
    width, narrower = widths[-1], widths[:-1]
    first, last = ceil(start / width) * width, end // width * width
    if first >= last:
        return _spans(start, end, narrower)
    return [*_spans(start, first, narrower), (width, first, last), *_spans(last, end, narrower)]


def _fill(
    db: sqlite3.Connection,
    buckets: dict[int, Bucket],
    step: int,
    spans: list[_Span],
    agent: str | None,
) -> None:
    """Sums the stored buckets in `spans` into `buckets`, which are `step` seconds apart."""
    values = (as_json(spans), min(buckets, default=0), step, agent)

    def select(table: str, columns: dict[str, type], groups: str) -> list[Any]:
        rows = fetch(
            db,
            f"""
            WITH spans (span_width, first, last) AS MATERIALIZED ({select_rows(3)})
            SELECT ?2 + (start - ?2) / ?3 * ?3, {", ".join(columns)}
            FROM spans CROSS JOIN {table} ON width = span_width AND start >= first AND start < last
            WHERE ?4 IS NULL OR agent = ?4 GROUP BY {groups}
            """,
            values,
            columns=(int, *columns.values()),
        )
        if any(start not in buckets for start, *_ in rows):
            raise DamagedRow("its totals are out of order")
        return rows

    for start, *row in select("totals", {f"total({name})": float for name in SUMS}, "1"):
        _set_sums(buckets[start], dict(zip(SUMS, row, strict=True)))
    for start, rule, count in select("rule_totals", {"rule": str, "sum(findings)": int}, "1, 2"):
        buckets[start].findings[rule] = count


def _set_sums(bucket: Bucket, sums: dict[str, float]) -> None:
    bucket.outcomes = {name: int(count) for name in OUTCOMES if (count := sums.pop(name))}
    bucket.requests = sum(bucket.outcomes.values())
    timed = sums.pop("timed")
    for name in ("first_text_held_ms", "mean_held_ms"):
        held_ms = sums.pop(name)
        setattr(bucket, name, round(held_ms / timed, 3) if timed else None)
    for name, count in sums.items():
        setattr(bucket, name, int(count))
