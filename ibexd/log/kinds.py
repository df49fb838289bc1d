"""What requests that no filter can tell apart have in common. See `schema`."""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from ibexd.log.records import RequestRecord
from ibexd.log.words import labels


class Kind(NamedTuple):
    number: int
    row: tuple[object, ...]  # of the table `kinds`
    labels: str  # named as the fields of `Filter` are


def kind_of(request: RequestRecord) -> Kind:
    return _kind(
        request.agent,
        request.model,
        request.upstream_model,
        request.path,
        request.status,
        request.outcome,
        tuple(sorted({finding.rule for finding in request.findings})),
    )


@lru_cache(maxsize=1024)
def _kind(
    agent: str,
    model: str,
    upstream_model: str,
    path: str,
    status: int,
    outcome: str,
    rules: tuple[str, ...],
) -> Kind:
    fields = (agent, model, upstream_model, path, status, outcome, rules)
    # A hash needs no look-up, and is the same in every process and every rebuild.
    number = int.from_bytes(blake2b(repr(fields).encode(), digest_size=8).digest()) >> 1
    matched_by: list[tuple[str, object]] = [
        ("agent", agent),
        ("model", model),
        ("model", upstream_model),
        ("path", path),
        ("status", status),
        ("outcome", outcome),
        ("with_findings", bool(rules)),
        *(("rule", rule) for rule in rules),
    ]
    return Kind(number, (number, *fields), labels(matched_by))
