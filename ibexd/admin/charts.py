"""The geometry of a stacked bar chart, in percent of the plot so that it fits any window."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

_GRID_STEPS = 4


class Series(NamedTuple):
    name: str
    tone: str  # a CSS class that sets its colour
    values: Sequence[float]
    summary: str
    link: str = ""


class Block(NamedTuple):
    tone: str
    top: float
    height: float


class Bar(NamedTuple):
    blocks: list[Block]
    description: str


class Chart(NamedTuple):
    series: Sequence[Series]
    bars: list[Bar]
    grid: list[str]  # the labels of evenly spaced lines, from the top down to zero

    @property
    def is_empty(self) -> bool:
        return not any(bar.blocks for bar in self.bars)


def stacked(
    series: Sequence[Series], label: Callable[[float], str], *, least_step: int = 1
) -> Chart:
    columns = list(zip(*(each.values for each in series), strict=True))
    step = _round_step(max(max(map(sum, columns), default=0) / _GRID_STEPS, least_step))
    ceiling = step * _GRID_STEPS
    bars = []
    for column in columns:
        top, blocks, lines = 100.0, [], []
        for each, value in zip(series, column, strict=True):
            if value:
                height = 100 * value / ceiling
                top -= height
                blocks.append(Block(each.tone, round(top, 2), round(height, 2)))
                lines.append(f"{each.name}: {label(value)}")
        bars.append(Bar(blocks, "\n".join(lines)))
    return Chart(series, bars, [label(step * line) for line in range(_GRID_STEPS, -1, -1)])


def _round_step(least: float) -> int:
    """The first of 1, 2, 3 … 10, 15, 20, 25 … 100, 150 … that is no smaller."""
    unit = ceil(10 ** floor(log10(least)) / 2)
    return int(ceil(least / unit) * unit)
