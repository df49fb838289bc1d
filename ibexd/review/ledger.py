"""The rate limit on alerts, kept in a file so that it holds across workers and restarts.

Each topic may send one message an interval. What happens in between is counted into the next one.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ibexd.review.alert import Alert

_DRIFT_INTERVAL_SECONDS = 86400  # the longest window goes on showing a change for this long


class _Topic(Struct):
    quiet_until: float = 0
    waiting: Alert | None = None


class Ledger:
    """Every method blocks. Times are seconds since the epoch."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "alerts.json"
        self._topics: dict[str, _Topic] = {}
        self._stored = b""  # the file as this process last saw it

    @property
    def has_waiting(self) -> bool:
        return any(topic.waiting for topic in self._topics.values())

    def add(self, alerts: Iterable[Alert], now: float) -> None:
        with self._shared():
            for alert in alerts:
                topic = self._topics.setdefault(alert.topic, _Topic())
                if alert.kind != "drift":
                    topic.waiting = alert.after(topic.waiting)
                elif now >= topic.quiet_until:  # a state, not an event: it would go stale
                    topic.waiting = alert

    def take(self, now: float, interval_seconds: float) -> Alert | None:
        """The alert that has been due the longest. Its topic is then quiet for an interval."""
        with self._shared():
            for topic in sorted(self._topics.values(), key=lambda topic: topic.quiet_until):
                if (alert := topic.waiting) and now >= topic.quiet_until:
                    quiet = _DRIFT_INTERVAL_SECONDS if alert.kind == "drift" else interval_seconds
                    topic.quiet_until, topic.waiting = now + quiet, None
                    return alert
        return None

    def give_back(self, alert: Alert, retry_at: float) -> None:
        """For an alert that was taken and not delivered."""
        with self._shared():
            topic = self._topics.setdefault(alert.topic, _Topic())
            topic.waiting = topic.waiting.after(alert) if topic.waiting else alert
            topic.quiet_until = retry_at

    @contextmanager
    def _shared(self) -> Iterator[None]:
        """A full or broken disk is no time to go silent, so memory then stands in for the file."""
        with ExitStack() as stack:
            stored = None
            with suppress(OSError, msgspec.DecodeError, UnicodeError):
                lock = stack.enter_context(open(self._path.with_suffix(".lock"), "ab"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                stored = self._path.read_bytes()
                if stored != self._stored:
                    self._topics = msgspec.json.decode(stored, type=dict[str, _Topic])
                    self._stored = stored
            yield
            if (changed := msgspec.json.encode(self._topics)) != stored:
                with suppress(OSError):
                    draft = self._path.with_suffix(".draft")
                    draft.write_bytes(changed)
                    os.replace(draft, self._path)
                    self._stored = changed
