"""Reviews and alerts as the daemon sees them.

    sample() -> the request's record -> the log -> [duty: reviewers, drift] -> [alerts] -> webhook
    notice() ------------------------------------------------------------------^

A request only calls `sample` and `notice`, and neither waits for anything.
"""

import random
from collections.abc import Callable
from pathlib import Path

import trio

from ibexd.config.load import Agent, Config
from ibexd.log.records import RequestRecord
from ibexd.log.service import RequestLog
from ibexd.review.alert import failed_closed
from ibexd.review.alerts import Alerts
from ibexd.telemetry.metrics import Metrics


class Oversight:
    def __init__(
        self, state_dir: Path, current: Callable[[], Config], log: RequestLog, metrics: Metrics
    ) -> None:
        self._state_dir = state_dir
        self._current = current
        self._log = log
        self._metrics = metrics
        self._alerts = Alerts(state_dir, lambda: current().settings.alerts)
        self._needed = trio.Event()

    def sample(self, agent: Agent) -> tuple[str, ...]:
        """The reviews that a reply is picked for. Call it only for a reply that has text."""
        reviews = agent.settings.review
        return tuple(review.name for review in reviews if random.random() < review.sample)

    def notice(self, record: RequestRecord) -> None:
        """Call for every finished request, on the event loop's thread."""
        if record.reviews or self._current().settings.alerts.enabled:
            self._needed.set()
            if alert := failed_closed(record):
                self._alerts.add(alert)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Runs until it is cancelled. Do that before closing the log, which takes the verdicts."""
        task_status.started()
        config = self._current()
        has_reviews = any(agent.settings.review for agent in config.agents.values())
        if not (has_reviews or config.settings.alerts.enabled):
            await self._needed.wait()  # for the first request after a reload that adds some
        from ibexd.review.duty import Duty  # with httpx, which is slow to import

        duty = Duty(self._state_dir, self._current, self._log, self._metrics, self._alerts)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._alerts.run)
            nursery.start_soon(duty.run)
