"""The loads that several suites put on a gateway. Every reply in a load has a text of its own."""

from dataclasses import dataclass
from random import Random

from bench import text, wire
from bench.exchange import PROMPT, PROMPT_ADDRESS, Exchange, Failure, streamed, whole
from bench.rig import Rig, Usage

PACE_S = 0.02
REPLY_RUNES = 1000
LONG_PROMPT_RUNES = 370_000


@dataclass(frozen=True)
class Streams:
    """Streams with one word an event."""

    clients: int
    each: int
    events: int
    interval_s: float = 0

    def exchanges(self, api: wire.Api = wire.CHAT) -> list[Exchange]:
        rng = Random(repr(self))
        replies = [text.words(rng, self.events) for _ in range(self.clients * self.each)]
        return [
            streamed(api.stream(rng, words), "".join(words), self.interval_s, api)
            for words in replies
        ]

    async def measure(self, rig: Rig, api: wire.Api = wire.CHAT) -> Usage:
        return await rig.measure(self.exchanges(api), self.clients)

    def cost(self, usage: Usage) -> dict[str, float]:
        return {"CPU µs an event": usage.cpu_us / (len(usage.calls) * self.events)}


PACED = Streams(clients=20, each=1, events=300, interval_s=PACE_S)
CROWD = Streams(clients=200, each=1, events=200, interval_s=PACE_S)
BURST = Streams(clients=8, each=3, events=1000)


def bodies(count: int, prompt_runes: int = 0, reply_runes: int = REPLY_RUNES) -> list[Exchange]:
    """Exchanges that are not streamed."""
    rng = Random(count)
    replies = [text.prose(rng, reply_runes) for _ in range(count)]
    return [
        whole(wire.chat_body(rng, reply), reply, PROMPT + text.prose(rng, prompt_runes))
        for reply in replies
    ]


def request_cost(usage: Usage) -> dict[str, float]:
    return {"CPU µs a request": usage.cpu_us / len(usage.calls)}


def verify_masked(usage: Usage) -> None:
    if any(PROMPT_ADDRESS.encode() in call.upstream_request for call in usage.calls):
        raise Failure("the prompt's address reached the upstream")
