"""Totals and charts for one agent or all, over a range of time."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from ibexd.admin.charts import Chart, Series, stacked
from ibexd.admin.formats import compact, count, duration, words
from ibexd.admin.pages.parameters import parameters
from ibexd.admin.site import Site, link, render
from ibexd.log.errors import BadQuery
from ibexd.log.query import Bucket
from ibexd.log.schema import OUTCOMES

_Link = Callable[..., str]  # to the list of requests, given further filters


class Range(NamedTuple):
    name: str
    step: timedelta
    steps: int
    tick_format: str


RANGES = {
    "15m": Range("15 minutes", timedelta(minutes=1), 15, "%H:%M"),
    "1h": Range("hour", timedelta(minutes=1), 60, "%H:%M"),
    "6h": Range("6 hours", timedelta(minutes=6), 60, "%H:%M"),
    "24h": Range("24 hours", timedelta(minutes=30), 48, "%H:%M"),
    "7d": Range("7 days", timedelta(hours=3), 56, "%b %-d"),
    "30d": Range("30 days", timedelta(hours=12), 60, "%b %-d"),
}
_NAMED_RULES = 12  # about three lines of legend


def overview(request: Request, site: Site) -> Response:
    given = parameters(request, "range", "agent")
    agent, chosen = given.get("agent"), given.get("range", "1h")
    if not (span := RANGES.get(chosen)):
        raise BadQuery(f"{chosen!r} is not a range: choose from {', '.join(RANGES)}")
    now = datetime.now(UTC)
    buckets = site.log.series(now - span.step * (span.steps - 1), now, span.step, agent=agent)
    total = site.log.total(buckets[0].start, now, agent=agent)
    to_list = partial(link, "/requests", agent=agent, since=_minute(total.start))
    return render(
        request,
        "overview.html",
        agent=agent,
        agents=site.agent_names(),
        ranges=RANGES,
        chosen=chosen,
        total=total,
        to_list=to_list,
        has_history=bool(total.requests or site.log.page(limit=1).entries),
        starts=[bucket.start for bucket in buckets],
        bar_links=[
            to_list(since=_minute(bucket.start), until=_minute(bucket.start + span.step))
            for bucket in buckets
        ],
        traffic=_traffic(buckets, total, to_list),
        outcomes=_outcomes(buckets, total, to_list),
        findings=_findings(buckets, total, to_list),
        delay=_delay(buckets, total),
    )


def _minute(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M}"


def _traffic(buckets: list[Bucket], total: Bucket, to_list: _Link) -> Chart:
    clean = [bucket.requests - bucket.with_findings for bucket in buckets]
    found = [bucket.with_findings for bucket in buckets]
    series = [
        Series("nothing found", "quiet", clean, count(total.requests - total.with_findings)),
        Series("with findings", "redact", found, count(total.with_findings), to_list(findings=1)),
    ]
    return stacked(series, compact)


def _outcomes(buckets: list[Bucket], total: Bucket, to_list: _Link) -> Chart:
    """Leaves out `ok`, beside which the others would be too thin to see."""
    series = [
        Series(
            words(outcome),
            outcome,
            [bucket.outcomes.get(outcome, 0) for bucket in buckets],
            count(total.outcomes[outcome]),
            to_list(outcome=outcome),
        )
        for outcome in OUTCOMES
        if outcome != "ok" and outcome in total.outcomes
    ]
    return stacked(series, compact)


def _findings(buckets: list[Bucket], total: Bucket, to_list: _Link) -> Chart:
    ranked = Counter(total.findings).most_common()
    top, rest = dict(ranked[:_NAMED_RULES]), dict(ranked[_NAMED_RULES:])
    series = [
        Series(
            rule,
            f"rank-{rank}",
            [bucket.findings.get(rule, 0) for bucket in buckets],
            count(matches),
            to_list(rule=rule),
        )
        for rank, (rule, matches) in enumerate(top.items(), 1)
    ]
    if rest:
        values = [sum(bucket.findings.get(rule, 0) for rule in rest) for bucket in buckets]
        series.append(Series("other rules", "neutral", values, count(sum(rest.values()))))
    return stacked(series, compact)


def _delay(buckets: list[Bucket], total: Bucket) -> Chart:
    values = [bucket.first_text_held_ms or 0 for bucket in buckets]
    return stacked(
        [Series("first text", "quiet", values, duration(total.first_text_held_ms))], duration
    )
