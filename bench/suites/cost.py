"""CPU, latency and memory of each gateway on OpenAI Chat.

crowd        200 streams of 200 events, 20 ms apart
paced        20 streams of 300 events, 20 ms apart
burst        8 clients, 3 streams each, of 1,000 events with no pause
json         16 clients, 40 whole replies of 1 kB each
single       1 client, 300 such replies
long prompt  4 clients, 15 requests of 370 kB each

Crowd comes first, while the process is fresh: memory per stream is its peak less what the warm
gateway held before, over 200. The replies hold nothing to redact, so a last trial checks that each
gateway's guard was on.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from random import Random

from bench import text, wire
from bench.exchange import Failure, streamed, whole
from bench.gateways import Ibexd
from bench.peers import peers
from bench.rig import Rig
from bench.trial import Figures, Trial
from bench.workloads import (
    BURST,
    CROWD,
    LONG_PROMPT_RUNES,
    PACED,
    Streams,
    bodies,
    request_cost,
    verify_masked,
)

RUNS = 3


def trials() -> Iterator[Trial]:
    workloads = {
        "crowd": crowd,
        "paced": partial(streams, PACED),
        "burst": partial(streams, BURST),
        "json": json,
        "single": single,
        "long prompt": long_prompt,
        "redacts": redacts,
    }
    for gateway in (Ibexd(), *peers()):
        for row, measure in workloads.items():
            yield Trial("Cost", row, gateway.name, gateway, measure)
    masking = Ibexd(mask_requests=True)
    yield Trial("Cost", "long prompt", "ibexd, masking", masking, partial(long_prompt, masks=True))


async def streams(load: Streams, rig: Rig) -> Figures:
    return load.cost(await load.measure(rig))


async def crowd(rig: Rig) -> Figures:
    usage = await CROWD.measure(rig)
    added_kb = (usage.peak_mb - usage.idle_mb) * 1000 / CROWD.clients
    return CROWD.cost(usage) | {"peak RSS, MB": usage.peak_mb, "kB an added stream": added_kb}


async def json(rig: Rig) -> Figures:
    return request_cost(await rig.measure(bodies(16 * 40), clients=16))


async def single(rig: Rig) -> Figures:
    usage = await rig.measure(bodies(300))
    latencies_ms = [(call.ended_at - call.started_at) * 1000 for call in usage.calls]
    return {
        "median ms": statistics.median(latencies_ms),
        "p99 ms": statistics.quantiles(latencies_ms, n=100, method="inclusive")[-1],
    }


async def long_prompt(rig: Rig, masks: bool = False) -> Figures:
    usage = await rig.measure(bodies(4 * 15, LONG_PROMPT_RUNES), clients=4)
    if masks:
        verify_masked(usage)
    return request_cost(usage)


async def redacts(rig: Rig) -> Figures:
    rng = Random(0)
    address = text.address(rng)
    reply = f"Send it to {address} by Friday."
    body, stream = await rig.send(
        [whole(wire.chat_body(rng, reply)), streamed(wire.chat_stream(rng, text.tokens(reply)))]
    )
    promises = {
        "bodies": (body, rig.gateway.redacts_bodies),
        "streams": (stream, rig.gateway.redacts_streams),
    }
    for kind, (call, promised) in promises.items():
        received = wire.chat_text(call.body)
        if not received.endswith("by Friday.") or promised == (address in received):
            raise Failure(f"{kind} came back as {received!r}")
    return {kind: "yes" if promised else "no" for kind, (_, promised) in promises.items()}
