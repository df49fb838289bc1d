"""Whether there is room for one more request."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ibexd.config.load import Agent
from ibexd.errors import Refused


class Occupancy:
    """How many requests each agent has open."""

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()

    def enter(self, agent: str, limit: int | None) -> bool:
        if limit is not None and self._open[agent] >= limit:
            return False
        self._open[agent] += 1
        return True

    def leave(self, agent: str) -> None:
        self._open[agent] -= 1


class Admission:
    def __init__(
        self, max_open_requests: int, occupancy: Occupancy, obstacle: Callable[[], str | None]
    ) -> None:
        """`obstacle` says why no request can be taken right now, if that is so."""
        self.max_open_requests = max_open_requests
        self._occupancy = occupancy
        self._obstacle = obstacle
        self._open = 0

    @contextmanager
    def admit(self, agent: Agent) -> Iterator[None]:
        if obstacle := self._obstacle():
            raise Refused(obstacle, status=503, code="unavailable")
        if self._open >= self.max_open_requests:
            message = f"{self._open} requests are open already (max_open_requests)"
            raise Refused(message, status=503, code="overloaded")
        limit = agent.settings.max_concurrent_requests
        if not self._occupancy.enter(agent.name, limit):
            message = f"the agent has {limit} requests open already (max_concurrent_requests)"
            raise Refused(message, status=429, code="too_many_requests")
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            self._occupancy.leave(agent.name)
