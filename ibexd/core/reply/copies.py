"""What must change with an edited text: token copies of it, offsets into it, and quotes of it."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import getitem
from typing import Any

from ibexd.core.dialects.roles import Offset, Quote, Tokens
from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.reply.events import VALUE
from ibexd.core.reply.spelling import TOKEN_KEYS
from ibexd.core.reply.tracks import Piece, Track, texts_within
from ibexd.core.text.edits import Edit, Edits
from ibexd.core.wire.frame import Patch, Seams
from ibexd.core.wire.jsontext import locate, skip_gap
from ibexd.errors import Overflow

_REMEMBERED = 4096  # edits of a lane, and edited lanes of a reply
_LEAF = re.compile(r'"((?:[^"\\]++|\\.)*+)"|-?[0-9][0-9.eE+-]*', re.DOTALL)


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _in_bytes(text: str, edits: Sequence[Edit], origin: int = 0) -> list[Edit]:
    converted, position = [], 0
    for edit in edits:
        start = origin + _size(text[position : edit.start])
        origin, position = start + _size(text[edit.start : edit.end]), edit.end
        converted.append(edit._replace(start=start, end=origin))
    return converted


def _moved(offset: int, edits: Sequence[Edit], side: str, unit: str) -> int:
    """Where an offset lies after the edits. One inside an edit takes in all of its text."""
    shift = 0
    for edit in edits:
        if edit.start >= offset:
            break
        if offset < edit.end and side == "start":
            return edit.start + shift
        shift += (_size(edit.text) if unit == "bytes" else len(edit.text)) - (edit.end - edit.start)
        offset = max(offset, edit.end)
    return offset + shift


class Copies:
    """Sees each event as it leaves, when all the text up to its end is decided."""

    def __init__(self) -> None:
        self._edited: dict[Scope, Track] = {}
        self._committed: set[Scope] = set()  # scopes whose ids or offsets left in a fragment

    def passed(self, piece: Piece, edits: Sequence[Edit]) -> None:
        track = piece.track
        if track.role.is_cited:
            for edit in _in_bytes(piece.field.value, edits, track.bytes_sent):
                # A piece that only loses its part continues the edit before it.
                joined = (
                    not edit.text and track.byte_edits and track.byte_edits[-1].end == edit.start
                )
                track.byte_edits.merge(edit._replace(start=edit.start - bool(joined)))
            track.bytes_sent += _size(piece.field.value)
        if not edits:
            return
        if track.role is VALUE:
            track.lane.edits.forget(piece.end)  # nothing points into it
            return
        if any(track.key[:length] in self._committed for length in range(len(track.key))):
            raise Overflow(
                "a match came after its token ids or citation offsets had been sent, in a reply"
                " too large to hold",
                code="edit_too_late",
            )
        self._edited[track.key] = track
        if len(self._edited) > _REMEMBERED:
            del self._edited[next(iter(self._edited))]
        if (
            track.role.form != "cumulative"
            and track.is_open
            and len(track.lane.edits) > _REMEMBERED
        ):
            track.lane.edits.forget(piece.end)
            track.byte_edits.forget(track.bytes_sent)
            track.forgot_edits = True

    def end_document(self) -> None:
        self._edited.clear()
        self._committed.clear()

    def tokens(self, field: Field, pieces: list[Piece], edited: list[Piece], patch: Patch) -> None:
        role: Tokens = field.role
        scope, seams = field.scope, patch.frame.seams
        own = texts_within(scope, pieces)
        spells_this_event = role.form == "delta" and not seams and any(
            not piece.track.role.spells for piece in own
        )  # fmt: skip
        earlier = () if spells_this_event else self._edited.values()
        touched = chain((piece.track for piece in edited), earlier)
        if any(track.is_within(scope) for track in touched) or _has_a_cut_string(field, seams):
            _drop(field, patch)
        elif seams and not any(piece.field.where == field.where for piece in own):
            self._commit(scope)  # ids, which no scan can read

    def offset(self, field: Field, patch: Patch) -> None:
        role: Offset = field.role
        where: Any = field.where
        if edits := self._edits_of((*field.scope, role.lane), role.unit):
            moved = _moved(field.value, edits, role.side, role.unit)
            if moved != field.value:
                patch.replace(where, str(moved))
        if patch.frame.seams:
            self._commit(field.scope)

    def quote(self, field: Field, pieces: list[Piece], patch: Patch) -> None:
        role: Quote = field.role
        where: Any = field.where
        key, segment = (*field.scope, role.lane), field.value
        if patch.frame.seams:
            self._commit(field.scope)
        start, end = segment.get("startIndex", 0), segment.get("endIndex", 0)
        edits = self._edits_of(key, "bytes")
        if not edits or type(start) is not int or type(end) is not int:
            return
        quoted = str(segment.get("text", "")).encode(errors="surrogatepass")
        # In a whole reply the offsets may count from the start of one part.
        for piece in pieces if "partIndex" in segment else ():
            at, text = piece.field.where, piece.field.value
            is_that_part = isinstance(at, tuple) and at[-2:-1] == (segment["partIndex"],)
            holds_quote = text.encode(errors="surrogatepass")[start:end] == quoted
            if piece.track.key == key and is_that_part and holds_quote:
                edits = _in_bytes(text, piece.edits)

        for name, side in (("startIndex", "start"), ("endIndex", "end")):
            if name in segment:
                patch.replace((*where, name), str(_moved(segment[name], edits, side, "bytes")))

        def rune_at(offset: int) -> int:
            return len(quoted[: max(0, offset - start)].decode(errors="ignore"))

        inside = [edit for edit in edits if edit.start < start + len(quoted) and edit.end > start]
        if isinstance(segment.get("text"), str):
            in_runes = [e._replace(start=rune_at(e.start), end=rune_at(e.end)) for e in inside]
            patch.edit((*where, "text"), in_runes)

    def _edits_of(self, key: Scope, unit: str) -> Sequence[Edit]:
        track = self._edited.get(key)
        if track is None:
            return Edits()
        if track.forgot_edits:
            raise Overflow(f"a citation points into a text with over {_REMEMBERED} matches")
        return track.byte_edits if unit == "bytes" else track.lane.edits

    def _commit(self, scope: Scope) -> None:
        if len(self._committed) > _REMEMBERED:
            self._committed.clear()  # those scopes ended many fragments ago
        self._committed.add(scope)


def _has_a_cut_string(copy: Field, seams: Seams | None) -> bool:
    """Its halves are scanned apart, so nothing vouches for it."""
    where: Any = copy.where
    for path in (seams.resumed, seams.suspended) if seams else ():
        if path and path[: len(where)] == where:
            inner: Any = reduce(getitem, path[len(where) :], copy.value)
            if isinstance(inner, str):
                return True
    return False


def _drop(field: Field, patch: Patch) -> None:
    frame = patch.frame
    where: Any = field.where
    if not (frame.seams and (frame.seams.resumes(where) or frame.seams.suspends(where))):
        patch.replace(where, field.role.empty)
        return
    # Part of it lies in another fragment, so its structure must stay. Blank what it holds.
    start, end = locate(frame.text, frame.start, [where])[where][0]
    patch.edit(
        0,
        [
            Edit(*leaf.span(), "0") if leaf[1] is None else Edit(*leaf.span(1), "")
            for leaf in _LEAF.finditer(frame.text, start, end)
            if leaf[1] not in TOKEN_KEYS or frame.text[skip_gap(frame.text, leaf.end())] != ":"
        ],
    )
