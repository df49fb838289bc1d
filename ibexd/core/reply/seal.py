"""A seal: the edits to signed text, encrypted and carried inside the signature itself.

    base64( magic | length of the signature | signature | nonce | AES-GCM-SIV(deflate(undo)) )

It is base64 as a whole because some SDKs decode a signature and encode it again. The provider's
signature stands outside the encryption, so that it can be recovered when the rest cannot.
"""

import base64
import hashlib
import json
import os
import re
import zlib
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

_MAGIC = b"ibexd-v1:"
SEAL_START = base64.b64encode(_MAGIC).decode()
_LENGTH_BYTES = 3
_NONCE_BYTES = 12


class Change(NamedTuple):
    """One edit to undo, at its offset in the text that the client got."""

    start: int
    end: int
    original: str
    part: int  # which block or part it stood in: that decides an offset between two


class Prose(NamedTuple):
    """The text of one kind up to the signature, as the client got it."""

    kind: str
    length: int
    checksum: int
    changes: list[Change]


class Undo(NamedTuple):
    layer: int  # edits on top of edits are undone first
    prose: list[Prose]
    wholes: list[tuple[str, str]]  # arguments and values: the digest of what was sent, and original


def checksum(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), before)


def digest(text: str, *, is_json: bool) -> str:
    """The same for any spelling of the same JSON, since clients parse arguments and write them."""
    value: object = ["text", text]
    if is_json:
        with suppress(ValueError, RecursionError):
            value = ["json", json.loads(text, parse_int=float)]
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Sealer:
    """Seals and opens for one agent."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    @cached_property
    def _cipher(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV  # slow, and rarely needed

        return AESGCMSIV(self._key)

    def seal(self, signature: str, undo: Undo) -> str:
        own, nonce = signature.encode(errors="replace"), os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, zlib.compress(json.dumps(undo).encode()), own)
        whole = _MAGIC + len(own).to_bytes(_LENGTH_BYTES) + own + nonce + sealed
        return base64.b64encode(whole).decode()

    def open(self, sealed: str) -> tuple[str, Undo | None]:
        """The signature inside a seal, and what to undo, if that is authentic."""
        from cryptography.exceptions import InvalidTag

        data = _decode(sealed)[len(_MAGIC) :]
        end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
        own, nonce = data[_LENGTH_BYTES:end], data[end : end + _NONCE_BYTES]
        signature = own.decode(errors="replace")
        try:
            plain = self._cipher.decrypt(nonce, data[end + _NONCE_BYTES :], own)
        except (InvalidTag, ValueError):
            return signature, None
        return signature, msgspec.convert(json.loads(zlib.decompress(plain)), Undo)


def _decode(text: str) -> bytes:
    """Base64 in either alphabet, as far as it is whole."""
    digits = re.sub(r"[^A-Za-z0-9+/]", "", text.translate(str.maketrans("-_", "+/")))
    return base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
