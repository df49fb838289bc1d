"""A lane: one text that the client concatenates, and the edits decided for it so far."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypedDict, Unpack

from ibexd.core.detect.prefilter import SEPARATOR
from ibexd.core.detect.stage import Action, Match, Scan, Verdict, together
from ibexd.core.text.arguments import ArgumentsScan
from ibexd.core.text.edits import Edit, Edits
from ibexd.core.text.escapes import escape
from ibexd.core.text.plugins import PluginStage
from ibexd.core.text.policy import Policy
from ibexd.errors import Blocked

_REMEMBERED_FINDINGS = 4096
_SIFTED_AT_ONCE = 16
LONG_RUNES = 1 << 16  # clearing so long a text costs as much as scanning it


def placeholder(rule: str) -> str:
    return f"[REDACTED:{rule}]"


class Restorer(Protocol):
    """Turns the placeholders of a masked request back into their values."""

    def scan(self, tool: Callable[[], str] | None) -> Scan:
        """`tool` gives the name of the tool being called, and is None outside tool calls."""

    def suspects(self, text: str) -> bool: ...


class Traits(TypedDict, total=False):
    identity: Hashable  # lanes that share one are copies of one text
    context: str  # what stands before the text, such as its key
    tool: Callable[[], str] | None  # set in a tool call: gives the tool's name
    is_json: bool


class Inspection:
    """One policy applied to one reply: it makes the lanes and tallies what they find."""

    def __init__(self, policy: Policy, restorer: Restorer | None = None) -> None:
        self.policy = policy
        self.findings: Counter[tuple[str, str, str]] = Counter()
        """Counts by rule, lane and action."""
        self.skipped_stages: set[str] = set()
        self._restorer = restorer
        self._counted: set[Hashable] = set()

    def lane(self, name: str, **traits: Unpack[Traits]) -> "Lane":
        return Lane(self, name, **traits)

    def scan(self, context: str = "", tool: Callable[[], str] | None = None) -> Scan:
        scans = self.policy.scans(context)
        scans += [PluginStage(plugin, self.skipped_stages) for plugin in self.policy.plugins]
        if self._restorer:
            scans.append(self._restorer.scan(tool))
        return together(scans)

    def suspects(self, text: str, context: str = "") -> bool:
        """False only if no scan would match in this whole text."""
        if len(text) > LONG_RUNES:
            return True
        return self._others_suspect(text) or not self.policy.clears(text, context)

    def sift(self, values: Sequence[tuple[str, str]]) -> list[int]:
        """The positions of the suspects among (text, context) pairs.

        Most values are short and clean, so they are cleared many at a time.
        """
        found = []
        for start in range(0, len(values), _SIFTED_AT_ONCE):
            group = values[start : start + _SIFTED_AT_ONCE]
            if len(group) > 2 and max([len(text) for text, _ in group]) <= LONG_RUNES:
                joined = SEPARATOR.join([text for text, _ in group])
                if not self._others_suspect(joined):
                    in_context = SEPARATOR.join([context + text for text, context in group])
                    if not self.policy.suspects(joined, in_context):
                        continue
            found += [start + n for n, value in enumerate(group) if self.suspects(*value)]
        return found

    def _others_suspect(self, text: str) -> bool:
        return bool(self.policy.plugins or (self._restorer and self._restorer.suspects(text)))

    def action_for(self, match: Match, *, in_tool_call: bool) -> Action:
        return self.policy.action_for(match, in_tool_call=in_tool_call)

    def count(self, finding: tuple[str, str, str], identity: Hashable) -> None:
        """Count a finding once, however many copies of its text the reply holds."""
        if identity not in self._counted:
            self.findings[finding] += 1
            if len(self._counted) < _REMEMBERED_FINDINGS:
                self._counted.add(identity)


class Lane:
    """Merges what the scans find into edits, once, on the original offsets.

    Text before `settled` is decided: no edit will start there. `edits` are for the client. `masks`
    are for the log, which must hide flagged matches too and keep restored ones hidden.
    """

    def __init__(self, inspection: Inspection, name: str, **traits: Unpack[Traits]) -> None:
        tool = traits.get("tool")
        self.name = name
        self.length = 0
        self.settled = 0
        self.edits = Edits()
        self.masks = Edits()
        self._inspection = inspection
        self._identity = traits.get("identity")
        self._in_tool_call = tool is not None
        self._arguments = (
            ArgumentsScan(lambda context: inspection.scan(context, tool), inspection.suspects)
            if traits.get("is_json")
            else None
        )
        self._scan = self._arguments or inspection.scan(traits.get("context", ""), tool)
        self._waiting: list[Match] = []  # found by one scan, where another has not settled yet
        self._rule_ends: dict[str, int] = {}
        self._restored_to = 0

    def feed(self, delta: str) -> None:
        self.length += len(delta)
        self._settle(self._scan.feed(delta))

    def end(self) -> None:
        """Decide everything. If the lane resumes, the rest of a straddling match is caught."""
        self._settle(self._scan.flush())

    def _settle(self, verdict: Verdict) -> None:
        settled, matches = verdict
        if settled < self.settled:
            settled = self.settled
        if matches or self._waiting:
            rank = self._inspection.policy.rank
            found = sorted(
                [*self._waiting, *matches],
                key=lambda match: (match.start, match.action != "restore", rank(match.rule)),
            )
            self._waiting = [match for match in found if match.start >= settled]
            for match in found[: len(found) - len(self._waiting)]:
                self._act(match)
        self.settled = settled

    def _act(self, match: Match) -> None:
        start, end, rule = match[:3]
        if start < self._restored_to:
            if end <= self._restored_to:
                return  # a rule took our own placeholder for a secret
            start = self._restored_to
        action = self._inspection.action_for(match, in_tool_call=self._in_tool_call)
        if start >= self._rule_ends.get(rule, 0):  # else it is a growing match, counted before
            self._inspection.count((rule, self.name, action), (self._identity, rule, start))
        self._rule_ends[rule] = max(end, self._rule_ends.get(rule, 0))

        if action == "block":
            self.settled = max(self.settled, start)
            raise Blocked(rule)
        mask = self._written(placeholder(rule), start)
        if action != "flag":
            text = mask if match.replacement is None else self._written(match.replacement, start)
            self.edits.merge(Edit(start, end, text, rule), self.settled)
        if action == "restore":
            self._restored_to = end
        else:
            if action == "redact":
                mask = text
            self.masks.merge(Edit(start, end, mask, rule), self.settled)

    def _written(self, text: str, start: int) -> str:
        """A replacement as it must be written at this place."""
        arguments = self._arguments
        if arguments is None or (
            arguments.plain_from is not None and start >= arguments.plain_from
        ):
            return text
        return f'"{escape(text)}"' if start in arguments.numbers else escape(text)
