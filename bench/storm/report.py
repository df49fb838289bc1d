"""What happened in a storm, as Markdown."""

from collections import Counter
from dataclasses import dataclass, field

from bench.storm.trip import Trip
from bench.storm.usage import Usage

_VIOLATIONS_SHOWN = 20


@dataclass
class Report:
    clients: Counter[str] = field(default_factory=Counter)
    upstreams: Counter[str] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)
    reloads: int = 0
    killed: list[int] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)

    def count(self, trip: Trip) -> None:
        self.clients[trip.client] += 1
        self.upstreams[trip.upstream] += 1
        self.endings[ending(trip)] += 1

    def __str__(self) -> str:
        lines = [
            f"{self.endings.total()} requests, {self.reloads} reloads, {len(self.killed)} workers"
            " killed\n"
        ]
        for name in ("clients", "upstreams", "endings"):
            counts = ", ".join(f"{kind} ({n})" for kind, n in getattr(self, name).most_common())
            lines.append(f"- {name}: {counts}")
        start, end = (usage.figures for usage in self.usage.values())
        rows = [("at rest", *self.usage), ("---",) * 3]
        rows += [(name, start[name], end[name]) for name in start]
        lines += ["", *(f"| {' | '.join(map(str, row))} |" for row in rows)]
        lines.append(f"\n{len(self.violations)} violations")
        return "\n".join([*lines, *(f"- {each}" for each in self.violations[:_VIOLATIONS_SHOWN])])


def ending(trip: Trip) -> str:
    answer = trip.answer
    if answer.is_complete:
        return f"HTTP {answer.status}"
    if trip.lost_its_worker:
        return "on a killed worker"
    return "cut" if answer.status else "no answer"
