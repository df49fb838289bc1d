"""What ibexd's features cost, each against the plainest case.

APIs     burst, and crowd at half its length, in each API's format and as Chat with TLS to the
         upstream. An event is a text delta, so the copies that end a Responses stream are extra.
Size     kinds of text, streamed as tokens with no pause (5,000 characters) and whole (20,000), and
         a whole reply replayed as a stream (1,000); then each at ten times the size. Cost is by
         the unit of work, so a ratio above 1 means that it grows faster than the job.
Prompts  long prompts, which are parsed but not scanned.
Masking  long prompts with `mask_requests`; the stall is measured in a further request.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from bench import text, wire
from bench.exchange import PROMPT, Exchange, Failure, streamed, whole
from bench.gateways import Ibexd
from bench.lag import worst_stall_ms
from bench.rig import Rig
from bench.trial import Figures, Trial
from bench.workloads import (
    BURST,
    CROWD,
    LONG_PROMPT_RUNES,
    REPLY_RUNES,
    Streams,
    bodies,
    request_cost,
    verify_masked,
)

RUNS = 1
SHORT_CROWD = dataclasses.replace(CROWD, events=100)
STREAMED_RUNES = 5_000
WHOLE_RUNES = 20_000
REPLIES = 8


@dataclasses.dataclass(frozen=True)
class Kind:
    """`write` gives the text, or the text and what the client must get in its place."""

    write: Callable[[Random, int], str | tuple[str, str]]
    stream: Callable[[Random, list[str]], wire.Stream] = wire.chat_stream
    body: Callable[[Random, str], bytes] = wire.chat_body

    def replies(self, rng: Random, runes: int) -> list[tuple[str, str | None]]:
        texts = [self.write(rng, runes) for _ in range(REPLIES)]
        return [(each, None) if isinstance(each, str) else each for each in texts]


KINDS = {
    "prose": Kind(text.prose),
    "CJK": Kind(text.cjk),
    "code": Kind(text.code),
    "dense with matches": Kind(text.dense),
    "tool arguments": Kind(text.tool_arguments, wire.chat_tool_stream, wire.chat_tool_body),
}


def trials() -> Iterator[Trial]:
    plain, tls = Ibexd(), Ibexd(upstream_tls=True)
    replaying, masking = Ibexd(force_nonstream=True), Ibexd(mask_requests=True)
    for row, load in {"burst": BURST, "crowd": SHORT_CROWD}.items():
        for api in wire.APIS:
            yield Trial("APIs", row, api.name, plain, partial(api_cost, load, api))
        yield Trial("APIs", row, "Chat, TLS", tls, partial(api_cost, load, wire.CHAT))
    for column, times in {"base size": 1, "ten times": 10}.items():
        for name, kind in KINDS.items():
            for form, cost in {"streamed": streamed_cost, "whole": whole_cost}.items():
                yield Trial("Size", f"{name}, {form}", column, plain, partial(cost, kind, times))
        yield Trial("Size", "forced replay", column, replaying, partial(replay_cost, times))
    yield Trial("Masking", "", "370 kB", masking, partial(masking_cost, LONG_PROMPT_RUNES, 20))
    yield Trial("Masking", "", "10 MB", masking, partial(masking_cost, 10_000_000, 2))
    for column, runes in {"1 MB": 1_000_000, "10 MB": 10_000_000}.items():
        yield Trial("Prompts", "", column, plain, partial(prompt_cost, runes))
    yield Trial("Start-up", "", "ibexd", Ibexd(), start_up)


async def api_cost(load: Streams, api: wire.Api, rig: Rig) -> Figures:
    return load.cost(await load.measure(rig, api))


def expecting(exchange: Exchange, redacted: str | None) -> Exchange:
    return dataclasses.replace(exchange, checksum=None, text=redacted) if redacted else exchange


async def streamed_cost(kind: Kind, times: int, rig: Rig) -> Figures:
    rng, exchanges, events = Random(0), [], 0
    for reply, redacted in kind.replies(rng, STREAMED_RUNES * times):
        stream = kind.stream(rng, text.tokens(reply))
        exchanges.append(expecting(streamed(stream), redacted))
        events += len(stream.events)
    usage = await rig.measure(exchanges, clients=4)
    return {"CPU µs an event": usage.cpu_us / events}


async def whole_cost(kind: Kind, times: int, rig: Rig) -> Figures:
    rng = Random(0)
    replies = kind.replies(rng, WHOLE_RUNES * times)
    exchanges = [expecting(whole(kind.body(rng, reply)), redacted) for reply, redacted in replies]
    usage = await rig.measure(exchanges, clients=4)
    return {"CPU µs a kB": usage.cpu_us * 1000 / sum(len(reply.encode()) for reply, _ in replies)}


async def replay_cost(times: int, rig: Rig) -> Figures:
    runes = REPLY_RUNES * times
    request = json.dumps(wire.chat_request(PROMPT)).encode()
    exchanges = [
        dataclasses.replace(each, request=request, checksum=None)
        for each in bodies(160, reply_runes=runes)
    ]
    usage = await rig.measure(exchanges, clients=16)
    for call in usage.calls:
        if json.loads(call.upstream_request).get("stream") or wire.DONE not in call.body:
            raise Failure("the reply was not fetched whole and replayed as a stream")
    return {"CPU µs a kB": usage.cpu_us * 1000 / (len(exchanges) * runes)}


async def prompt_cost(runes: int, rig: Rig) -> Figures:
    usage = await rig.measure(bodies(4, runes))
    return {"CPU µs a kB": usage.cpu_us * 1000 / (len(usage.calls) * runes)}


async def masking_cost(runes: int, count: int, rig: Rig) -> Figures:
    exchanges = bodies(count, runes)
    usage = await rig.measure(exchanges, warm_up=bodies(2, LONG_PROMPT_RUNES))
    verify_masked(usage)
    return request_cost(usage) | {
        "CPU µs a kB": usage.cpu_us * 1000 / (count * runes),
        "worst stall beside it, ms": await worst_stall_ms(rig, exchanges[0]),
    }


async def start_up(rig: Rig) -> Figures:
    (call,) = await rig.send(bodies(1))
    call.verify()
    return {
        "ms until ready": rig.start_up_s * 1000,
        "ms for the first request": (call.ended_at - call.started_at) * 1000,
        "RSS, MB": rig.processes.peak_mb(),
    }
