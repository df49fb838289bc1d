"""The lines of a log segment. Every string in them has been redacted before it gets here."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ibexd.errors import Outcome


class Finding(Struct, frozen=True):
    """How often one rule matched in one lane, and what was done about it."""

    rule: str
    lane: str
    action: str  # redact, block, flag, mask or restore
    count: int = 1


class TextRecord(Struct, tag="text", tag_field="type"):
    """A piece of one lane's text. Pieces come in order, before their request's record."""

    id: str
    side: Literal["request", "response"]
    lane: str
    text: str


class RequestRecord(Struct, tag="request", tag_field="type", kw_only=True, omit_defaults=True):
    """One finished request, however it ended."""

    id: str
    time: datetime  # when it arrived, in UTC
    agent: str  # empty when the path named no agent
    method: str
    path: str  # without the agent's prefix or the query
    api: str  # chat, responses, anthropic, gemini, ollama or other
    status: int  # 0 when the client left before there was one
    outcome: Outcome
    error: str = ""  # the code of the failure, if any
    model: str = ""
    upstream_model: str = ""
    stream: bool = False
    duration_ms: float = 0.0
    headers_ms: float | None = None  # from arrival to the response headers
    first_text_held_ms: float | None = None  # what holding added to the first text
    mean_held_ms: float | None = None  # what it added to each event, on average
    events: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    findings: tuple[Finding, ...] = ()
    text_capped: bool = False
    text_lost: bool = False  # set by the log: the disk fell behind and the text stops short
    slow_writes: int = 0  # client writes that took 50 ms or more
    skipped_stages: tuple[str, ...] = ()
    broken_seals: int = 0
    reviews: tuple[str, ...] = ()  # the reviews that this reply was sampled for


class ReviewRecord(Struct, tag="review", tag_field="type", kw_only=True, omit_defaults=True):
    """A reviewer's verdict on a logged reply."""

    id: str
    time: datetime
    agent: str
    name: str
    result: Literal["pass", "flag", "error"]
    score: float | None = None
    reason: str = ""


class LossRecord(Struct, tag="loss", tag_field="type"):
    """Marks how many records of each type were dropped since the last such mark."""

    time: datetime
    texts: int = 0
    requests: int = 0
    reviews: int = 0


Record = TextRecord | RequestRecord | ReviewRecord | LossRecord
