"""Keeps the edits to signed text as a reply goes out, and seals them into the next signature."""

from collections import defaultdict
from dataclasses import dataclass, field

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.limits import MIB
from ibexd.core.reply.events import VALUE
from ibexd.core.reply.seal import Change, Prose, Sealer, Undo, checksum, digest
from ibexd.core.reply.tracks import MAX_OPEN_LANES, Piece, Track
from ibexd.core.text.edits import apply
from ibexd.core.wire.jsontext import KEY, Path
from ibexd.errors import Overflow

_MOST_KEPT_RUNES = 4 * MIB  # far more than any model writes in one reply
_RUNES_PER_CHANGE = 64  # what keeping even the smallest costs
_SENT_BACK = frozenset(("content", "content_block", "citation"))  # on the next turn


@dataclass(slots=True)
class _Account:
    """One kind of text of one choice, as the client got it."""

    length: int = 0
    checksum: int = 0
    parts: int = 0
    changes: list[Change] = field(default_factory=list)


class Ledger:
    def __init__(self, sealer: Sealer, dialect: Dialect, layer: int = 0) -> None:
        self._sealer = sealer
        self._layer = layer
        # On other routes a body can hold many stored replies. A scope's first step says which.
        self._holds_many = dialect.event is None
        self._choice_steps = 1 if self._holds_many else dialect.choice_steps or 0
        self._stored: Scope = ()
        self._entered_early: set[int] = set()
        self.start_afresh()

    def start_afresh(self) -> None:
        self._accounts: defaultdict[tuple[Scope, str], _Account] = defaultdict(_Account)
        self._wholes: defaultdict[Track, list[tuple[str, str]]] = defaultdict(list)
        self._kept_runes = 0
        self._is_edited = False

    def add(self, piece: Piece) -> None:
        """Enter a piece that is leaving, if a signature may bind it."""
        if self._entered_early and id(piece) in self._entered_early:
            self._entered_early.remove(id(piece))
            return
        role, scope, text = piece.field.role, piece.field.scope, piece.field.value
        if not (role.signed or (_is_sent_back(piece.field) and not self._holds_many)):
            return
        if self._holds_many and scope[:1] != self._stored:
            self._stored = scope[:1]
            self.start_afresh()
        edits = piece.edits
        self._is_edited = self._is_edited or bool(edits)
        if self._kept_runes > _MOST_KEPT_RUNES or len(self._accounts) > MAX_OPEN_LANES:
            self._kept_runes = _MOST_KEPT_RUNES + 1
            return
        sent = apply(text, edits) if edits else text
        if role.tool or not role.signed:
            self._wholes[piece.track].append((text, sent))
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

    def seal(self, signature: Field, pieces: list[Piece], *, are_edited: bool) -> str:
        """The signature to send. `pieces` are those of its own event, not yet entered."""
        if not (are_edited or self._is_edited):
            return str(signature.value)
        for piece in pieces:
            is_new = id(piece) not in self._entered_early
            if is_new and not stands_after(piece.field.where, signature.where):
                self.add(piece)
                self._entered_early.add(id(piece))
        if self._is_edited and self._kept_runes > _MOST_KEPT_RUNES:
            raise Overflow("the reply has too much signed text to seal its edits")

        choice, covers = signature.scope[: self._choice_steps], signature.role.covers
        prose = []
        for (owner, kind), account in self._accounts.items():
            if owner == choice and kind in covers and account.changes:
                prose.append(Prose(kind, account.length, account.checksum, account.changes))
                account.changes = []
        wholes = self._take_wholes(choice) if "arguments" in covers else []
        if not prose and not wholes:
            return str(signature.value)
        return self._sealer.seal(signature.value, Undo(self._layer, prose, wholes))

    def _take_wholes(self, choice: Scope) -> list[tuple[str, str]]:
        wholes = []
        for track in list(self._wholes):
            if track.role is VALUE or track.key[: len(choice)] == choice:
                original, sent = map("".join, zip(*self._wholes.pop(track), strict=True))
                wholes.append((digest(sent, is_json=track.role.json), original, sent != original))
        # One that reads like an edited one needs its place among them.
        edited = {sent for sent, _, is_edited in wholes if is_edited}
        return [(sent, original) for sent, original, _ in wholes if sent in edited]


def _is_sent_back(text: Field) -> bool:
    """A whole value in the model's turn, such as the result of a tool that the provider ran."""
    where, role = text.where, text.role
    if role.form != "whole" or role.spells or isinstance(where, int):
        return False
    return KEY not in where and not _SENT_BACK.isdisjoint(where)


def stands_after(text: Path | int, signature: Path | int) -> bool:
    """Whether a text is in a later block than a signature. Their keys' order does not count."""
    if isinstance(text, tuple) and isinstance(signature, tuple):
        for step, other in zip(text, signature, strict=False):
            if step != other:
                return isinstance(step, int) and isinstance(other, int) and step > other
    return False
