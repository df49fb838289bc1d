"""Running an operator's stream stage without trusting it to behave."""

from collections.abc import Callable
from typing import NamedTuple

from ibexd.core.detect.stage import Scan, Verdict
from ibexd.errors import StageFailed


class Plugin(NamedTuple):
    """A stream stage as an agent names it. `create` is called once for each lane."""

    name: str
    create: Callable[[], Scan]
    critical: bool = True


def stage_failure(name: str, error: Exception) -> StageFailed:
    # Only the error's type: its message may quote the text.
    return StageFailed(f"the stage '{name}' failed with {type(error).__name__}")


class PluginStage:
    """Checks each answer, and turns an error into a closed reply or a skipped stage."""

    def __init__(self, plugin: Plugin, skipped: set[str]) -> None:
        self.name = plugin.name
        self.critical = plugin.critical
        self._create = plugin.create
        self._scan: Scan | None = None
        self._skipped = skipped  # shared by the lanes of one reply
        self._length = 0

    def feed(self, delta: str) -> Verdict:
        self._length += len(delta)
        return self._ask(lambda scan: scan.feed(delta))

    def flush(self) -> Verdict:
        return self._length, self._ask(lambda scan: scan.flush())[1]

    def _ask(self, question: Callable[[Scan], Verdict]) -> Verdict:
        if self.name not in self._skipped:
            try:
                if self._scan is None:
                    self._scan = self._create()
                return self._checked(question(self._scan))
            except Exception as error:
                if self.critical:
                    raise stage_failure(self.name, error) from None
                self._skipped.add(self.name)
        return self._length, ()

    def _checked(self, verdict: Verdict) -> Verdict:
        settled, matches = verdict[0], list(verdict[1])
        inside = range(self._length + 1)
        if not isinstance(settled, int) or settled not in inside:
            raise IndexError
        for match in matches:
            if not 0 <= match.start < match.end <= self._length:
                raise IndexError
            if match.action not in (None, "redact", "block", "flag"):
                raise ValueError
            if not isinstance(match.rule, str) or not isinstance(match.replacement, str | None):
                raise TypeError
        return settled, matches
