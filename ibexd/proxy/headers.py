"""Which headers pass, in each direction. Unknown ones do."""

from collections.abc import Collection, Iterable

from ibexd.core.text.lane import placeholder
from ibexd.core.text.policy import PROVIDER_KEY
from ibexd.core.wire.compression import ENCODINGS
from ibexd.proxy.client import Headers

_HOP_BY_HOP = frozenset(
    (
        *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
        *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection", b"http2-settings"),
    )
)
_CHECKSUMS = (b"content-md5", b"digest", b"content-digest", b"repr-digest")
OF_THE_BYTES = frozenset((b"content-length", b"content-encoding", b"accept-ranges", *_CHECKSUMS))
"""True of a body only as it came."""

_NOT_UP = _HOP_BY_HOP | {b"host", b"content-length", b"expect", b"x-ibex-force-nonstream"}
# Asking for a part of a reply would cut any match in two.
_NOT_UP_IF_SCANNED = frozenset((b"range", b"if-range", b"last-event-id", b"accept-encoding"))
_NOT_DOWN = _HOP_BY_HOP | {b"alt-svc", b"x-ibex-request-id"}  # `alt-svc` leads around the guard
_MODEL_HEADERS = (b"openai-model", b"x-openai-model")


def without(headers: Iterable[tuple[bytes, bytes]], names: Collection[bytes]) -> Headers:
    return [header for header in headers if header[0] not in names]


def _end_to_end(headers: Headers, dropped: frozenset[bytes]) -> Headers:
    for name, value in headers:
        if name == b"connection":
            dropped = dropped.union(token.strip() for token in value.lower().split(b","))
    return without(headers, dropped)


def _without_our_cookie(header: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    """A browser sends the dashboard's cookie to every port of the host."""
    name, value = header
    if name != b"cookie":
        return header
    cookies = [each for each in value.split(b";") if not each.strip().startswith(b"ibexd-")]
    return name, b";".join(cookies).strip()


def going_up(headers: Headers, *, is_scanned: bool, is_rewritten: bool) -> Headers:
    kept = _end_to_end(headers, _NOT_UP | OF_THE_BYTES if is_rewritten else _NOT_UP)
    kept = [header for header in map(_without_our_cookie, kept) if header != (b"cookie", b"")]
    if not is_scanned:
        return kept
    offers = b",".join([value for name, value in kept if name == b"accept-encoding"]).split(b",")
    readable = [
        offer.strip()
        for offer in offers
        if offer.partition(b";")[0].strip().lower().decode("latin-1") in ENCODINGS
    ]
    accepted = (b"accept-encoding", b", ".join(readable) or b"identity")
    return [*without(kept, _NOT_UP_IF_SCANNED), accepted]


def going_down(headers: Headers, shown_model: str | None, provider_keys: Iterable[str]) -> Headers:
    kept = _end_to_end(headers, _NOT_DOWN)
    if shown_model and shown_model.isprintable():
        kept = [(n, shown_model.encode() if n in _MODEL_HEADERS else v) for n, v in kept]
    for key in map(str.encode, provider_keys):
        kept = [(n, v.replace(key, placeholder(PROVIDER_KEY).encode())) for n, v in kept]
    return kept
