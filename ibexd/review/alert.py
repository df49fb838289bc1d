"""What an alert says. It is made of names, ids and counts, and never of a reply or a reason."""

import html
from typing import Self

from msgspec import Struct, structs

from ibexd.config.review import AlertKind
from ibexd.errors import Unreadable
from ibexd.log.records import RequestRecord, ReviewRecord
from ibexd.review.drift import Drift


class Alert(Struct, frozen=True):
    kind: AlertKind
    agent: str
    cause: str  # a review's name, an error's code or a rate and its direction
    summary: str
    request_id: str | None = None
    count: int = 1

    @property
    def topic(self) -> str:
        """What is rate-limited together."""
        return f"{self.kind} {self.agent} {self.cause}"

    def after(self, earlier: "Alert | None") -> Self:
        """One alert that stands for this and an earlier one on the same topic."""
        return structs.replace(self, count=self.count + earlier.count) if earlier else self

    def message(self) -> dict[str, object]:
        """`text` is for Slack and its kin, which take `<`, `>` and `&` as markup."""
        text = f"ibexd, agent '{self.agent}': {self.summary}."
        if self.request_id:
            text += f" See: ibexd logs show {self.request_id}"
        if self.count > 1:
            text += f" (the latest of {self.count} since the last alert)"
        return {"text": html.escape(text, quote=False), "ibexd": self}


def flagged(verdict: ReviewRecord) -> Alert:
    summary = f"the review '{verdict.name}' flagged a reply"
    return Alert("flagged", verdict.agent, verdict.name, summary, verdict.id)


def failed_closed(request: RequestRecord) -> Alert | None:
    if not _ended_by_guard(request):
        return None
    cause = request.error or request.outcome
    rules = sorted({finding.rule for finding in request.findings if finding.action == "block"})
    summary = f"a reply failed closed ({', '.join([cause, *rules])})"
    return Alert("failed_closed", request.agent, cause, summary, request.id)


def drifted(agent: str, rate: str, drift: Drift) -> Alert:
    direction = "rose" if drift.rose else "fell"
    recent, baseline = drift.recent, drift.baseline
    summary = (
        f"the rate of {rate} {direction} to {recent.share:.1%} ({recent.hits} of {recent.trials})"
        f" in the last {drift.window_hours} h, from a baseline of {baseline.share:.1%}"
    )
    return Alert("drift", agent, f"{rate} {direction}", summary)


def _ended_by_guard(request: RequestRecord) -> bool:
    """An error counts unless it is known to be an outage, so that a new code is not missed."""
    if request.outcome != "error":
        return request.outcome in ("blocked", "overflow")
    is_outage = request.error.startswith("upstream_") or request.error in ("", "shutdown")
    return request.error == Unreadable.code or not is_outage
