"""Token ids that come ahead of their text.

A server sends them so while it waits for the rest of a character or a stop string. No scan can read
them, so their event waits for the next text of its choice and shares its fate.
"""

from ibexd.core.dialects.roles import Tokens
from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.reply.tracks import Piece, texts_within


class Awaited:
    """The text that some ids stand for. `pieces` is None until it has come."""

    pieces: list[Piece] | None = None

    @property
    def is_settled(self) -> bool:
        return self.pieces is not None and all(p.end <= p.track.lane.settled for p in self.pieces)


class Unspoken(dict[Scope, Awaited]):
    def awaited_by(self, dependents: list[Field], pieces: list[Piece]) -> Awaited | None:
        """What an event must wait for besides its own text."""
        for found in dependents:
            is_delta = type(found.role) is Tokens and found.role.form == "delta"
            if is_delta and not texts_within(found.scope, pieces) and _holds_tokens(found.value):
                return self.setdefault(found.scope, Awaited())
        return None

    def hear(self, pieces: list[Piece]) -> None:
        for scope in list(self):
            if text := texts_within(scope, pieces):
                self.pop(scope).pieces = text

    def end(self, finished: Scope) -> None:
        for scope in [scope for scope in self if scope[: len(finished)] == finished]:
            self.pop(scope).pieces = []


def _holds_tokens(copy: object) -> bool:
    """OpenAI opens each choice with logprobs whose lists are empty."""
    return any(copy.values()) if isinstance(copy, dict) else True
