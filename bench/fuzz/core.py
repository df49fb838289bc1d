"""The whole core on mutated replies: it fails only on purpose, and no planted value gets out."""

import json
import re
from collections.abc import Iterator

from bench.fuzz import reference
from bench.fuzz.case import Case
from bench.fuzz.mutations import STEP_BYTES, mutate
from bench.fuzz.replies import PLANTED, Reply, replies
from ibexd import Policy
from ibexd.core.reply.source import HELD_BYTES
from ibexd.errors import RequestFailed
from tests.support.guarding import Guarding
from tests.support.upstream import JSON, NDJSON, SSE

_REPLIES = list(replies())
_POLICIES = [
    Policy(rules={"planted": PLANTED}, **options)
    for options in ({}, {"tool_calls": "redact"}, {"tool_calls": "redact", "holdback": "fixed"})
]
_TYPES = (SSE, JSON, NDJSON, "text/plain", "")
# The keys of ids, signatures and media, whose strings pass unread in some position.
_OPAQUE = re.compile(
    r"(?:\w+_)?(?:id|signature|fingerprint|token)|\w+(?:Id|Signature|Token)|encrypted_\w+|p|data"
    r"|url|image_url|images?|file_data|obfuscation|result|partial_image_b64|delta|created_at"
    r"|createTime|bytesBase64Encoded|embeddings?|b64_json|next_page"
)


def seeds() -> Iterator[bytes]:
    """The first byte chooses the reply, and the others change it."""
    for number in range(len(_REPLIES)):
        yield bytes([number])
        yield bytes([number]) * (1 + 3 * STEP_BYTES)


def check(case: Case) -> None:
    if not case.body:
        return
    rng, reply = case.rng, _REPLIES[case.body[0] % len(_REPLIES)]
    reply = reply._replace(events=json.loads(json.dumps(reply.events)))
    mutate(reply.events, case.body[1:])
    body = reply.written(ascii_only=rng.random() < 0.5)
    if is_damaged := rng.random() < 0.1:
        at = rng.randrange(len(body) + 1)
        rubbish = rng.choice((b"", b"\n", b"\r", b"\n\n", b'"', rng.randbytes(1), PLANTED.encode()))
        body = body[:at] + rubbish + body[at + rng.choice((0, 1, 40, len(body))) :]
    is_changed = is_damaged or len(case.body) > 1
    is_document = reply.framing == "document"
    options = {
        "content_type": rng.choice(_TYPES) if rng.random() < 0.1 else reply.content_type,
        # An array under an error status is a list of errors, whose texts no client joins.
        "status": 400 if rng.random() < 0.05 and reply.framing != "array" else 200,
        # A small value puts the seams of a large document all over a small one.
        "held_bytes": rng.choice((HELD_BYTES, 16, 64, 256) if is_document else (HELD_BYTES,)),
    }
    try:
        guarding = Guarding(rng.choice(_POLICIES), reply.path, **options)
    except RequestFailed:  # refused by its headers
        return
    run = guarding.run(case.cut(body))

    about = f"{reply.path} {options}\nsent: {body!r}\ngot: {run.sent!r}"
    opaque = sum(
        text.count(PLANTED)
        for path, text in reference.strings(reply.events)
        if _OPAQUE.fullmatch(str(next((s for s in path[::-1] if not isinstance(s, int)), "")))
    )
    if is_damaged and PLANTED.encode() in rubbish:
        opaque += _is_in_opaque_string(body[:at])
    assert run.sent.count(PLANTED.encode()) <= opaque, f"a planted value got out: {about}"
    if not (is_changed and _may_part_deltas(reply)):  # the log joins them, as a client does
        assert not any(PLANTED in text for text in run.logged.values()), f"it was logged: {about}"
    assert PLANTED not in str(run.failure), f"an error quotes it: {about}"
    if not (is_damaged or run.failure or run.source.kind == "text"):
        sent = (
            "\n".join(reference.sse_data(run.sent)).encode() if reply.framing == "sse" else run.sent
        )
        assert reference.documents(sent) is not None, f"an edit broke the JSON: {about}"
    if not (is_changed or run.failure or run.source.kind == "text"):
        assert PLANTED[3:9].encode() not in run.sent, f"a part got out: {about}"


def _may_part_deltas(reply: Reply) -> bool:
    """Whether a changed reply can rightly hold the pieces of the value as separate texts."""
    if reply.framing != "document" and reply.path.endswith(("/messages", "/responses")):
        return True
    return any(path[-1] == "index" for path, _ in reference.strings(reply.events))


def _is_in_opaque_string(before: bytes) -> bool:
    key = re.search(rb'"(\w+)": \[?"[^"]*\Z', before)
    return bool(key and _OPAQUE.fullmatch(key[1].decode()))
