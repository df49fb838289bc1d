"""The promises, as checks on one trip and on what the daemon leaves behind."""

import re
from collections.abc import Iterator
from pathlib import Path

from bench.storm.formats import joined_deltas
from bench.storm.planted import Keys
from bench.storm.trip import (
    BROKEN_UPSTREAMS,
    GOOD_CLIENTS,
    GOOD_UPSTREAMS,
    MARK,
    TRIP_HEADER,
    Trip,
)

_EXPECTED_LINE = re.compile(r"ibexd: (?:serving on |the agent .* has the base|reloaded |stopping;)")
_KILLED = re.compile(r"worker (\d+) was killed by signal 9")


def check_trip(trip: Trip, keys: Keys) -> Iterator[str]:
    yield from trip.faults
    answer, body = trip.answer, bytes(trip.answer.body)
    seen = b"\n".join([*answer.headers.values(), body, joined_deltas(body)])
    if keys.found_in(seen) - {trip.own_key}:
        yield "a planted value reached the client"
    own = b"%d" % trip.number
    if {*MARK.findall(seen), answer.headers.get(TRIP_HEADER, own)} - {own}:
        yield "it got another client's reply"
    if b"internal error" in body:
        yield "the daemon had an internal error"

    succeeded = answer.status == 200 and answer.is_complete
    if trip.upstream in BROKEN_UPSTREAMS or trip.upstream == "floods":
        if succeeded or trip.format.has_ended(body):
            yield "a broken reply looked complete"
    elif succeeded and trip.format.text(body, streams=trip.streams) != trip.expected_text:
        yield "a complete reply had the wrong text"
    if trip.client in GOOD_CLIENTS and not trip.lost_its_worker:
        if trip.upstream in GOOD_UPSTREAMS and not succeeded:
            yield "a well-behaved request failed"
        elif trip.upstream == "reports an error" and not (answer.is_complete and own in body):
            yield "the upstream's own error did not come through"
        elif not answer.status:
            yield "a well-behaved client got no answer"


def check_stderr(lines: list[str], keys: Keys, killed: list[int]) -> Iterator[str]:
    """Nothing that a client or an upstream does is worth a diagnostic."""
    if keys.found_in("\n".join(lines).encode()):
        yield "a planted value reached stderr"
    for line in lines:
        death = _KILLED.search(line)
        if not (_EXPECTED_LINE.match(line) or (death and int(death[1]) in killed)):
            yield f"an unexpected diagnostic: {line}"


def check_state(folder: Path, keys: Keys) -> Iterator[str]:
    has_replies = False
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        has_replies = has_replies or MARK.search(content) is not None
        if keys.found_in(content):
            yield f"a planted value reached the disk, in {path.relative_to(folder)}"
    if not has_replies:
        yield "the log holds no reply's text, so its check means nothing"
