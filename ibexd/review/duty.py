"""The work that one process does for all that share a state folder: reviews and drift tests."""

import fcntl
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

import trio

from ibexd.config.load import Config
from ibexd.log.indexer import Indexer
from ibexd.log.query import LogReader
from ibexd.log.records import ReviewRecord
from ibexd.log.service import RequestLog
from ibexd.review import alert
from ibexd.review.alerts import Alerts
from ibexd.review.drift import HISTORY, STEP, Rate, find_drift
from ibexd.review.errors import describe
from ibexd.review.reviewer import Reviewer
from ibexd.review.threads import Background
from ibexd.telemetry.metrics import Metrics

logger = logging.getLogger("ibexd")

BATCH = 500  # of one review's due ids in memory; the rest wait in the index
_INDEX_SECONDS = 0.5
ROUND_SECONDS = 0.5  # other workers' replies show up only in the log, so it is polled
LOCK_SECONDS = 1.0
DRIFT_SECONDS = 300.0
_HANDOVER_SECONDS = 1.0  # for the last holder's verdicts to reach the disk


class Duty:
    def __init__(
        self,
        state_dir: Path,
        current: Callable[[], Config],
        log: RequestLog,
        metrics: Metrics,
        alerts: Alerts,
    ) -> None:
        self._state_dir = state_dir
        self._lock_path = state_dir / "review.lock"
        self._current = current
        self._log = log
        self._metrics = metrics
        self._alerts = alerts
        self._reader = LogReader(state_dir)
        self._background = Background()
        self._reviewers: dict[tuple[str, str], Reviewer] = {}
        self._had_predecessor = False

    async def run(self) -> None:
        await _repeat("reviews", LOCK_SECONDS, self._serve_under_lock)

    async def _serve_under_lock(self) -> None:
        with await self._background.call(lambda: self._lock_path.open("ab")) as lock:
            if not _try_lock(lock):
                self._had_predecessor = True
                return
            if self._had_predecessor:
                await trio.sleep(_HANDOVER_SECONDS)
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_repeat, "drift", DRIFT_SECONDS, self._test_drift)
                    await _repeat("reviews", ROUND_SECONDS, lambda: self._start_round(nursery))
            finally:
                with trio.move_on_after(1, shield=True):
                    await self._background.call(self._reader.close)

    async def _start_round(self, nursery: trio.Nursery) -> None:
        configured = self._configure_reviewers()
        # A verdict that cannot be written would be paid for and then lost.
        if not configured or self._log.problem:
            return
        if not await self._background.call(self._catch_up):
            return
        for (agent, name), reviewer in configured.items():
            due = []
            if reviewer.wants_more:
                oldest = partial(self._reader.due_reviews, limit=BATCH, agent=agent, name=name)
                due = await self._background.call(oldest)
            reviewer.start_round(due, nursery)

    def _catch_up(self) -> bool:
        """False while the index is behind, when a review that is done may still look due."""
        with closing(Indexer(self._state_dir)) as indexer:
            return indexer.catch_up(seconds=_INDEX_SECONDS)

    def _configure_reviewers(self) -> dict[tuple[str, str], Reviewer]:
        configured = {}
        for agent in self._current().agents.values():
            for review in agent.settings.review:
                key = agent.name, review.name
                if key not in self._reviewers:
                    self._reviewers[key] = Reviewer(
                        agent, review, self._reader, self._background, self._report
                    )
                configured[key] = self._reviewers[key]
                configured[key].configure(agent, review)
        for key in self._reviewers.keys() - configured.keys():
            self._reviewers[key].drop_queue()
        return configured

    def _report(self, verdict: ReviewRecord) -> None:
        self._log.write(verdict)
        self._metrics.observe_review(verdict)
        if verdict.result == "flag":
            self._alerts.add(alert.flagged(verdict))

    async def _test_drift(self) -> None:
        config = self._current()
        settings = config.settings.alerts
        if not settings.wants("drift"):
            return
        for agent in config.agents:
            for name, steps in (await self._background.call(self._rates, agent)).items():
                if drift := find_drift(steps, settings.drift_factor):
                    self._alerts.add(alert.drifted(agent, name, drift))

    def _rates(self, agent: str) -> dict[str, list[Rate]]:
        now = datetime.now(UTC)
        buckets = self._reader.series(now - HISTORY, now, STEP, agent=agent)
        findings = []
        for bucket in buckets:
            sent_upstream = bucket.requests - bucket.outcomes.get("refused", 0)
            findings.append(Rate(min(bucket.with_findings, sent_upstream), sent_upstream))
        return {"findings": findings, "flags": [Rate(each.flags, each.reviews) for each in buckets]}


def _try_lock(file: BinaryIO) -> bool:
    """The kernel frees the lock when its holder ends, however it ends."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _repeat(subject: str, seconds: float, step: Callable[[], Awaitable[None]]) -> None:
    """Outlives trouble with the disk or the index, and reports each spell of it once."""
    problem = None
    while True:
        try:
            await step()
            problem = None
        except Exception as error:  # whatever breaks here, it must not end the proxy
            if problem != describe(error):
                problem = describe(error)
                logger.warning("%s: %s; will keep trying", subject, problem)
        await trio.sleep(seconds)
