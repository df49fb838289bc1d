"""The engine as a library: text in, redacted text out."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import NamedTuple, Unpack

from ibexd.core.text.edits import apply
from ibexd.core.text.lane import Inspection, Lane
from ibexd.core.text.policy import Policy, PolicyOptions
from ibexd.errors import RequestFailed

_RUNES_BETWEEN_CHECKPOINTS = 1 << 16


class Span(NamedTuple):
    """Where a match stood in the original text, in code points. Overlapping ones are one span."""

    rule: str
    start: int
    end: int


class Redactor:
    """Redacts one text that arrives in pieces.

    However the text is cut, what `feed` and `flush` return adds up to `redact` of the whole. Both
    raise `Blocked` where the policy blocks a match, and nothing more comes out after any error.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        on_match: Callable[[Span], object] | None = None,
        **options: Unpack[PolicyOptions],
    ) -> None:
        """Give a `Policy` that was built once, or the options for a new one."""
        if policy and options:
            raise TypeError("give a policy or its options, not both")
        self.policy = policy or Policy(**options)
        self._on_match = on_match
        self._restart()

    def _restart(self) -> None:
        self._lane = Lane(Inspection(self.policy), "text")
        self._held = ""
        self._failure: RequestFailed | None = None

    def feed(self, delta: str) -> str:
        """Take the next piece, and return the text that is now settled."""
        if self._failure:
            raise self._failure
        try:
            self._lane.feed(delta)
        except RequestFailed as error:
            self._failure = error
            raise
        return self._release(self._held + delta)

    def flush(self) -> str:
        """End the text and return the rest of it. The next `feed` starts a new one."""
        if self._failure:
            raise self._failure
        try:
            self._lane.end()
        except RequestFailed as error:
            self._failure = error
            raise
        rest = self._release(self._held)
        self._report(self._lane.length + 1)
        self._restart()
        return rest

    def redact(self, text: str) -> str:
        """Redact a whole text. A text that is being fed is not disturbed."""
        whole = Redactor(self.policy, on_match=self._on_match)
        return whole.feed(text) + whole.flush()

    def stream(self, deltas: Iterable[str]) -> Iterator[str]:
        """Redact an iterator. If it raises, the undecided text is dropped."""
        own = Redactor(self.policy, on_match=self._on_match)
        yield from filter(None, map(own.feed, deltas))
        if rest := own.flush():
            yield rest

    async def astream(self, deltas: AsyncIterable[str]) -> AsyncIterator[str]:
        """Redact an async iterator, under asyncio or Trio. A huge piece lets other tasks run."""
        from anyio.lowlevel import checkpoint  # only here: it would double the import time

        own = Redactor(self.policy, on_match=self._on_match)
        async for delta in deltas:
            for start in range(0, len(delta), _RUNES_BETWEEN_CHECKPOINTS):
                if start:
                    await checkpoint()
                if settled := own.feed(delta[start : start + _RUNES_BETWEEN_CHECKPOINTS]):
                    yield settled
        if rest := own.flush():
            yield rest

    def _release(self, held: str) -> str:
        lane = self._lane
        start = lane.length - len(held)
        text, self._held = held[: lane.settled - start], held[lane.settled - start :]
        if lane.masks and text:
            text = apply(text, lane.edits.within(start, lane.settled))
            lane.edits.forget(lane.settled)
            self._report(lane.settled)
        return text

    def _report(self, offset: int) -> None:
        """Report the matches that end before this offset, since those cannot grow."""
        masks = self._lane.masks
        if self._on_match:
            for mask in masks:
                if mask.end < offset:
                    self._on_match(Span(mask.rule, mask.start, mask.end))
        masks.forget(offset)


def redact(text: str, **options: Unpack[PolicyOptions]) -> str:
    """Redact a whole text."""
    return Redactor(**options).redact(text)
