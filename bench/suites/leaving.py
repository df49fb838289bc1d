"""How soon the upstream is closed after the client has left, 20 times at each stage."""

import asyncio
import dataclasses
import statistics
import time
from collections.abc import Iterator
from functools import partial
from random import Random

from bench import text, wire
from bench.exchange import Call, Exchange, streamed
from bench.gateways import Ibexd
from bench.rig import Rig
from bench.trial import Figures, Trial

RUNS = 1
TIMES = 20
STAY_S = 0.05


def trials() -> Iterator[Trial]:
    rng, gateway = Random(0), Ibexd()
    exchange = streamed(wire.chat_stream(rng, text.words(rng, 1000)), interval_s=0.01)
    stages = {
        "before headers": dataclasses.replace(exchange, writes=[b""]),
        "before the first token": dataclasses.replace(exchange, interval_s=60),
        "mid-stream": exchange,
    }
    for row, each in stages.items():
        yield Trial("Leaving", row, gateway.name, gateway, partial(leaving, each))


async def leaving(exchange: Exchange, rig: Rig) -> Figures:
    waits_ms = []
    for _ in range(TIMES):
        call = Call(exchange)
        sending = asyncio.create_task(rig.make([call]))
        await asyncio.sleep(STAY_S)
        left_at = time.monotonic()
        sending.cancel()
        async with asyncio.timeout(5):
            await call.upstream_closed.wait()
        waits_ms.append((time.monotonic() - left_at) * 1000)
    return {"median ms": statistics.median(waits_ms), "worst ms": max(waits_ms)}
