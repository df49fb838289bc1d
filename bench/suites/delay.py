"""The time that a gateway adds to a stream of prose: 8 streams of 100 tokens, 20 ms apart.

First text: from sending the request to the client's first character, less the upstream's own time.
Each event: from the upstream writing a delta to the client having all of it, in milliseconds and
as the number of later events that the upstream had written by then.
"""

import bisect
from collections.abc import Iterator
from random import Random
from statistics import mean

from bench import text, wire
from bench.exchange import Call, streamed
from bench.gateways import Ibexd
from bench.lag import journeys, text_arrivals
from bench.peers import peers
from bench.rig import Rig
from bench.trial import Figures, Trial
from bench.workloads import PACE_S

RUNS = 3
STREAMS = 8
TOKENS = 100


def trials() -> Iterator[Trial]:
    gateways = {
        "ibexd": Ibexd(),
        "ibexd, secrets alone": Ibexd(packs=["secrets"]),
        **{
            f"ibexd, fixed {runes}": Ibexd(holdback="fixed", holdback_runes=runes)
            for runes in (16, 64, 256)
        },
        **{peer.name: peer for peer in peers()},
    }
    for column, gateway in gateways.items():
        yield Trial("Delay", "", column, gateway, delay)


async def delay(rig: Rig) -> Figures:
    rng = Random(0)
    replies = [text.tokens(text.prose(rng, TOKENS * 10))[:TOKENS] for _ in range(STREAMS)]
    exchanges = [streamed(wire.chat_stream(rng, each), "".join(each), PACE_S) for each in replies]
    # Far enough apart that no request queues behind another, and out of step with the pace.
    usage = await rig.measure(exchanges, STREAMS, ramp_s=(STREAMS + 1) * PACE_S)
    waits_s, waits_in_events = [], []
    for call, deltas in zip(usage.calls, replies, strict=True):
        for left, arrived in journeys(call, deltas):
            waits_s.append(arrived - left)
            written = call.written_at
            waits_in_events.append(bisect.bisect(written, arrived) - bisect.bisect(written, left))
    return {
        "first text, mean ms": mean(map(added_to_first_text_s, usage.calls)) * 1000,
        "each event, mean ms": mean(waits_s) * 1000,
        "each event, worst ms": max(waits_s) * 1000,
        "each event, mean events": mean(waits_in_events),
    }


def added_to_first_text_s(call: Call) -> float:
    first_text_at, _ = text_arrivals(call)[0]
    return (first_text_at - call.started_at) - (call.written_at[1] - call.upstream_asked_at)
