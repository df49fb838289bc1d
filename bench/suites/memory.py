"""Memory under very large replies and very many streams, each in a fresh process.

nginx runs beside ibexd to show what the harness itself allows; it passes gzip on undecoded. A large
reply repeats one block, and must reach the client with the checksum of what was sent. Sizes and
speeds count decoded bytes. The stall is measured in a second transfer, so that the stream beside
it takes nothing from the speed.
"""

import base64
import itertools
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from msgspec.json import encode

from bench import text, wire
from bench.exchange import (
    LAST_CHUNK,
    PROMPT,
    Exchange,
    Failure,
    checksum,
    chunk,
    chunked_head,
)
from bench.gateways import Ibexd
from bench.lag import worst_stall_ms
from bench.peers import Nginx
from bench.rig import Rig, Usage
from bench.trial import Figures, Trial
from bench.workloads import Streams, bodies

RUNS = 1
MB = 1_000_000
STREAM_BYTES = 1000 * MB
STREAM_DELTA_RUNES = 1000
BODY_BYTES = 100 * MB
DIMENSIONS = 1536
OPEN_STREAMS = Streams(clients=2000, each=1, events=16, interval_s=0.5)
OPENING_S = 2
GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
LAST_DEFLATE_BLOCK = b"\x03\x00"


def trials() -> Iterator[Trial]:
    measures = {
        "1 GB stream": long_stream,
        "100 MB gzip, one string of prose": partial(large_body, one_string),
        "100 MB gzip, one string of code": partial(large_body, partial(one_string, is_code=True)),
        "100 MB gzip, 1 kB strings": partial(large_body, many_strings),
        "100 MB gzip, embeddings as numbers": partial(large_body, partial(embeddings, list)),
        "100 MB gzip, embeddings as base64": partial(large_body, partial(embeddings, packed)),
        "2,000 open streams": open_streams,
    }
    for row, measure in measures.items():
        for gateway in (Ibexd(), Nginx()):
            yield Trial("Memory", row, gateway.name, gateway, measure)


def repeated(opening: bytes, block: bytes, closing: bytes, size: int) -> list[bytes]:
    return [opening, *itertools.repeat(block, round(size / len(block))), closing]


def stream_of(size: int) -> Exchange:
    rng = Random(0)
    stream = wire.chat_stream(rng, text.slices(text.prose(rng, MB) + "\n", STREAM_DELTA_RUNES))
    parts = repeated(stream.opening, b"".join(stream.events), stream.closing, size)
    writes = [
        chunked_head(wire.CHAT.content_type) + chunk(stream.opening),
        *itertools.repeat(b"".join(map(chunk, stream.events)), len(parts) - 2),
        chunk(stream.closing) + LAST_CHUNK,
    ]
    request = encode(wire.chat_request(PROMPT))
    return Exchange(wire.CHAT.path, request, writes, checksum=checksum(parts), keep_body=False)


def gzipped(path: str, request: dict, parts: list[bytes]) -> Exchange:
    """One gzip member. A full flush makes a part stand alone, so each is compressed only once."""
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    chunks = {
        part: chunk(deflate.compress(part) + deflate.flush(zlib.Z_FULL_FLUSH))
        for part in dict.fromkeys(parts)
    }
    crc = checksum(parts)
    trailer = LAST_DEFLATE_BLOCK + struct.pack("<II", crc, sum(map(len, parts)))
    writes = [
        chunked_head("application/json", "content-encoding: gzip") + chunk(GZIP_HEADER),
        *(chunks[part] for part in parts),
        chunk(trailer) + LAST_CHUNK,
    ]
    return Exchange(path, encode(request), writes, checksum=crc, keep_body=False)


def one_string(rng: Random, is_code: bool = False) -> Exchange:
    opening, closing = wire.chat_body(rng, "TEXT").split(b"TEXT")
    block = encode(text.library_source() if is_code else text.prose(rng, MB) + "\n")[1:-1]
    request = wire.chat_request(PROMPT, stream=False)
    return gzipped(wire.CHAT.path, request, repeated(opening, block, closing, BODY_BYTES))


def listing(items: list[dict]) -> list[bytes]:
    block = b"," + encode(items)[1:-1]
    return repeated(b'{"object":"list","data":[' + encode(items[0]), block, b"]}", BODY_BYTES)


def many_strings(rng: Random) -> Exchange:
    hits = [
        {"score": rng.random(), "content": [{"type": "text", "text": text.prose(rng, 1000)}]}
        for _ in range(1000)
    ]
    return gzipped("/v1/vector_stores/vs_bench/search", {"query": PROMPT}, listing(hits))


def packed(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def embeddings(spell: Callable[[list[float]], object], rng: Random) -> Exchange:
    vectors = [[round(rng.gauss(0, 0.03), 9) for _ in range(DIMENSIONS)] for _ in range(64)]
    items = [
        {"object": "embedding", "index": index, "embedding": spell(vector)}
        for index, vector in enumerate(vectors)
    ]
    return gzipped("/v1/embeddings", {"model": wire.MODEL, "input": PROMPT}, listing(items))


def transfer(usage: Usage) -> dict[str, float]:
    (call,) = usage.calls
    return {
        "added peak RSS, MB": usage.peak_mb - usage.idle_mb,
        "MB/s": call.size / MB / (call.ended_at - call.started_at),
    }


async def long_stream(rig: Rig) -> Figures:
    warm_up = Streams(clients=2, each=1, events=100).exchanges()
    short = await rig.measure([stream_of(STREAM_BYTES // 100)], warm_up=warm_up)
    long = await rig.measure([stream_of(STREAM_BYTES)], warm_up=warm_up)
    return {"peak RSS over 10 MB": short.peak_mb, "peak RSS, MB": long.peak_mb} | transfer(long)


async def large_body(build: Callable[[Random], Exchange], rig: Rig) -> Figures:
    exchange = build(Random(0))
    usage = await rig.measure([exchange], warm_up=bodies(2))
    (call,) = usage.calls
    early = call.first_byte_at < call.written_at[-1]
    return transfer(usage) | {
        "first byte before the upstream is done": "yes" if early else "no",
        "MB that arrived unchanged": call.size / MB,
        "worst stall beside it, ms": await worst_stall_ms(rig, exchange),
    }


async def open_streams(rig: Rig) -> Figures:
    usage = await rig.measure(OPEN_STREAMS.exchanges(), OPEN_STREAMS.clients, ramp_s=OPENING_S)
    last_opened_at = max(call.first_byte_at for call in usage.calls)
    if any(call.ended_at < last_opened_at for call in usage.calls):
        raise Failure("the streams were never all open at once")
    added_kb = (usage.peak_mb - usage.idle_mb) * 1000 / OPEN_STREAMS.clients
    return {"peak RSS, MB": usage.peak_mb, "kB an added stream": added_kb}
