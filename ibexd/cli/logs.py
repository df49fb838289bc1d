"""`ibexd logs`: reading the request log, with or without a running daemon."""

import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import asdict

from ibexd.cli import log_views as views
from ibexd.cli.options import combined, state_dir_option
from ibexd.log.errors import IndexDamaged, LogUnreadable
from ibexd.log.filters import check_range
from ibexd.log.indexer import Indexer, Progress
from ibexd.log.query import MAX_PAGE, Entry, Filter, LogReader, Page, parse_time
from ibexd.log.schema import OUTCOMES
from ibexd.log.segments import log_folder
from ibexd.log.tail import Event, Tail

T = TypeVar("T")

_FOLLOW_SECONDS = 0.2
_QUIET_CATCH_UP_BYTES = 8 << 20  # less is indexed before a progress bar could be read

_common_options = combined(
    state_dir_option, click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")
)
_range_options = combined(
    click.option("--since", type=parse_time, metavar="TIME", help="Such as 2h or 2026-03-01."),
    click.option("--until", type=parse_time, metavar="TIME", help="The end of the range."),
    click.option("--agent", metavar="NAME", help="Only this agent's requests."),
)
_page_options = combined(
    _range_options,
    click.option("--model", metavar="NAME", help="The asked or the upstream model."),
    click.option("--path", metavar="PATH", help="The path, without the agent's prefix."),
    click.option("--status", type=int, help="The HTTP status."),
    click.option("--outcome", type=click.Choice(OUTCOMES), help="How the request ended."),
    click.option("--rule", metavar="NAME", help="A rule that matched."),
    click.option("--with-findings", is_flag=True, help="Any rule matched."),
    click.option("--flagged", is_flag=True, help="A reviewer flagged the reply."),
    click.option(
        "-n", "--limit", type=click.IntRange(1, MAX_PAGE), default=20, help="Requests on a page."
    ),
    click.option("--cursor", help="Go on from the previous page."),
)


@click.group()
def logs() -> None:
    """Read the request log."""


@logs.command("list")
@_page_options
@_common_options
def list_requests(
    state_dir: Path, as_json: bool, limit: int, cursor: str | None, **filters: Any
) -> None:
    """List requests, the newest first.

    Example: ibexd logs list --since 2h --outcome blocked
    """
    page = _ask(state_dir, lambda log: log.page(Filter(**filters), limit=limit, cursor=cursor))
    _print_page(page, as_json, lambda: views.print_entries(page.entries))


@logs.command()
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@_page_options
@_common_options
def search(
    state_dir: Path,
    as_json: bool,
    words: tuple[str, ...],
    limit: int,
    cursor: str | None,
    **filters: Any,
) -> None:
    """List the requests whose text holds every word of TEXT, the newest first.

    Example: ibexd logs search refund policy --agent support
    """
    text = " ".join(words)
    where = Filter(search=text, **filters)
    page = _ask(state_dir, lambda log: log.page(where, limit=limit, cursor=cursor))

    def print_hits() -> None:
        with LogReader(state_dir) as log:
            views.print_hits((log.get(entry.request.id) for entry in page.entries), text)

    _print_page(page, as_json, print_hits)


@logs.command()
@click.argument("request_id", metavar="ID")
@_common_options
def show(state_dir: Path, as_json: bool, request_id: str) -> None:
    """Show one request with its findings, verdicts and text.

    ID is the reply's x-ibex-request-id header.
    """
    detail = _ask(state_dir, lambda log: log.get(request_id))
    if as_json:
        views.print_json(_flattened(detail))
    else:
        views.print_detail(detail)


@logs.command()
@click.option("-n", "--limit", type=click.IntRange(0), default=20, help="How many to start with.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new ones.")
@_common_options
def tail(state_dir: Path, as_json: bool, limit: int, follow: bool) -> None:
    """Print the last requests, verdicts and losses, the oldest first."""
    print_event = views.print_json if as_json else views.print_event
    with suppress(KeyboardInterrupt):  # the usual way to stop following
        for event in _last_events(state_dir, min(limit, sys.maxsize), follow):
            print_event(event)


def _last_events(state_dir: Path, limit: int, follow: bool) -> Iterator[Event]:
    with _opening(state_dir):
        end = Tail(state_dir)
        yield from end.last(limit)
        while follow:
            time.sleep(_FOLLOW_SECONDS)
            yield from end.new()


@logs.command()
@_range_options
@_common_options
def stats(
    state_dir: Path,
    as_json: bool,
    since: datetime | None,
    until: datetime | None,
    agent: str | None,
) -> None:
    """Count requests, outcomes, findings and verdicts."""
    check_range(since, until)
    start = since or datetime.fromtimestamp(0, UTC)
    end = until or datetime.now(UTC)
    total, storage = _ask(
        state_dir, lambda log: (log.total(start, end, agent=agent), log.storage())
    )
    if as_json:
        views.print_json(asdict(total) | {"storage": storage})
    else:
        views.print_stats(total, storage)


@logs.command()
@_common_options
def reindex(state_dir: Path, as_json: bool) -> None:
    """Rebuild the index from the segments. A running daemon goes on serving."""
    with _opening(state_dir), closing(Indexer(state_dir)) as indexer, _progress_bar(0) as progress:
        indexer.rebuild(progress)
    storage = _ask(state_dir, LogReader.storage)
    if as_json:
        views.print_json(storage)
    else:
        click.echo(
            f"Indexed {storage.bytes:,} bytes, with {storage.damaged_lines:,} damaged lines."
        )


def _ask(state_dir: Path, question: Callable[[LogReader], T]) -> T:
    """Answers from an index that is up to date, rebuilding it first if it proves damaged."""

    def answer() -> T:
        _catch_up(state_dir)
        return question(log)

    with _opening(state_dir), LogReader(state_dir) as log:
        try:
            return answer()
        except IndexDamaged as error:
            click.echo(f"ibexd: {error}", err=True)
            return answer()


def _catch_up(state_dir: Path) -> None:
    try:
        with closing(Indexer(state_dir)) as indexer, _progress_bar(_QUIET_CATCH_UP_BYTES) as show:
            indexer.catch_up(progress=show)
    except sqlite3.Error as error:  # on a full disk, what is indexed is still worth having
        click.echo(f"ibexd: cannot update the index, so this may be stale: {error}", err=True)


@contextmanager
def _opening(state_dir: Path) -> Iterator[None]:
    folder = log_folder(state_dir)
    try:
        if not folder.is_dir():
            raise LogUnreadable(f"there is no log in {state_dir}; is --state-dir right?")
        yield
    except (OSError, sqlite3.Error) as error:
        raise LogUnreadable(f"cannot use the log in {folder}: {error}") from error


@contextmanager
def _progress_bar(min_bytes: int) -> Iterator[Progress]:
    """A bar that appears once at least `min_bytes` turn out to be left."""
    with ExitStack() as stack:
        bar = None

        def show(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and total - done >= min_bytes and sys.stderr.isatty():
                bar = click.progressbar(length=total, label="Indexing", file=sys.stderr)
                stack.enter_context(bar)
            if bar is not None:
                bar.update(done - bar.pos)

        yield show


def _print_page(page: Page, as_json: bool, print_table: Callable[[], None]) -> None:
    if as_json:
        for entry in page.entries:
            views.print_json(_flattened(entry) | {"next_cursor": page.next_cursor})
        return
    if page.entries:
        print_table()
    else:
        click.echo("No requests match.", err=True)
    if page.next_cursor:
        click.echo(f"For more, add --cursor {page.next_cursor}", err=True)


def _flattened(entry: Entry) -> dict[str, object]:
    """The request's fields, defaults included, and beside them those of the entry."""
    fields = asdict(entry)
    return asdict(fields.pop("request")) | fields
