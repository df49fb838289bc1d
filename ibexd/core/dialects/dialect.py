"""What ibexd needs to know about one API."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from ibexd.core.dialects.shape import Shape
from ibexd.errors import RequestFailed

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    document: Shape
    """A whole reply."""
    error: Callable[[RequestFailed], Json]
    event: Shape | None = None
    """One event of a stream. None: a stream is refused."""
    framing: Literal["sse", "named sse", "bare sse", "lines"] = "sse"
    """Named: with `event:` lines. Bare: its clients raise on any line but `data:`."""
    choice_steps: int | None = None
    """How many steps of a scope name a choice, which says one kind of thing at a time.

    None: events close each lane themselves.
    """
    repeats_text: bool = False
    """A whole text with a lane's key is a copy of that lane, not a new text."""
    stream_switch: Literal["body", "body, on by default", "path"] | None = None
    """Where a request asks for a stream."""
    replay: Callable[[Json, Json], Iterable[Json | str]] | None = None
    """From a whole reply and its request, the events that a client builds the same message from."""
    filler: Callable[[Json], Json] | None = None
    """From a request, an event that says nothing, where the framing has no filler of its own."""


def describe(failure: RequestFailed) -> str:
    return f"ibexd: {failure}"
