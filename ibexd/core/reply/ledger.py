"""Keeps the edits to signed text as a reply goes out, and seals them into the next signature."""

from collections import defaultdict
from dataclasses import dataclass, field

from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.limits import MIB
from ibexd.core.reply.seal import Change, Prose, Sealer, Undo, arguments_digest, checksum
from ibexd.core.reply.tracks import MAX_OPEN_LANES, Piece, Track
from ibexd.core.text.edits import apply
from ibexd.core.wire.jsontext import Path
from ibexd.errors import Overflow

_MOST_KEPT_RUNES = 4 * MIB  # far more than any model writes in one reply
_RUNES_PER_CHANGE = 64  # what keeping even the smallest costs


@dataclass(slots=True)
class _Account:
    """One kind of text of one choice, as the client got it."""

    length: int = 0
    checksum: int = 0
    parts: int = 0
    changes: list[Change] = field(default_factory=list)


class Ledger:
    def __init__(self, sealer: Sealer, choice_steps: int | None, layer: int = 0) -> None:
        self._sealer = sealer
        self._choice_steps = choice_steps or 0
        self._layer = layer
        self._accounts: defaultdict[tuple[Scope, str], _Account] = defaultdict(_Account)
        self._calls: defaultdict[Track, list[tuple[str, str]]] = defaultdict(list)
        self._kept_runes = 0
        self._entered_early: set[int] = set()

    def add(self, piece: Piece) -> None:
        """Enter a piece of signed text that is leaving."""
        if self._entered_early and id(piece) in self._entered_early:
            self._entered_early.remove(id(piece))
            return
        if self._kept_runes > _MOST_KEPT_RUNES or len(self._accounts) > MAX_OPEN_LANES:
            self._kept_runes = _MOST_KEPT_RUNES + 1
            return
        role, scope, text, edits = (
            piece.field.role,
            piece.field.scope,
            piece.field.value,
            piece.edits,
        )
        sent = apply(text, edits) if edits else text
        if role.tool:
            self._calls[piece.track].append((text, sent))
            self._kept_runes += len(text) + _RUNES_PER_CHANGE // 8
            return

        account = self._accounts[scope[: self._choice_steps], role.signed]
        account.parts += role.is_part or not account.parts
        at = account.length
        for edit in edits:
            original = text[edit.start : edit.end]
            begin = at + edit.start
            account.changes.append(Change(begin, begin + len(edit.text), original, account.parts))
            at += len(edit.text) - len(original)
            self._kept_runes += len(original) + _RUNES_PER_CHANGE
        account.length += len(sent)
        account.checksum = checksum(sent, account.checksum)

    def seal(self, signature: Field, pieces: list[Piece]) -> str:
        """The signature to send. `pieces` are those of its own event, not yet entered."""
        for piece in pieces:
            is_new = piece.field.role.signed and id(piece) not in self._entered_early
            if is_new and not stands_after(piece.field.where, signature.where):
                self.add(piece)
                self._entered_early.add(id(piece))
        if self._kept_runes > _MOST_KEPT_RUNES:
            raise Overflow("the reply has too much signed text to seal its edits")

        choice, covers = signature.scope[: self._choice_steps], signature.role.covers
        prose = []
        for (owner, kind), account in self._accounts.items():
            if owner == choice and kind in covers and account.changes:
                prose.append(Prose(kind, account.length, account.checksum, account.changes))
                account.changes = []
        calls = {}
        for track in list(self._calls) if "arguments" in covers else ():
            if track.key[: len(choice)] == choice:
                original, sent = map("".join, zip(*self._calls.pop(track), strict=True))
                if sent != original:
                    calls[arguments_digest(sent)] = original
        if not prose and not calls:
            return str(signature.value)
        return self._sealer.seal(signature.value, Undo(self._layer, prose, calls))


def stands_after(text: Path | int, signature: Path | int) -> bool:
    """Whether a text is in a later block than a signature. Their keys' order does not count."""
    if isinstance(text, tuple) and isinstance(signature, tuple):
        for step, other in zip(text, signature, strict=False):
            if step != other:
                return isinstance(step, int) and isinstance(other, int) and step > other
    return False
