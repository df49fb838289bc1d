"""How `ibexd logs` prints. Whatever came from a client or a model is escaped on the way out."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click
import msgspec
from rich.cells import cell_len

from ibexd.log.query import Bucket, Detail, Entry, Storage
from ibexd.log.records import LossRecord, RequestRecord, ReviewRecord
from ibexd.log.tail import Event

# Control characters but for tab and newline, line separators, and bidirectional overrides.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAX_CELL_RUNES = 60
_EXCERPT_LEAD_RUNES = 15
_REQUEST_HEADINGS = ("TIME (UTC)", "ID", "AGENT", "MODEL", "STATUS", "OUTCOME", "MS", "RULES")


def print_json(value: object) -> None:
    click.echo(_escaped(msgspec.json.encode(value).decode()))


def print_entries(entries: list[Entry]) -> None:
    rows = [(*_request_cells(entry.request), _results(entry.verdicts)) for entry in entries]
    _print_table([(*_REQUEST_HEADINGS, "REVIEWS"), *rows])


def print_hits(details: Iterable[Detail], search: str) -> None:
    rows = [
        (*_request_cells(detail.request)[:3], detail.request.outcome, _excerpt(detail, search))
        for detail in details
    ]
    _print_table([(*_REQUEST_HEADINGS[:3], "OUTCOME", "TEXT"), *rows])


def print_event(event: Event) -> None:
    cells: Sequence[str]
    if isinstance(event, RequestRecord):
        *head, duration, rules = _request_cells(event)
        cells = (*head, f"{duration} ms", rules)
    elif isinstance(event, ReviewRecord):
        cells = (_time(event.time), event.id, event.agent, f"review {_verdict(event)}")
    else:
        cells = (_time(event.time), _loss(event))
    click.echo("  ".join(_one_line(cell) or "-" for cell in cells))


def print_detail(detail: Detail) -> None:
    _print_fields(_detail_fields(detail))
    for text in detail.texts:
        click.secho(f"\n{text.side}: {_one_line(text.lane)}", bold=True)
        # Indented, so that no text can pass for a field or a heading.
        click.echo("  " + _escaped(text.text).replace("\n", "\n  "))


def print_stats(total: Bucket, storage: Storage) -> None:
    size = f"{storage.bytes / (1 << 20):,.1f} MiB"
    reviews = f"{total.reviews:,} judged, {total.flags:,} flagged, {total.review_errors:,} failed"
    _print_fields(
        [
            ("requests", f"{total.requests:,}"),
            *_counts("outcome", total.outcomes),
            ("with findings", f"{total.with_findings:,}"),
            *_counts("rule", total.findings),
            ("tokens", f"{total.input_tokens:,} in, {total.output_tokens:,} out"),
            ("held", _held(total)),
            ("reviews", reviews),
            ("lost records", f"{total.lost:,}"),
            ("damaged lines", f"{storage.damaged_lines:,}"),
            ("segments", f"{storage.segments:,}, {size}"),
        ]
    )


def _detail_fields(detail: Detail) -> Iterable[tuple[str, str]]:
    request = detail.request
    yield "id", request.id
    yield "time", f"{_time(request.time)} UTC"
    yield "agent", request.agent
    yield "request", f"{request.method} {request.path}"
    yield "api", request.api + (f", a stream of {request.events} events" if request.stream else "")
    yield "model", " -> ".join(dict.fromkeys(filter(None, (request.model, request.upstream_model))))
    yield "status", str(request.status)
    yield "outcome", request.outcome + (f" ({request.error})" if request.error else "")
    headers = "" if request.headers_ms is None else f", headers after {request.headers_ms:.1f} ms"
    yield "duration", f"{request.duration_ms:.1f} ms{headers}"
    yield "held", _held(request)
    tokens = {"in": request.input_tokens, "out": request.output_tokens}
    yield "tokens", ", ".join(f"{n} {side}" for side, n in tokens.items() if n is not None)
    yield "slow writes", str(request.slow_writes or "")
    yield "broken seals", str(request.broken_seals or "")
    yield "skipped", ", ".join(request.skipped_stages)
    for finding in request.findings:
        yield "finding", f"{finding.rule} x{finding.count} in {finding.lane}: {finding.action}"
    for verdict in detail.verdicts:
        yield "review", _verdict(verdict)
    for name in sorted(set(request.reviews) - {verdict.name for verdict in detail.verdicts}):
        yield "review", f"{name}: due"
    if request.text_capped:
        yield "note", "the text stops at max_text_bytes"
    if request.text_lost:
        yield "note", "the end of the text was dropped because the disk fell behind"
    if detail.damaged_pieces:
        yield "note", f"{detail.damaged_pieces} damaged pieces of the text are left out"


def _request_cells(request: RequestRecord) -> tuple[str, ...]:
    return (
        _time(request.time),
        request.id,
        request.agent,
        request.model,
        str(request.status),
        request.outcome,
        f"{request.duration_ms:.0f}",
        ",".join(dict.fromkeys(finding.rule for finding in request.findings)),
    )


def _excerpt(detail: Detail, search: str) -> str:
    text = " ".join(text.text for text in detail.texts)
    hit = re.search("|".join(map(re.escape, search.split())), text, re.IGNORECASE)
    start = max(0, hit.start() - _EXCERPT_LEAD_RUNES) if hit else 0
    return ("…" if start else "") + text[start : start + 2 * _MAX_CELL_RUNES]


def _results(verdicts: list[ReviewRecord]) -> str:
    return ",".join(f"{verdict.name}:{verdict.result}" for verdict in verdicts)


def _verdict(verdict: ReviewRecord) -> str:
    score = "" if verdict.score is None else f" ({verdict.score:g})"
    return f"{verdict.name}: {verdict.result}{score} {verdict.reason}"


def _loss(loss: LossRecord) -> str:
    return f"LOST {loss.requests} requests, {loss.reviews} verdicts, {loss.texts} pieces of text"


def _held(source: RequestRecord | Bucket) -> str:
    if source.first_text_held_ms is None:
        return ""
    first, mean = source.first_text_held_ms, source.mean_held_ms or 0
    return f"{first:.1f} ms for the first text, {mean:.1f} ms an event"


def _counts(label: str, counts: dict[str, int]) -> list[tuple[str, str]]:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return [(f"  {label} {name}", f"{count:,}") for name, count in ranked]


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _print_fields(fields: Iterable[tuple[str, str]]) -> None:
    for line in _aligned([(_escaped(name), _one_line(value)) for name, value in fields if value]):
        click.echo(line)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """One line a row whatever the terminal's width, so that ids stay whole and `grep` works."""
    heading, *lines = _aligned([[_cell(text) for text in row] for row in rows])
    click.secho(heading, bold=True)
    click.echo("\n".join(lines))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _cell(text: str) -> str:
    text = _one_line(text) or "-"
    return text if len(text) <= _MAX_CELL_RUNES else text[: _MAX_CELL_RUNES - 1] + "…"


def _one_line(text: str) -> str:
    return " ".join(_escaped(text).split())


def _escaped(text: str) -> str:
    """Written as JSON would escape it, so this is safe to apply to JSON too."""
    return _UNSAFE.sub(lambda unsafe: f"\\u{ord(unsafe[0]):04x}", text)
