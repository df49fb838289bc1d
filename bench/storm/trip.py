"""One request's round trip: what its client and its upstream will do, and what came of it."""

import random
import re
from dataclasses import dataclass, field

import trio

from bench.storm.formats import FORMATS
from bench.storm.planted import Keys

DEADLINE_SECONDS = 2.0
"""Each of the daemon's deadlines."""
PATIENCE_SECONDS = 30
"""By now any trip has ended, or one of those deadlines has failed."""

TRIP_HEADER = b"x-storm-trip"
MARK = re.compile(rb"<trip(\d+)>")

# How often each happens. Those named first must end in the right reply.
GOOD_CLIENTS = {"waits": 60, "dribbles": 8}
CLIENTS = GOOD_CLIENTS | {"leaves": 20, "stalls": 1, "stops in headers": 2, "stops in body": 2}
GOOD_UPSTREAMS = {"answers": 55, "answers twice": 3}
BROKEN_UPSTREAMS = {
    "resets": 7,
    "closes": 5,
    "hangs": 4,
    "ends early": 7,
    "sends rubbish": 6,
    "sends bad HTTP": 4,
    "corrupts gzip": 5,
}
UPSTREAMS = GOOD_UPSTREAMS | BROKEN_UPSTREAMS | {"reports an error": 4}
AGENTS = {"plain": 3, "masking": 1, "forced": 1}

_WORDS = ("the ", "goat ", "climbs, ", "naïve ", "山羊 ", "🐐 ", '"up" ', "and\n", "down. ")


@dataclass
class Answer:
    """What the client got."""

    status: int = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    is_complete: bool = False  # as HTTP


class Trip:
    def __init__(self, seed: int, number: int, keys: Keys) -> None:
        rng = random.Random(f"{seed} {number}")
        self.number = number
        self.client_rng, self.upstream_rng = (random.Random(rng.random()) for _ in range(2))
        self.api = rng.choice(list(FORMATS))
        self.format = FORMATS[self.api]
        self.client, self.upstream, self.agent = (
            rng.choices(list(each), list(each.values()))[0] for each in (CLIENTS, UPSTREAMS, AGENTS)
        )
        self.streams = rng.random() < 0.7
        if self.client == "stalls":  # only an endless stream fills every buffer on its way
            self.upstream, self.agent, self.streams = "floods", "plain", True
        self.key, own_key = rng.sample(keys.all, 2)
        self.own_key = own_key if self.agent == "masking" else None
        """The client sends it and gets it back. Nobody else may see it."""
        self._prose = ["".join(rng.choices(_WORDS, k=rng.randint(1, 15))) for _ in range(2)]

        self.answer = Answer()
        self.upstream_is_done = trio.Event()
        self.lost_its_worker = False
        self.faults: list[str] = []

    def __str__(self) -> str:
        return (
            f"trip {self.number} ({self.api}, {'streamed' if self.streams else 'whole'}, agent"
            f" {self.agent}, client {self.client}, upstream {self.upstream})"
        )

    @property
    def prompt(self) -> str:
        return f"Repeat {self.own_key.value} please" if self.own_key else "Go on"

    def text(self, key: str, echo: str) -> str:
        mark, (before, after) = f"<trip{self.number}>", self._prose
        return f"{mark} {before}{key} {after}{echo} {mark}"

    @property
    def expected_text(self) -> str:
        return self.text(f"[REDACTED:{self.key.rule}]", self.own_key.value if self.own_key else "")
