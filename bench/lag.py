"""How long a paced Chat stream's text takes to get through a gateway.

Some gateways cut the text anew, so events are matched by position in the text: a delta has arrived
once the client has its last character.
"""

import asyncio
import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from random import Random

from bench import wire
from bench.exchange import Call, Exchange, streamed
from bench.rig import Rig

# A whole line that no rule could continue, so any wait is a stall and not holdback.
HEARTBEAT = "Still here!\n"
HEARTBEAT_INTERVAL_S = 0.005


def text_arrivals(call: Call) -> list[tuple[float, int]]:
    """Each moment at which the client's text grew, with its length by then."""
    arrivals, runes, unfinished = [], 0, b""
    for moment, data in call.reads:
        lines, _, unfinished = (unfinished + data).rpartition(b"\n")
        if text := wire.chat_text(lines):
            runes += len(text)
            arrivals.append((moment, runes))
    return arrivals


def journeys(call: Call, deltas: Sequence[str]) -> list[tuple[float, float]]:
    """When each delta left the upstream, and when it had reached the client."""
    moments, lengths = zip(*text_arrivals(call), strict=True)
    ends = itertools.accumulate(map(len, deltas))
    arrived = (moments[bisect.bisect_left(lengths, end)] for end in ends)
    return list(zip(call.written_at[1:-1], arrived, strict=True))


async def worst_stall_ms(rig: Rig, heavy: Exchange) -> float:
    """The longest that an event of another stream waits while the gateway handles `heavy`."""
    template = streamed(wire.chat_stream(Random(0), [HEARTBEAT]), interval_s=HEARTBEAT_INTERVAL_S)
    opening, beat, closing = template.writes
    beating = asyncio.Event()

    async def send_heavy() -> list[Call]:
        await beating.wait()
        return await rig.send([heavy])

    def writes() -> Iterator[bytes]:
        yield from (opening, beat, beat)
        beating.set()
        while not sending.done():
            yield beat
        yield closing

    sending = asyncio.create_task(send_heavy())
    try:
        (call,) = await rig.send([dataclasses.replace(template, writes=writes())])
        deltas = [HEARTBEAT] * (len(call.written_at) - 2)
        call.exchange = dataclasses.replace(template, text="".join(deltas))
        call.verify()
        (heavy_call,) = await sending
    finally:
        sending.cancel()
    heavy_call.verify()
    return max(arrived - left for left, arrived in journeys(call, deltas)) * 1000
