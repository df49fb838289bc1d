"""The lanes of one reply: which text belongs to which, and when each ends."""

import sys
from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any

from msgspec import Struct

from ibexd.core.detect.stage import Action, Match
from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.roles import Text
from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.reply.events import VALUE, Source, context_of
from ibexd.core.text.arguments import key_context
from ibexd.core.text.edits import Edit, Edits
from ibexd.core.text.lane import Inspection, Lane
from ibexd.core.wire.frame import Seams
from ibexd.core.wire.jsontext import Path
from ibexd.errors import Overflow

MAX_OPEN_LANES = 4096  # 128 choices with 32 tool calls each
_LONGEST_TOOL_NAME = 256


class _CleanLane(Lane):
    """Stands in for the lane of a whole text in which nothing can match."""

    def __init__(self) -> None:
        self.length = self.settled = sys.maxsize
        self.edits = self.masks = Edits()

    def feed(self, delta: str) -> None:
        pass

    def end(self) -> None:
        pass


_CLEAN = _CleanLane()


class Track:
    """A lane, and what the reply around it needs to know of it."""

    __slots__ = (
        "byte_edits",
        "bytes_sent",
        "forgot_edits",
        "is_logged",
        "is_open",
        "key",
        "label",
        "lane",
        "length",
        "role",
        "so_far",
        "unread",
    )

    def __init__(self, key: Scope, role: Text, label: str, lane: Lane, is_logged: bool) -> None:
        self.key = key
        self.role = role
        self.label = label
        self.lane = lane
        self.is_logged = is_logged
        self.is_open = False
        self.length = 0
        self.unread: list[str] = []
        self.so_far = ""  # of a cumulative text
        self.bytes_sent = 0
        self.byte_edits = Edits()
        self.forgot_edits = False

    def is_within(self, scope: Scope) -> bool:
        return self.key[: len(scope)] == scope and self.role is not VALUE

    def read(self) -> None:
        if self.unread:
            text, self.unread = "".join(self.unread), []
            self.lane.feed(text)

    def end(self) -> None:
        if self.is_open:
            self.read()
            self.is_open = False
            self.lane.end()


class Piece(Struct):
    """The stretch of a lane that one field of one event holds."""

    track: Track
    start: int
    end: int
    field: Field

    @property
    def edits(self) -> Sequence[Edit]:
        """Counted from the piece's start. They are final once the lane is settled to its end."""
        edits = self.track.lane.edits
        return edits.within(self.start, self.end) if edits and self.end > self.start else ()

    @property
    def where(self) -> Path | int:
        value = self.field.value
        return value.start if isinstance(value, Source) else self.field.where


def texts_within(scope: Scope, pieces: list[Piece]) -> list[Piece]:
    return [p for p in pieces if p.end > p.start and p.track.is_within(scope)]


class _Shadow(Inspection):
    """For token copies: a match drops the copy, and is the text's to report or block."""

    def __init__(self, real: Inspection) -> None:
        super().__init__(real.policy)
        self.skipped_stages = real.skipped_stages

    def action_for(self, match: Match, *, in_tool_call: bool) -> Action:
        return "flag" if super().action_for(match, in_tool_call=False) == "flag" else "redact"


def _context(field: Field) -> str:
    if field.role.is_named_by_scope:
        return key_context(str(field.scope[-1]).rpartition(".")[2])
    return context_of(field.where) if field.role is VALUE else ""


class Tracks:
    """Text is gathered as events arrive and scanned once a batch, so load makes it cheaper."""

    def __init__(self, dialect: Dialect, inspection: Inspection) -> None:
        self._tool_names: dict[Scope, str] = {}
        self._dialect = dialect
        self._inspection = inspection
        self._tracks: dict[Scope, Track] = {}
        self._open: dict[Track, None] = {}
        self._cut: dict[bool, Track] = {}  # the text, and its token copy, that a seam goes through
        self._seen: set[Scope] = set()  # lanes that have had text
        self._serials = count()
        self._document = 0

    def add(self, field: Field, seams: Seams | None) -> Piece:
        role: Text = field.role
        text: str = field.value
        key = (role.name,) if role.unscoped else (*field.scope, role.name)
        goes_on = False
        if seams:
            where: Any = field.where
            goes_on = seams.suspends(where)
            if seams.resumes(where) and (cut := self._cut.pop(bool(role.spells), None)):
                return self._resume(cut, field, goes_on)
        if role.form == "whole":
            return self._add_whole(key, field, goes_on)
        start = 0
        if role.form == "cumulative":
            track = self._cumulative(key, field)
            text, track.so_far = text[len(track.so_far) :], text
        else:
            track = self._tracks.get(key) or self._start(key, field)
            start = track.length
        if text:
            self._append(track, text)
        if role.closes and not goes_on:
            self._close(key)
        return Piece(track, start, track.length, field)

    def name_tool(self, scope: Scope, name: str) -> None:
        self.read()  # what has come so far belongs to the call before
        if len(self._tool_names) >= MAX_OPEN_LANES:
            self._tool_names.clear()
        self._tool_names[scope] = name[:_LONGEST_TOOL_NAME]

    def read(self) -> None:
        for track in self._open:
            if track.unread:
                track.read()

    def read_again(self) -> None:
        for track in self._open:
            track.lane.feed("")

    @property
    def undecided_runes(self) -> int:
        return sum([track.length - track.lane.settled for track in self._open])

    def take_turns(self, pieces: list[Piece]) -> None:
        """End the prose lanes that their choice has moved on from."""
        steps = self._dialect.choice_steps
        if steps is None or (len(self._open) == 1 == len(pieces) and pieces[0].track.is_open):
            return
        fed = {piece.track for piece in pieces if piece.end > piece.start}
        choices = {track.key[:steps] for track in fed if track.role.is_turn}
        if choices:
            self._end([
                track
                for track in self._open
                if track not in fed and not track.role.tool and track.key[:steps] in choices
            ])  # fmt: skip

    def end(self, scope: Scope) -> None:
        """End the lanes of a scope. They keep their context, in case they resume."""
        self._end([track for track in self._open if track.key[: len(scope)] == scope])

    def close(self, scope: Scope) -> None:
        """End the lanes of a scope for good: more text under their keys is a new text."""
        for key in [key for key in self._tracks if key[: len(scope)] == scope]:
            self._close(key)

    def interrupt(self) -> None:
        for key in [key for key, track in self._tracks.items() if track.role.unscoped]:
            self._close(key)

    def end_fragment(self, pieces: list[Piece], seams: Seams) -> None:
        """Only a string that is cut, or the last text before the cut, can go on in the next."""
        wheres: list[Any] = [piece.field.where for piece in pieces]
        joinable = [p.track for p in pieces if p.track.role.is_turn and p.track.is_open][-1:]
        cut = [p for p, at in zip(pieces, wheres, strict=True) if seams.suspends(at)]
        self._cut = {bool(p.field.role.spells): p.track for p in reversed(cut)}
        going_on = {*self._cut.values(), *joinable}
        self._end([track for track in self._open if track not in going_on])
        if len(self._tracks) > MAX_OPEN_LANES // 2:
            self._tracks = {track.key: track for track in self._open}

    def end_document(self) -> None:
        self.close(())
        self._tool_names.clear()
        self._seen.clear()
        self._document += 1

    def _resume(self, track: Track, field: Field, goes_on: bool) -> Piece:
        """A cut text stays in its lane, though members after it may give it another role or key."""
        start = track.length
        self._append(track, field.value)
        if not goes_on and (field.role.closes or track.role.form == "whole"):
            self._end([track])
            if field.role.closes:
                self._close(track.key)
        return Piece(track, start, track.length, field)

    def _add_whole(self, key: Scope, field: Field, goes_on: bool) -> Piece:
        role: Text = field.role
        if role.closes:
            self._close(key)
        is_clean = not (goes_on or role.json or role is VALUE) and (
            not self._inspection.suspects(field.value)
        )
        track = self._new_track(key, field, _CLEAN if is_clean else None)
        self._append(track, field.value)
        if not goes_on:
            self._end([track])
        return Piece(track, 0, track.length, field)

    def _cumulative(self, key: Scope, field: Field) -> Track:
        own_key = (*key, "so far")
        track = self._tracks.get(own_key)
        if track is None or not field.value.startswith(track.so_far):
            self._close(own_key)
            track = self._tracks[own_key] = self._new_track(key, field)
        return track

    def _start(self, key: Scope, field: Field) -> Track:
        if len(self._tracks) >= MAX_OPEN_LANES:
            raise Overflow(f"the reply has more than {MAX_OPEN_LANES} texts under way at once")
        track = self._tracks[key] = self._new_track(key, field)
        return track

    def _new_track(self, key: Scope, field: Field, lane: Lane | None = None) -> Track:
        role: Text = field.role
        identity: Hashable = (self._document, key)
        is_logged = role.is_logged and not role.spells and role.form != "cumulative"
        if role is VALUE:
            identity = hash(field.value)
        elif not self._dialect.repeats_text:
            if role.form == "whole" or role.unscoped:
                identity = next(self._serials)
        elif role.form == "whole" and key in self._seen:
            is_logged = False

        numbers = [step for step in key if type(step) is int]
        label = ".".join((role.name, *map(str, numbers))) if any(numbers) else role.name
        if lane is None:
            lane = (_Shadow(self._inspection) if role.spells else self._inspection).lane(
                label,
                identity=identity,
                context=_context(field),
                tool=(lambda: self._tool_name(field.scope)) if role.tool else None,
                is_json=role.json,
            )
        return Track(key, role, label, lane, is_logged)

    def _tool_name(self, scope: Scope) -> str:
        scopes = (scope[:length] for length in range(len(scope), -1, -1))
        return next((self._tool_names[each] for each in scopes if each in self._tool_names), "")

    def _append(self, track: Track, text: str) -> None:
        track.length += len(text)
        track.unread.append(text)
        if not track.is_open:
            if text and len(self._seen) < MAX_OPEN_LANES:
                self._seen.add(track.key)
            track.is_open = True
            self._open[track] = None

    def _end(self, tracks: list[Track]) -> None:
        for track in tracks:
            self._open.pop(track, None)
            track.end()

    def _close(self, key: Scope) -> None:
        if track := self._tracks.pop(key, None):
            self._end([track])
