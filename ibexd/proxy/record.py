"""The log's record of a finished exchange."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from http import HTTPMethod
from urllib.parse import unquote

from ibexd.core.reply.guard import Tally
from ibexd.core.text.masked import masked
from ibexd.log.records import Finding, RequestRecord
from ibexd.proxy.exchange import Exchange

_LONGEST_NAME = 1024
_SHORTEST_KEY = 8
_MOST_FINDINGS = 256  # lanes are the upstream's to multiply


def record_of(exchange: Exchange, arrived: float, now: float) -> RequestRecord:
    client, call, response = exchange.client, exchange.call, exchange.response
    agents = [exchange.target.agent] if exchange.target else exchange.config.agents.values()

    def written(text: str) -> str:
        """The client chose this text, so it may hold anything."""
        if len(text) > _LONGEST_NAME:
            return "[too long]"
        for key in exchange.offered_keys:
            text = text.replace(key, "[REDACTED:key]") if len(key) >= _SHORTEST_KEY else text
        for agent in agents:
            text = masked(agent.policy, text)
        return text

    outgoing = call.outgoing if call else None
    model = written(outgoing.model) if outgoing else ""
    is_mapped = outgoing is not None and outgoing.upstream_model != outgoing.model
    tally = response.guard.tally if response else Tally()
    is_stream = bool(response and response.source and response.source.is_stream)
    failure = exchange.failure
    return RequestRecord(
        id=client.request_id,
        time=datetime.now(UTC) - timedelta(seconds=now - arrived),
        agent=exchange.target.agent.name if exchange.target else "",
        method=client.method if client.method in HTTPMethod.__members__ else "OTHER",
        path=written(unquote(exchange.path)),
        api=exchange.dialect.name,
        status=client.status,
        outcome=failure.outcome if failure else "ok",
        error=failure.code if failure else "",
        model=model,
        upstream_model=outgoing.upstream_model if outgoing and is_mapped else model,
        stream=is_stream or bool(outgoing and outgoing.wants_stream and client.status == 200),
        duration_ms=_ms(now - arrived),
        headers_ms=None if client.began_at is None else _ms(client.began_at - arrived),
        first_text_held_ms=(
            _ms(tally.first_text_held_seconds)
            if is_stream and tally.first_text_held_seconds is not None
            else None
        ),
        mean_held_ms=_ms(tally.held_seconds / tally.events) if is_stream and tally.events else None,
        events=tally.events if is_stream else 0,
        input_tokens=tally.tokens.get("input"),
        output_tokens=tally.tokens.get("output"),
        findings=_findings(exchange),
        text_capped=any(transcript.is_capped for transcript in exchange.transcripts),
        slow_writes=client.slow_writes,
        skipped_stages=tuple(sorted(response.inspection.skipped_stages)) if response else (),
        broken_seals=outgoing.broken_seals if outgoing else 0,
    )


def _findings(exchange: Exchange) -> tuple[Finding, ...]:
    counts: Counter[tuple[str, str, str]] = Counter()
    masks, response = exchange.call and exchange.call.masks, exchange.response
    for inspection in (masks and masks.finder.survey, response and response.inspection):
        for (rule, lane, action), count in inspection.findings.items() if inspection else ():
            counts[rule, lane if len(counts) < _MOST_FINDINGS else "other", action] += count
    return tuple(Finding(*finding, count) for finding, count in counts.items())


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
