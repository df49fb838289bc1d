"""Reads the text out of a token copy, such as logprobs, in any API's form of it."""

from typing import Any

_ALTERNATIVES = ("top_logprobs", "topCandidates")
TOKEN_KEYS = frozenset(
    (
        *_ALTERNATIVES,
        *("content", "refusal", "reasoning_content", "chosenCandidates", "candidates"),
        *("token", "tokens", "bytes", "id", "tokenId", "text_offset"),
        *("logprob", "token_logprobs", "logProbability"),
    )
)


def spell(copy: Any) -> tuple[str, list[str]]:
    """The text of the tokens that were chosen, and every other string in the copy."""
    chosen: list[bytes] = []
    others: list[str] = []

    def visit(value: Any, is_chosen: bool) -> None:
        if isinstance(value, str):
            others.append(value)
        elif isinstance(value, list):
            for item in value:
                if not isinstance(item, int):
                    visit(item, is_chosen)
        elif isinstance(value, dict):
            token = _token(value) if is_chosen else None
            if token is not None:
                chosen.append(token)
            for key, item in value.items():
                if key not in TOKEN_KEYS:
                    others.append(key)
                if token is None or key not in ("token", "tokens") or _text(item) != token:
                    visit(item, is_chosen and key not in _ALTERNATIVES)

    visit(copy, True)
    return b"".join(chosen).decode(errors="replace"), others


def _token(entry: dict[str, Any]) -> bytes | None:
    """The text of a token, or of legacy Completions' list of them."""
    text, codes = _text(entry.get("token", entry.get("tokens"))), entry.get("bytes")
    try:
        spelled = bytes(codes) if isinstance(codes, list) else b""
    except (TypeError, ValueError):
        spelled = b""
    # A token that is part of a character has only its bytes to spell it.
    return text if text is not None and spelled.isascii() else spelled or None


def _text(value: Any) -> bytes | None:
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = "".join(value)
    return value.encode(errors="replace") if isinstance(value, str) else None
