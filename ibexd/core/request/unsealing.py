"""Gives the provider back the text that it signed, from the seals that the client returns."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import accumulate, groupby

from ibexd.core.dialects.roles import Signature
from ibexd.core.reply.ledger import stands_after
from ibexd.core.reply.seal import (
    SEAL_START,
    Change,
    Prose,
    Sealer,
    Undo,
    checksum,
    digest,
)
from ibexd.core.request.texts import MODELS_TURN, RequestText
from ibexd.core.text.edits import Edit, splice

_MOST_LAYERS = 2  # the guard's, and the document stages'
_MOST_STARTS = 64  # how many earlier parts of a turn may belong to other replies
_REASONING = ("thinking", "details", "compaction")
_Changes = dict[RequestText, list[tuple[int, int, str]]]


def unseal(texts: list[RequestText], sealer: Sealer) -> int:
    """Strip every seal and undo its edits. Returns how many could not be honoured."""
    turns = groupby(texts, lambda text: text.field.scope == MODELS_TURN)
    return sum(_unseal_turn(list(turn), sealer) for is_models, turn in turns if is_models)


def _unseal_turn(turn: list[RequestText], sealer: Sealer) -> int:
    signatures = [t for t in turn if isinstance(t.field.role, Signature) and t.field.value]
    if not signatures:
        return 0
    undos = [undo for signature in signatures for undo in _strip(signature, sealer)]
    texts = [text for text in turn if text.is_text]
    draft = _Draft(texts)
    opened = sorted((undo for undo in undos if undo), key=lambda undo: -undo.layer)
    layers = (list(layer) for _, layer in groupby(opened, lambda undo: undo.layer))
    # All or nothing: one seal's text is vouched for only with the seals before it.
    if len(opened) < len(undos) or not all(map(draft.undo, layers)):
        return len(undos) - len(opened) or len(undos)
    draft.commit()

    last = {kind: each.field.where for each in signatures for kind in each.field.role.covers}
    for text in texts:
        where = last.get(_signed_as(text))
        if not text.signed_to and where and not stands_after(text.field.where, where):
            text.is_the_providers = True
            if text.field.role.signed in _REASONING:
                text.signed_to = len(text.field.value)
    return 0


def _signed_as(text: RequestText) -> str:
    """The kind that a seal knows it by. Text that no seal covers may hold a restored value."""
    where = text.field.where
    is_in_a_block = not isinstance(where, int) and ("content" in where or "parts" in where)
    return str(text.field.role.signed or "arguments" * is_in_a_block)


def _strip(signature: RequestText, sealer: Sealer) -> Iterator[Undo | None]:
    own = signature.field.value
    for _ in range(_MOST_LAYERS):
        if own.startswith(SEAL_START):
            own, undo = sealer.open(own)
            signature.edits[:] = [Edit(0, len(signature.field.value), own)]
            yield undo


class _Draft:
    """The texts of one turn while layers of edits are undone."""

    def __init__(self, texts: list[RequestText]) -> None:
        self._values = {text: str(text.field.value) for text in texts}
        # How much of the end of each no seal has vouched for. That part never changes.
        self._tails = {text: len(value) for text, value in self._values.items()}

    def undo(self, layer: list[Undo]) -> bool:
        changes: _Changes = {}
        for undo in layer:
            if not all(self._place(prose, changes) for prose in undo.prose):
                return False
        for text, found in changes.items():
            self._values[text] = splice(self._values[text], sorted(found, key=lambda c: c[:2]))
        self._restore([whole for undo in layer for whole in undo.wholes])
        return True

    def _restore(self, wholes: list[tuple[str, str]]) -> None:
        """In order, since several can read alike once redacted."""
        originals: defaultdict[str, deque[str]] = defaultdict(deque)
        for sent, original in wholes:
            originals[sent].append(original)
        for text, value in self._values.items() if wholes else ():
            role = text.field.role
            is_whole = role.tool or not role.signed
            if is_whole and (waiting := originals[digest(value, is_json=role.json)]):
                self._values[text], self._tails[text] = waiting.popleft(), 0

    def _place(self, prose: Prose, changes: _Changes) -> bool:
        """Find the parts that add up to this prose, however the client split or joined them."""
        of_its_kind = [text for text in self._values if text.field.role.signed == prose.kind]
        if not of_its_kind:  # Gemini CLI sends no thoughts back, which leaves nothing to undo
            return True
        for first in range(min(len(of_its_kind), _MOST_STARTS)):
            parts = of_its_kind[first:]
            values = [self._values[part] for part in parts]
            if checksum("".join(values)[: prose.length]) != prose.checksum:
                continue
            starts = [0, *accumulate(map(len, values))]
            spots = [_spot(change, starts) for change in prose.changes]
            # Replies in a row can read alike once redacted, as when a client asks again.
            taken = {(i, *c[:2]) for i, part in enumerate(parts) for c in changes.get(part, ())}
            if taken.isdisjoint(spots):
                break
        else:
            return False
        for part, end in zip(parts, starts[1:], strict=True):
            self._tails[part] = min(self._tails[part], max(0, end - prose.length))
        for spot, change in zip(spots, prose.changes, strict=True):
            if spot is None:
                return False
            index, start, end = spot
            changes.setdefault(parts[index], []).append((start, end, change.original))
        return True

    def commit(self) -> None:
        for text, value in self._values.items():
            tail = self._tails[text]
            text.signed_to = len(text.field.value) - tail
            if value != text.field.value:
                text.edits.append(Edit(0, text.signed_to, value[: len(value) - tail]))


def _spot(change: Change, starts: list[int]) -> tuple[int, int, int] | None:
    """Which part holds a change, and its span there. None if the client cut through it."""
    holders = range(
        max(0, bisect_left(starts, change.end) - 1),
        min(len(starts) - 1, bisect_right(starts, change.start)),
    )
    if not holders:
        return None
    index = min(holders, key=lambda index: abs(index + 1 - change.part))
    return index, change.start - starts[index], change.end - starts[index]
