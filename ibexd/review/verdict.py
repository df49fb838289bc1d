"""A judge's verdict. Only a whole, well-formed one is read: a guess could turn into a pass."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from ibexd.review.errors import CallFailed

T = TypeVar("T")


class Verdict(Struct, frozen=True):
    flag: bool
    score: Annotated[float, Meta(ge=0, le=1)] | None = None
    reason: str | None = None


def read_verdict(answer: bytes | str) -> Verdict:
    return read_json(answer, Verdict, "a JSON object with a boolean flag and a score from 0 to 1")


def read_json(answer: bytes | str, shape: type[T], expected: str) -> T:
    try:
        return msgspec.json.decode(answer, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise CallFailed(f"unreadable verdict: the answer is not {expected}") from None
