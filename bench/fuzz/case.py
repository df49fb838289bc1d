"""One input of the fuzzer: a seed for the choices that a target makes, and then a body."""

import random
from collections.abc import Iterable

from ibexd.core.wire.frame import Frame, Framer
from ibexd.core.wire.jsontext import InvalidJson
from ibexd.errors import RequestFailed
from tests.support.strategies import random_cut

SEED_BYTES = 3


class Case:
    def __init__(self, data: bytes) -> None:
        self.rng = random.Random(data[:SEED_BYTES])
        self.body = data[SEED_BYTES:]

    def cut(self, body: bytes) -> list[bytes]:
        return random_cut(body, self.rng, self.rng.choice((1, 3, 17, 200, 5000)))


def frames_of(framer: Framer, chunks: Iterable[bytes]) -> list[Frame] | None:
    """None if the framer refuses the body, with one of the errors that its caller expects."""
    chunks = list(chunks)
    try:
        frames = [frame for chunk in chunks for frame in framer.feed(chunk)]
        frames += framer.flush()
    except (RequestFailed, InvalidJson, UnicodeDecodeError):
        return None
    assert b"".join(frame.raw for frame in frames) == b"".join(chunks), "bytes were lost or made"
    return frames
