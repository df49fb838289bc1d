"""Whole texts that are written down or shown rather than sent, so nothing blocks or passes."""

from typing import NamedTuple

from ibexd.core.detect.literals import valid_unicode
from ibexd.core.detect.stage import Action, Match
from ibexd.core.text.edits import Edits, apply
from ibexd.core.text.lane import Inspection, Lane
from ibexd.core.text.policy import Policy
from ibexd.errors import StageFailed

UNSCANNED = "[REDACTED:unscanned]"


class Found(NamedTuple):
    start: int
    end: int
    rule: str
    action: Action


class Survey(Inspection):
    """An inspection that takes every match as one to hide, whatever the policy's action."""

    def action_for(self, match: Match, *, in_tool_call: bool) -> Action:
        return "mask"

    def masks(
        self, text: str, name: str = "", *, context: str = "", is_json: bool = False
    ) -> Edits:
        if not is_json and not self.suspects(text, context):
            return Edits()
        return self.scanned(text, name, context=context, is_json=is_json)

    def scanned(self, text: str, name: str, *, context: str, is_json: bool) -> Edits:
        """The masks of a text that is known to be a suspect."""
        lane = Lane(self, name, identity=hash(text), context=context, is_json=is_json)
        lane.feed(text)
        lane.end()
        return lane.masks


def masked(policy: Policy, text: str) -> str:
    """The text with a placeholder for every match, fit for a log."""
    try:
        return valid_unicode(apply(text, Survey(policy).masks(text)))
    except StageFailed:
        return UNSCANNED


def findings(policy: Policy, text: str) -> list[Found]:
    """Each match, and what the policy would do about it in a reply's text."""
    return [
        Found(start, end, rule, policy.action_for(Match(start, end, rule), in_tool_call=False))
        for start, end, _, rule in Survey(policy).masks(text)
    ]
