"""Runs a set of rules over a text that arrives in pieces, holding back only the undecided.

The result is that of running each rule over the whole text, left to right, taking up again after
each hit and one character after each miss. The invariant: every attempt that starts before the
hold point has ended without reading past the text seen so far, so no later text can change it.

A call costs one prefilter pass over the held text and the delta, plus a short stretch of matching
for each place that the prefilter points to.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ibexd.core.detect.prefilter import probe
from ibexd.core.detect.rules import ENDING_RUNES, Rule, RuleSet
from ibexd.core.detect.stage import Match, Verdict
from ibexd.errors import StageFailed

_BLOCK_RUNES = 1 << 15  # so that one candidate costs a pass over a block, not over the whole text
_BULK_RUNES = 100_000  # so long a piece is part of a file, whose last words can wait for the next
_STRETCH_RUNES = 64  # up to this length, matching is cheaper than locating first
_LONGEST_SAMPLE_RUNES = 64

# An operator's rule may stall the process for this long at once, and earns the time back at this
# rate: a thousand times what a sound rule takes.
_PATIENCE_SECONDS = 0.25
_PATIENCE_PER_RUNE = 50e-6
# The clock also counts garbage collection and compiling. A rule that stays quick outlives those.
_OVERDRAFT_SECONDS = 0.75
_QUICK_SECONDS = 0.02


class Allowed:
    """Values that no rule reports, whatever their case."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = frozenset(value.casefold() for value in values)
        self.longest = max(map(len, self.values), default=0)


@dataclass(slots=True)
class _Progress:
    """Where the rules stand, in runes from the start of the lane."""

    held: int = 0
    resume: dict[int, int] = field(default_factory=dict)  # rules that are ahead of `held`
    growing: dict[int, int] = field(default_factory=dict)  # rules in a tail, and how far


def _blocks(text: str) -> Iterator[str]:
    """Cut after a line or a word where possible, since few rules are under way there."""
    start = 0
    while len(text) - start > _BLOCK_RUNES:
        middle, end = start + _BLOCK_RUNES // 2, start + _BLOCK_RUNES
        end = text.rfind("\n", middle, end) + 1 or text.rfind(" ", middle, end) + 1 or end
        yield text[start:end]
        start = end
    yield text[start:]


class Scanner:
    """The stream stage for patterns. `context` is text that lookbehind sees before the lane."""

    name = "patterns"
    critical = True

    def __init__(
        self, rules: RuleSet, allowed: Allowed, context: str = "", *, timed: bool = False
    ) -> None:
        self._set = rules
        self._allowed = allowed
        self._text = context
        self._origin = -len(context)  # where in the lane `_text` starts
        self._progress = _Progress()
        self._patience = _PATIENCE_SECONDS if timed else None
        self._deadline: float | None = None

    def feed(self, delta: str, more_is_here: bool = False) -> Verdict:
        if len(delta) > _BLOCK_RUNES:
            *blocks, last = _blocks(delta)
            earlier = [match for block in blocks for match in self.feed(block, True)[1]]
            settled, matches = self.feed(last, len(delta) > _BULK_RUNES)
            return settled, [*earlier, *matches]
        progress = self._progress
        spent = progress.held - self._set.lookbehind - self._origin
        if spent > 0:
            self._text = self._text[spent:] + delta
            self._origin += spent
        else:
            self._text += delta
        if self._patience is not None:
            earned = len(delta) * _PATIENCE_PER_RUNE
            self._patience = min(_PATIENCE_SECONDS, self._patience + earned)
        return self._scan(progress, False, more_is_here)

    def flush(self) -> Verdict:
        progress = self._progress
        if progress.held == self._origin + len(self._text):
            return progress.held, ()
        # Work on a copy: if the lane resumes, it does so from where it really stood.
        copy = _Progress(progress.held, dict(progress.resume), dict(progress.growing))
        return self._scan(copy, True, False)

    def _scan(self, progress: _Progress, final: bool, more_is_here: bool) -> Verdict:
        text, origin, rule_set = self._text, self._origin, self._set
        rules, probed = rule_set.rules, probe(text)
        start, hold = progress.held - origin, len(text)
        pending, shortest = hold - start, rule_set.shortest
        if more_is_here:  # reading the ending again is cheaper than finding the exact hold point
            candidates, hold = rule_set.far_from_the_end(probed), hold - ENDING_RUNES
        elif pending <= ENDING_RUNES:
            candidates = rule_set.near_the_end(probed, start)
        else:
            ending = rule_set.near_the_end(probed[-ENDING_RUNES:], 0)
            candidates = list(dict.fromkeys(ending + rule_set.far_from_the_end(probed)))
        resume, growing = progress.resume, progress.growing
        if growing:
            candidates = list({*candidates, *growing})
        if self._patience is not None and candidates:
            self._deadline = time.thread_time() + self._patience

        matches: list[Match] = []
        for index in candidates:
            # One letter starts dozens of rules. Skip those that have too little text to match, and
            # cannot have begun before the hold point.
            if (
                pending < shortest[index]
                and (hold == start or probed[hold - 1] not in rules[index].reads)
                and index not in growing
            ):
                continue
            position = max(start, resume[index] - origin) if index in resume else start
            known = len(matches)
            try:
                position = self._run(index, probed, position, final, growing, matches)
            except TimeoutError:
                raise StageFailed(
                    f"the rule '{rules[index].name}' took too long on this text",
                    code="rule_timeout",
                ) from None
            if position < hold:
                hold = position
            if len(matches) > known or position > start + _STRETCH_RUNES or self._allowed.values:
                resume[index] = origin + position

        if self._deadline is not None:
            self._patience, self._deadline = self._deadline - time.thread_time(), None
        progress.held = origin + hold
        return progress.held, matches

    def _run(
        self,
        index: int,
        probed: bytes,
        position: int,
        final: bool,
        growing: dict[int, int],
        matches: list[Match],
    ) -> int:
        """Advance one rule as far as the text decides, and return where it stops."""
        rule, text, origin = self._set.rules[index], self._text, self._origin
        if index in growing:
            reached = growing.pop(index) - origin
            position, unfinished = self._follow_tail(rule, reached, final)
            if position > reached:
                matches.append(Match(origin + reached - 1, origin + position, rule.name))
            if unfinished:
                growing[index] = origin + position
                return position

        while True:
            position, head_end = self._next_head(rule, probed, position, final)
            if head_end is None:
                return position
            end, unfinished = head_end, False
            if rule.check:
                end = position + rule.check(text[position:head_end])
                if end == position:
                    position += 1
                    continue
            if end == head_end and rule.tail:
                end, unfinished = self._follow_tail(rule, end, final)

            # Whether a value is allowed, or a sample, shows only once it ends or outgrows them all.
            short = end - position <= max(
                self._allowed.longest, _LONGEST_SAMPLE_RUNES if rule.sample else 0
            )
            if short and unfinished:
                return position
            value = text[position:end] if short else ""
            if not (short and value.casefold() in self._allowed.values):
                sample = bool(short and rule.sample and rule.samples.fullmatch(value))
                matches.append(Match(origin + position, origin + end, rule.name, sample=sample))
            if unfinished:
                growing[index] = origin + end
                return end
            position = end

    def _next_head(
        self, rule: Rule, probed: bytes, position: int, final: bool
    ) -> tuple[int, int | None]:
        """The span of the next decided match of the rule's head, or else its hold point."""
        text, head = self._text, rule.head
        length = len(text)
        stretch = _STRETCH_RUNES + rule.lookbehind
        while True:
            stop = length
            if length - position > stretch:
                located = rule.locator.next(probed, max(0, position - rule.lookbehind))
                if located is None:
                    return length, None
                # Match on a short stretch from there, as if the text paused at its end.
                position = max(position, located)
                stop = min(length, position + stretch)
            partial = stop < length or not final
            limit: Any = self._deadline and self._time_left()

            found = head.whole.search(text, position, stop, None, partial, limit)
            if found and not found.partial:
                # `regex` prefers a full match to an earlier attempt that is still open.
                earlier = partial and head.undecided.search(text, position, stop, None, True, limit)
                if not earlier or earlier.start() > found.start():
                    return found.span()
                found = earlier
            hold = found.start() if found else stop
            if stop == length:
                return hold, None
            if hold == position:
                stretch *= 4
            position = hold

    def _follow_tail(self, rule: Rule, position: int, final: bool) -> tuple[int, bool]:
        """Where the tail ends so far, and whether it could go on."""
        text, tail = self._text, rule.tail
        assert tail is not None
        while True:
            limit: Any = self._deadline and self._time_left()
            may_grow = not final and not rule.tail_is_run
            if may_grow and tail.undecided.match(text, position, partial=True, timeout=limit):
                return position, True
            unit = tail.whole.match(text, position, timeout=limit)
            if unit is None:
                return position, False
            position = unit.end()
            if rule.tail_is_run:
                return position, not final and position == len(text)

    def _time_left(self) -> float:
        assert self._deadline is not None
        left = self._deadline - time.thread_time()
        if left <= -_OVERDRAFT_SECONDS:
            raise TimeoutError
        return max(left, _QUICK_SECONDS)
