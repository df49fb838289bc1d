"""What the daemon's processes hold when it is at rest."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.daemon import Daemon

# Bounded caches go on filling after a warm-up: the rules' automata and the index's pages.
_MEMORY_SLACK_MB = 20


class Usage:
    def __init__(self, daemon: Daemon, survivor: int) -> None:
        supervisor = daemon.process.pid
        family = [psutil.Process(pid) for pid in (supervisor, *daemon.workers())]
        # A new worker would hide any leak, so only those that are never killed count for memory.
        lasting = [each for each in family if each.pid in (supervisor, survivor)]
        self._descriptors = Counter(kind for each in family for kind in _descriptors(each.pid))
        self.figures = {
            "descriptors": self._descriptors.total(),
            "threads": sum(each.num_threads() for each in family),
            "memory (MB)": round(sum(each.memory_info().rss for each in lasting) / 1e6),
            "open requests": int(daemon.metric("open_requests")),
        }
        if tasks := int(daemon.metric("tasks")):
            self.figures["tasks"] = tasks

    def excess_over(self, start: "Usage") -> Iterator[str]:
        most = start.figures | {"open requests": 0}
        most["memory (MB)"] += _MEMORY_SLACK_MB
        for name, now in self.figures.items():
            if now > most[name]:
                new = ", ".join(self._descriptors - start._descriptors)
                which = f" ({new})" if name == "descriptors" else ""
                yield f"{name} went from {start.figures[name]} to {now}{which}"


def _descriptors(pid: int) -> Iterator[str]:
    """What each one is, without the numbers that tell one of a kind from another."""
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            yield re.sub(r"\d+", "N", os.path.basename(link.readlink()))
