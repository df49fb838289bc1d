"""A trial is one measurement of one gateway; its figures fill cells of a Markdown table."""

import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bench.gateways import Gateway
from bench.rig import Rig

Figures = Mapping[str, float | str]


@dataclass(eq=False)
class Trial:
    table: str
    row: str
    column: str
    gateway: Gateway
    measure: Callable[[Rig], Awaitable[Figures]]

    runs: list[Figures] = field(default_factory=list)
    failed: bool = False

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.table, self.row, self.column)))

    def result(self, figure: str) -> float | str:
        """The median of the runs, or each verdict that they gave. One failed run spoils all."""
        if self.failed:
            return "failed"
        values = [run[figure] for run in self.runs if figure in run]
        if values and not isinstance(values[0], str):
            return statistics.median(values)
        return " / ".join(dict.fromkeys(values))


def tables(trials: Sequence[Trial]) -> Iterator[str]:
    by_table = defaultdict(list)
    for trial in trials:
        by_table[trial.table].append(trial)
    return (_table(title, members) for title, members in by_table.items())


def _table(title: str, trials: Sequence[Trial]) -> str:
    columns = list(dict.fromkeys(trial.column for trial in trials))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for row in dict.fromkeys(trial.row for trial in trials):
        in_row = {trial.column: trial for trial in trials if trial.row == row}
        figures = dict.fromkeys(key for each in in_row.values() for run in each.runs for key in run)
        for figure in figures or [""]:
            results = [in_row[name].result(figure) if name in in_row else "" for name in columns]
            first, *others = results
            label = ", ".join(filter(None, (row, figure)))
            lines.append([label, _cell(first), *(_cell(other, first) for other in others)])
    runs = {name: max(len(each.runs) for each in trials if each.column == name) for name in columns}
    lines.append(["runs", *map(str, runs.values())])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"## {title}\n\n{body}\n"


def _cell(result: float | str, baseline: float | str = "") -> str:
    if isinstance(result, str):
        return result
    if isinstance(baseline, str) or baseline <= 0:
        return _number(result)
    return f"{_number(result)} ({_number(result / baseline)}×)"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"
