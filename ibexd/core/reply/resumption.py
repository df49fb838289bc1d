"""A Responses stream that a client takes up again, with `starting_after`.

The upstream would begin wherever it is told to, also inside a match. So it is asked for the whole
stream, and the events that the client has had are left out after they have been guarded.
"""

from ibexd.core.limits import Limits
from ibexd.core.wire.sse import SseFramer


class Resumption:
    def __init__(self, after: int, limits: Limits) -> None:
        self._after = after
        self._framer = SseFramer(limits.max_held_bytes, limits.max_json_depth)
        self._has_caught_up = False

    def unseen(self, events: bytes) -> bytes:
        """Of some whole events, those that the client has not had."""
        if self._has_caught_up:
            return events
        position = 0
        for frame in self._framer.feed(events):
            if isinstance(frame.value, dict):
                number = frame.value.get("sequence_number")
                if not isinstance(number, int) or number > self._after:
                    self._has_caught_up = True
                    return events[position:]
            position += len(frame.raw)
        return b""
