"""The one contract that built-in and plug-in stream stages share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

Action = Literal["redact", "block", "flag", "restore", "mask"]


class Match(NamedTuple):
    """A span of the lane's text, in code points from its start."""

    start: int
    end: int
    rule: str
    action: Action | None = None  # None: the policy decides
    replacement: str | None = None  # None: the rule's placeholder
    sample: bool = False  # a published sample value, such as a test card


Verdict = tuple[int, Sequence[Match]]
"""How many code points of the lane are settled so far, and the matches found by this call."""


class Scan(Protocol):
    """Reads one lane.

    Once text is settled, no later match may begin in it. A match that is still growing is
    extended by a match that overlaps its end.
    """

    def feed(self, delta: str) -> Verdict:
        """Read the lane's next text."""

    def flush(self) -> Verdict:
        """Decide everything, as if the lane ended here. If it resumes, `feed` is called again."""


class Stage(Scan, Protocol):
    """A scan with a name. A critical stage's error fails closed; another's only skips the stage."""

    @property
    def name(self) -> str: ...

    @property
    def critical(self) -> bool: ...


class Together:
    """Several scans of the same text. It is settled as far as all of them agree."""

    __slots__ = ("_scans",)

    def __init__(self, scans: Sequence[Scan]) -> None:
        self._scans = scans

    def feed(self, delta: str) -> Verdict:
        return _agree([scan.feed(delta) for scan in self._scans])

    def flush(self) -> Verdict:
        return _agree([scan.flush() for scan in self._scans])


def together(scans: Sequence[Scan]) -> Scan:
    return scans[0] if len(scans) == 1 else Together(scans or [Window(0)])


def _agree(verdicts: list[Verdict]) -> Verdict:
    settled = verdicts[0][0]
    found: list[Match] = []
    for point, matches in verdicts:
        if point < settled:
            settled = point
        found += matches
    return settled, found


class Window:
    """Holds back the last `runes` of the text, whatever they are."""

    name = "window"
    critical = True

    def __init__(self, runes: int) -> None:
        self._runes = runes
        self._length = 0

    def feed(self, delta: str) -> Verdict:
        self._length += len(delta)
        return max(0, self._length - self._runes), ()

    def flush(self) -> Verdict:
        return self._length, ()
