"""One review's judge, a model or a webhook: what it is sent, and how patiently."""

import random
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ibexd.config.review import ReviewSettings
from ibexd.log.records import RequestRecord
from ibexd.review.errors import Unavailable
from ibexd.review.http import post_json
from ibexd.review.model import ask_model
from ibexd.review.verdict import Verdict, read_verdict

MAX_BACKOFF_SECONDS = 60
_OVERLAP_RUNES = 200  # so that a sentence on the border of two parts is whole in one


class Judge:
    """Backoff is shared by all calls, so a dead judge is asked seldom and most reviews stay due."""

    def __init__(self, review: ReviewSettings, key: str | None) -> None:
        self.review = review
        self.key = key
        self._backoff_seconds = 0.0
        self._resume_at = 0.0

    async def verdict(self, request: RequestRecord, text: str) -> Verdict:
        """A model gets a long text in parts, and the first one that it flags decides."""
        if self.review.model is None:
            return await self._patiently(partial(self._ask_webhook, request, text))
        passes = []
        for part in _parts(text, self.review.part_runes):
            verdict = await self._patiently(partial(ask_model, self.review, self.key, part))
            if verdict.flag:
                return verdict
            passes.append(verdict)
        return max(passes, key=lambda verdict: verdict.score or 0)

    async def _ask_webhook(self, request: RequestRecord, text: str) -> Verdict:
        review = self.review
        body = {"review": review.name, "text": text}
        for name in ("id", "time", "agent", "model", "outcome", "findings"):
            body[name] = getattr(request, name)
        answer = await post_json(review.url, body, seconds=review.timeout_seconds, key=self.key)
        return read_verdict(answer)

    async def _patiently(self, ask: Callable[[], Awaitable[Verdict]]) -> Verdict:
        attempts_left = self.review.attempts
        while True:
            await trio.sleep_until(self._resume_at)
            try:
                verdict = await ask()
            except Unavailable as error:
                self._back_off(error.retry_after_seconds)
                attempts_left -= 1
                if not attempts_left:
                    raise
            else:
                self._backoff_seconds = 0
                return verdict

    def _back_off(self, asked_seconds: float) -> None:
        doubled = 2 * self._backoff_seconds or self.review.backoff_seconds
        self._backoff_seconds = min(max(doubled, asked_seconds), MAX_BACKOFF_SECONDS)
        self._resume_at = trio.current_time() + self._backoff_seconds * random.uniform(1, 1.25)


def _parts(text: str, runes: int) -> list[str]:
    starts = range(0, max(len(text) - _OVERLAP_RUNES, 1), runes - _OVERLAP_RUNES)
    return [text[start : start + runes] for start in starts]
