"""One review of one agent: takes due replies from the log to the judge, and gives verdicts."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Literal

import trio

from ibexd.config.load import Agent
from ibexd.config.review import ReviewSettings
from ibexd.core.text.masked import masked
from ibexd.log.errors import IndexDamaged, UnknownRequest
from ibexd.log.query import DueReview, LogReader
from ibexd.log.records import ReviewRecord
from ibexd.review.errors import CallFailed, describe
from ibexd.review.judge import Judge
from ibexd.review.threads import Background
from ibexd.review.verdict import Verdict

logger = logging.getLogger("ibexd")

MAX_REASON_RUNES = 500
# A review looks due until its verdict is indexed, which takes a round or two. One that looks due
# after this many has lost its verdict, and is done again.
_ROUNDS_TO_REMEMBER = 60


class Reviewer:
    def __init__(
        self,
        agent: Agent,
        review: ReviewSettings,
        reader: LogReader,
        background: Background,
        report: Callable[[ReviewRecord], None],
    ) -> None:
        self._agent = agent
        self._judge = Judge(review, agent.review_keys.get(review.name))
        self._reader = reader
        self._background = background
        self._report = report
        self._queue: deque[DueReview] = deque()
        self._under_way: set[str] = set()
        self._done: deque[set[str]] = deque([set()], maxlen=_ROUNDS_TO_REMEMBER)
        self._tasks = 0
        self._warned_at = float("-inf")

    @property
    def wants_more(self) -> bool:
        return not self._queue

    def configure(self, agent: Agent, review: ReviewSettings) -> None:
        self._agent = agent
        key = agent.review_keys.get(review.name)
        if (review, key) != (self._judge.review, self._judge.key):
            self._judge = Judge(review, key)

    def drop_queue(self) -> None:
        """What is dropped stays due in the log."""
        self._queue.clear()

    def start_round(self, due: Iterable[DueReview], nursery: trio.Nursery) -> None:
        known = [self._under_way, *self._done]
        self._queue.extend(each for each in due if not any(each.id in ids for ids in known))
        self._done.append(set())
        for _ in range(min(len(self._queue), self._judge.review.concurrency - self._tasks)):
            self._tasks += 1
            nursery.start_soon(self._work)

    async def _work(self) -> None:
        while self._queue and self._tasks <= self._judge.review.concurrency:
            due = self._queue.popleft()
            self._under_way.add(due.id)
            if record := await self._review(due):
                self._report(record)
                self._done[-1].add(due.id)
            self._under_way.remove(due.id)
            await trio.lowlevel.checkpoint()
        self._tasks -= 1

    async def _review(self, due: DueReview) -> ReviewRecord | None:
        judge = self._judge
        try:
            verdict = await self._verdict(judge, due)
            reason = await self._background.call(self._fit_to_log, verdict.reason or "", judge.key)
        except (UnknownRequest, IndexDamaged):
            return None  # pruned, or due again once the index is rebuilt
        except Exception as error:  # whatever breaks here, it must not end the proxy
            return self._failure(due, describe(error))
        return _record(due, "flag" if verdict.flag else "pass", reason, verdict.score)

    async def _verdict(self, judge: Judge, due: DueReview) -> Verdict:
        max_age = judge.review.max_age_seconds
        if (datetime.now(UTC) - due.time).total_seconds() > max_age:
            raise CallFailed(f"not reached within max_age_seconds ({max_age:g})")
        detail = await self._background.call(self._reader.get, due.id)
        request, text = detail.request, detail.reply
        if text.strip():
            verdict = await judge.verdict(request, text)
        else:
            verdict = Verdict(flag=False, reason="the reply has no text")
        if not verdict.flag and (request.text_capped or request.text_lost or detail.damaged_pieces):
            raise CallFailed("the log holds only part of the reply; that part was not flagged")
        return verdict

    def _fit_to_log(self, reason: str, key: str | None) -> str:
        """Cut only after masking: half a secret may match no rule."""
        if key:
            reason = reason.replace(key, "[REDACTED:review-key]")
        reason = masked(self._agent.policy, reason).strip()
        return reason if len(reason) <= MAX_REASON_RUNES else reason[: MAX_REASON_RUNES - 1] + "…"

    def _failure(self, due: DueReview, cause: str) -> ReviewRecord:
        if trio.current_time() - self._warned_at >= 60:
            self._warned_at = trio.current_time()
            logger.warning("review '%s' of the agent '%s': %s", due.name, due.agent, cause)
        return _record(due, "error", cause)


def _record(
    due: DueReview,
    result: Literal["pass", "flag", "error"],
    reason: str,
    score: float | None = None,
) -> ReviewRecord:
    return ReviewRecord(
        id=due.id,
        time=datetime.now(UTC),
        agent=due.agent,
        name=due.name,
        result=result,
        score=score,
        reason=reason,
    )
