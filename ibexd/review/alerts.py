"""Delivers alerts to the operator's webhook. Every worker has a sender, and they share a ledger."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import trio

from ibexd.config.review import AlertSettings
from ibexd.review.alert import Alert
from ibexd.review.errors import describe
from ibexd.review.ledger import Ledger

logger = logging.getLogger("ibexd")

PACE_SECONDS = 1.0  # Slack takes one message a second
RETRY_SECONDS = 30.0


class Alerts:
    def __init__(self, state_dir: Path, settings: Callable[[], AlertSettings]) -> None:
        self._settings = settings
        self._ledger = Ledger(state_dir)
        self._new: dict[str, Alert] = {}  # by topic, so a flood takes no more room than one
        self._raised = trio.Event()

    def add(self, alert: Alert) -> None:
        if self._settings().wants(alert.kind):
            self._new[alert.topic] = alert.after(self._new.get(alert.topic))
            self._raised.set()

    async def run(self) -> None:
        try:
            while True:
                self._raised = trio.Event()
                await self._record_new()
                if self._settings().enabled:
                    await self._send_one(self._settings())
                await trio.sleep(PACE_SECONDS)
                if not self._ledger.has_waiting:
                    await self._raised.wait()
        finally:
            with trio.CancelScope(shield=True):
                await self._record_new()  # for the next start

    async def _record_new(self) -> None:
        if self._new:
            new, self._new = self._new, {}
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._ledger.add, new.values(), time.time())

    async def _send_one(self, settings: AlertSettings) -> None:
        from ibexd.review.http import post_json  # httpx is slow to import

        take = self._ledger.take
        alert = await trio.to_thread.run_sync(take, time.time(), settings.interval_seconds)
        if alert is None or not settings.wants(alert.kind):
            return
        delivered = False
        try:
            url = settings.webhook()
            assert url is not None
            await post_json(url, alert.message(), seconds=settings.timeout_seconds)
            delivered = True
        except Exception as error:  # whatever breaks here, it must not end the proxy
            logger.warning("alerts: the webhook failed (%s); will try again", describe(error))
        finally:
            if not delivered:
                retry_at = time.time() + min(RETRY_SECONDS, settings.interval_seconds)
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._ledger.give_back, alert, retry_at)
