"""Holds events, not text.

Events wait in one queue, in order. The first leaves when all of its text is settled: as its
original bytes, unless a match touches it. Nothing is invented, dropped or reordered, except that a
keep-alive passes events that have waited long.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.roles import Count, Mark, Note, Offset, Quote, Signature, Text, Tokens
from ibexd.core.dialects.shape import Field, Scope
from ibexd.core.limits import Limits
from ibexd.core.reply.copies import Copies
from ibexd.core.reply.events import Event
from ibexd.core.reply.ledger import Ledger
from ibexd.core.reply.tracks import MAX_OPEN_LANES, Piece, Tracks
from ibexd.core.reply.transcript import Transcript
from ibexd.core.reply.unspoken import Awaited, Unspoken
from ibexd.core.text.edits import apply
from ibexd.core.text.escapes import escape
from ibexd.core.text.lane import Inspection
from ibexd.core.wire.frame import Frame, Patch
from ibexd.errors import Incomplete, Overflow

OVERTAKE_SECONDS = 5.0  # well under the idle timeouts of clients and load balancers
_BYTES_PER_HELD_EVENT = 512  # what holding even the smallest costs

_AMONG_TEXTS = ("interrupts", "separates")  # marks that act where they stand, not after the event
_TOOL_NAME = Text("name", "whole", tool=True, is_turn=False, is_logged=False)

Renames = Mapping[str, Callable[[str], str]]
"""For each kind of `Note`, what the client is shown instead of the upstream's value."""


@dataclass(slots=True)
class Tally:
    """What the reply cost, in tokens and in waiting."""

    events: int = 0
    held_seconds: float = 0.0
    first_text_held_seconds: float | None = None
    tokens: dict[str, int] = field(default_factory=dict)


class _Held(Struct):
    frame: Frame
    pieces: list[Piece]
    dependents: list[Field]  # what may have to change with the text
    arrived: float
    is_keep_alive: bool
    awaited: Awaited | None

    def is_settled(self) -> bool:
        for piece in self.pieces:
            if piece.end > piece.track.lane.settled:
                return False
        return self.awaited is None or self.awaited.is_settled


class Guard:
    """Guards one reply. After an error, `take` still gives what was settled before it."""

    def __init__(
        self,
        dialect: Dialect,
        inspection: Inspection,
        limits: Limits,
        *,
        transcript: Transcript | None = None,
        ledger: Ledger | None = None,
        renames: Renames | None = None,
    ) -> None:
        self.tally = Tally()
        self._limits = limits
        self._choice_steps = dialect.choice_steps or 0
        self._transcript = transcript
        self._ledger = ledger
        self._renames = renames or {}
        self._tracks = Tracks(dialect, inspection)
        self._copies = Copies()
        self._unspoken = Unspoken()
        self._queue: deque[_Held] = deque()
        self._held_bytes = 0
        self._held_keep_alives = 0
        self._ready: list[bytes] = []
        # Whether the reply has ended honestly: by a terminal event, or by every choice finishing.
        self._is_over = False
        self._finished: dict[Scope, bool] = {}

    @property
    def undecided_runes(self) -> int:
        return self._tracks.undecided_runes

    @property
    def has_released_all(self) -> bool:
        """Whether the terminal event is out. Many clients leave at that point."""
        return self._is_over and not self._queue

    def feed(self, events: list[Event], now: float) -> None:
        """Take a batch of events, and release those whose text it settles."""
        try:
            try:
                for event in events:
                    self._admit(event, now)
            finally:
                self._tracks.read()
        finally:
            self.release(now)
        if self._held_bytes > self._limits.max_held_bytes:
            limit = self._limits.max_held_bytes
            raise Overflow(f"over {limit} bytes of events wait on undecided text (max_held_bytes)")

    def settle_exactly(self, now: float) -> None:
        """The end of a very long piece waits unread, which a small budget has no room for."""
        try:
            self._tracks.read_again()
        finally:
            self.release(now)

    def finish(self, now: float) -> None:
        """The body has ended cleanly. That alone does not make the reply whole."""
        if not (self._is_over or (self._finished and all(self._finished.values()))):
            raise Incomplete("the upstream's reply ended before it was finished")
        try:
            self._end(())
        finally:
            self.release(now)

    def take(self) -> bytes:
        """The bytes that have been released since the last call."""
        ready = b"".join(self._ready)
        self._ready.clear()
        return ready

    def _admit(self, event: Event, now: float) -> None:
        frame, tracks = event.frame, self._tracks
        pieces: list[Piece] = []
        dependents: list[Field] = []
        marks: list[Field] = []
        texts: list[Field] = []
        for found in event.fields:
            kind = type(found.role)
            if kind is Text:
                texts.append(found)
            elif kind is Note:
                self._note(found, texts, dependents)
            elif kind is Mark:
                (texts if found.role.what in _AMONG_TEXTS else marks).append(found)
            elif kind is Count:
                self.tally.tokens[found.role.what] = found.value
            else:
                dependents.append(found)
        for found in texts:
            where: Any = found.where
            if found.value is not None:
                pieces.append(tracks.add(found, frame.seams))
            elif found.role.what == "separates":
                tracks.close(())
            elif not (frame.seams and frame.seams.suspends(where)):
                tracks.interrupt()  # only a whole block is known not to be text

        is_keep_alive, awaited = frame.is_keep_alive, None
        if self._unspoken:
            self._unspoken.hear(pieces)
        if dependents and not frame.seams:
            awaited = self._unspoken.awaited_by(dependents, pieces)
        if frame.seams and frame.seams.suspended is not None:
            tracks.end_fragment(pieces, frame.seams)  # a finish reason may precede its text
        else:
            if pieces:
                self._follow(pieces)
            for mark in marks:
                is_keep_alive |= self._mark(mark)
            if frame.is_last:
                self._is_over = True
                tracks.end_document()
                self._unspoken.end(())
        self._queue.append(_Held(frame, pieces, dependents, now, is_keep_alive, awaited))
        self._held_bytes += len(frame.raw) + _BYTES_PER_HELD_EVENT
        self._held_keep_alives += is_keep_alive
        frame.value = None  # a parsed event is several times its size

    def _note(self, found: Field, texts: list[Field], dependents: list[Field]) -> None:
        if found.role.what in self._renames:
            dependents.append(found)
        elif found.role.what == "tool name" and found.value:
            self._tracks.name_tool(found.scope, found.value)
            texts.append(replace(found, role=_TOOL_NAME))

    def _follow(self, pieces: list[Piece]) -> None:
        self._tracks.take_turns(pieces)
        for piece in pieces:
            if piece.end > piece.start and piece.track.role.is_turn:
                self._set_finished(piece.field.scope, False)

    def _mark(self, mark: Field) -> bool:
        """Act on a mark, and say whether it makes its event a keep-alive."""
        match mark.role.what:
            case "begins":
                self._set_finished(mark.scope, self._finished.get(mark.scope, False))
            case "finishes":
                self._end(mark.scope)
                self._set_finished(mark.scope, True)
            case "closes":
                self._tracks.close(mark.scope)
            case "terminal":
                self._end(())
                self._is_over = True
        return bool(mark.role.what == "keep-alive")

    def _end(self, scope: Scope) -> None:
        self._tracks.end(scope)
        self._unspoken.end(scope)

    def _set_finished(self, scope: Scope, finished: bool) -> None:
        if len(self._finished) < MAX_OPEN_LANES:
            self._finished[scope[: self._choice_steps]] = finished

    def release(self, now: float) -> None:
        queue = self._queue
        while queue and queue[0].is_settled():
            self._send(queue[0], now)
            queue.popleft()
        if self._held_keep_alives and now - queue[0].arrived >= OVERTAKE_SECONDS:
            self._overtake(now)

    def _overtake(self, now: float) -> None:
        waiting = list(self._queue)
        self._queue.clear()
        for held in waiting:
            if held.is_keep_alive and held.is_settled():
                self._send(held, now)
            else:
                self._queue.append(held)

    def _send(self, held: _Held, now: float) -> None:
        frame, pieces, dependents, tally = held.frame, held.pieces, held.dependents, self.tally
        patch = Patch(frame) if dependents else None
        edited: list[Piece] = []
        for piece in pieces:
            role, edits = piece.field.role, piece.edits
            if edits:
                edited.append(piece)
                if not role.spells:
                    patch = patch or Patch(frame)
                    patch.edit(piece.where, edits)
            if edits or role.is_cited:
                self._copies.passed(piece, edits)
            if tally.first_text_held_seconds is None and piece.end > piece.start:
                tally.first_text_held_seconds = now - held.arrived
        if held.awaited:
            edited += [piece for piece in held.awaited.pieces or () if piece.edits]
        if patch and dependents:
            self._update(dependents, pieces, edited, patch)
        self._ready.append(patch.render() if patch else frame.raw)

        for piece in pieces:
            self._record(piece)
        if frame.is_last:
            self._copies.end_document()
            if self._ledger:
                self._ledger.start_afresh()
        self._held_bytes -= len(frame.raw) + _BYTES_PER_HELD_EVENT
        self._held_keep_alives -= held.is_keep_alive
        tally.events += 1
        tally.held_seconds += now - held.arrived

    def _update(
        self, dependents: list[Field], pieces: list[Piece], edited: list[Piece], patch: Patch
    ) -> None:
        for dependent in dependents:
            where: Any = dependent.where
            shown = dependent.value
            match dependent.role:
                case Tokens():
                    self._copies.tokens(dependent, pieces, edited, patch)
                case Offset():
                    self._copies.offset(dependent, patch)
                case Quote():
                    self._copies.quote(dependent, pieces, patch)
                case Signature() if self._ledger and shown:
                    shown = self._ledger.seal(dependent, pieces, are_edited=bool(edited))
                case Note(what=what) if shown:
                    shown = self._renames[what](shown)
            if shown is not dependent.value and shown != dependent.value:
                patch.replace(where, f'"{escape(shown)}"')

    def _record(self, piece: Piece) -> None:
        track, text = piece.track, piece.field.value
        if self._ledger:
            self._ledger.add(piece)
        masks = track.lane.masks
        if self._transcript and track.is_logged:
            logged = apply(text, masks.within(piece.start, piece.end)) if masks and text else text
            self._transcript.add(track.label, logged)
        if masks:
            masks.forget(piece.end)
