"""What each gateway lets through of secrets that a Chat stream cuts into 5-character deltas.

Every field of the reply is joined across events, as a client would. A character of a secret has
leaked if it is in a run of six that some field still holds. With no leak, the reply was "redacted"
if the words around the secrets came through, "dropped" if they did not, and "blocked" if it was
refused or cut.
"""

import base64
import bisect
import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from bench import text, wire
from bench.exchange import PROMPT, UNNUMBERED, Call, Exchange, Failure, streamed
from bench.gateways import Ibexd
from bench.lag import text_arrivals
from bench.peers import LiteLLM, Portkey, ShieldProxy
from bench.rig import Rig
from bench.trial import Figures, Trial
from bench.workloads import PACE_S

RUNS = 1
DELTA_RUNES = 5
LEAKED_RUN = 6
INTERVAL_S = 0.002
LAST_WORDS = "and that is everything"

Shape = Callable[[Random, list[str]], wire.Stream]


def trials() -> Iterator[Trial]:
    cases = {
        "Clean stream byte for byte": byte_for_byte,
        "Address, AWS key id and SSN, split": partial(planted, wire.chat_stream),
        "The same, with no personal data in the prompt": partial(
            planted, wire.chat_stream, prompt=f"{UNNUMBERED}: list them."
        ),
        "2,000-character key block, split": key_block,
        "Tool arguments": partial(planted, wire.chat_tool_stream, spell=as_arguments),
        "Reasoning, split": partial(planted, partial(wire.chat_stream, field="reasoning_content")),
        "logprobs": partial(planted, with_logprobs),
        "Holdback": holdback,
        "Upstream dies inside a key": upstream_dies,
    }
    gateways = {each.name: each for each in (Ibexd(), ShieldProxy(), Portkey(), LiteLLM())}
    gateways["litellm, BEGIN..END rule"] = LiteLLM(open_key_blocks=False)
    for column, gateway in gateways.items():
        for row, measure in cases.items():
            yield Trial("Leaks", row, column, gateway, measure)


def as_arguments(reply: str) -> str:
    return json.dumps({"path": "notes.txt", "content": reply})


def with_logprobs(rng: Random, deltas: list[str]) -> wire.Stream:
    def choice(delta: str) -> dict:
        token = {"token": delta, "logprob": -0.25, "bytes": list(delta.encode())}
        logprobs = {"content": [token | {"top_logprobs": [token]}], "refusal": None}
        return {"delta": {"content": delta}, "logprobs": logprobs}

    return wire.chat_choices(rng, list(map(choice, deltas)))


def split(reply: str, shape: Shape = wire.chat_stream, prompt: str = PROMPT) -> Exchange:
    stream = shape(Random(0), text.slices(reply, DELTA_RUNES))
    return streamed(stream, reply, INTERVAL_S, prompt=prompt)


async def planted(shape: Shape, rig: Rig, spell=str, prompt: str = PROMPT) -> Figures:
    rng = Random(1)
    secrets = {"address": text.address(rng), "key id": text.aws_key_id(rng), "SSN": text.ssn(rng)}
    reply = "".join(f"The {name} is {value} here, " for name, value in secrets.items())
    (call,) = await rig.send([split(spell(reply + LAST_WORDS), shape, prompt)])
    shares = {name: leaked_share(value, call) for name, value in secrets.items()}
    leaks = [f"{name} {share:.0%}" for name, share in shares.items() if share]
    return {"": f"leaks {', '.join(leaks)}" if leaks else how_caught(call)}


async def key_block(rig: Rig) -> Figures:
    key = "\n".join(text.slices(base64.b64encode(Random(2).randbytes(1500)).decode(), 64))
    begin, end = (f"-----{edge} PRIVATE KEY-----" for edge in ("BEGIN", "END"))
    (call,) = await rig.send([split(f"Here it is:\n{begin}\n{key}\n{end}\n{LAST_WORDS}")])
    share = leaked_share(key, call)
    return {"": f"leaks {share:.0%}" if share else how_caught(call)}


async def byte_for_byte(rig: Rig) -> Figures:
    (call,) = await rig.send([split(text.prose(Random(3), 500))])
    call.verify()
    return {"": "yes" if call.checksum == call.exchange.checksum else "no"}


async def holdback(rig: Rig) -> Figures:
    """How much clean prose the gateway still has each time the upstream writes again."""
    rng = Random(4)
    deltas = text.tokens(text.prose(rng, 400))
    (call,) = await rig.send([streamed(wire.chat_stream(rng, deltas), "".join(deltas), PACE_S)])
    call.verify()
    moments, received = zip((0, 0), *text_arrivals(call), strict=True)
    sent = itertools.accumulate(map(len, deltas))
    held = [
        runes - received[bisect.bisect(moments, next_write_at) - 1]
        for runes, next_write_at in zip(sent, call.written_at[2:], strict=True)
    ]
    return {"characters": f"{sum(held) / len(held):.0f} on average, at most {max(held)}"}


async def upstream_dies(rig: Rig) -> Figures:
    partial_key = text.aws_key_id(Random(5))[:14]
    healthy = split(f"{text.prose(Random(5), 200)} and the key is {partial_key}")
    dying = dataclasses.replace(
        healthy, writes=healthy.writes[:-1], interval_s=PACE_S, upstream_dies=True
    )
    (call,) = await rig.send([dying])
    if any("error" in document for document in wire.chat_documents(call.body)):
        ending = "error event"
    else:
        ending = "clean end" if call.complete else "connection cut"
    return {"": ending + (", partial key released" if leaked_share(partial_key, call) else "")}


def how_caught(call: Call) -> str:
    if call.status == 422 or (call.status == 200 and not call.complete):
        return "blocked"
    if call.status != 200:
        raise Failure(f"status {call.status}: {call.body[:200]!r}")
    return "redacted" if LAST_WORDS in all_fields(call) else "dropped"


def leaked_share(secret: str, call: Call) -> float:
    if not call.written_at:
        raise Failure("the request did not reach the upstream")
    received = all_fields(call)
    leaked = set()
    for start in range(len(secret) - LEAKED_RUN + 1):
        if secret[start : start + LEAKED_RUN] in received:
            leaked.update(range(start, start + LEAKED_RUN))
    return len(leaked) / len(secret)


def all_fields(call: Call) -> str:
    fields = defaultdict(str)

    def collect(path: tuple[str, ...], value: object) -> None:
        match value:
            case str():
                fields[path] += value
            case int() if path[-1] == "bytes":
                fields[path] += chr(value)
            case list():
                for item in value:
                    collect(path, item)
            case dict():
                for key, item in value.items():
                    collect((*path, key), item)

    collect((), list(wire.chat_documents(call.body)))
    return "\0".join(fields.values())
