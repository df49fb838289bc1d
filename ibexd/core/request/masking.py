"""Keeps matches from the provider: placeholders on the way up, their values on the way down.

A placeholder is a keyed hash of its value, so it is the same on every turn without any table being
stored. Its last letters authenticate the others, which tells one of ours from a look-alike.
"""

import base64
import hmac
import json
import re
from collections.abc import Callable, Collection
from urllib.parse import quote, unquote

from ibexd.core.detect.folding import Folded, Folding, fold
from ibexd.core.detect.literals import QUARANTINE, Literals
from ibexd.core.detect.rules import Rule, RuleSet
from ibexd.core.detect.scanner import Allowed, Scanner
from ibexd.core.detect.stage import Match, Scan, Verdict
from ibexd.core.reply.events import VALUE, context_of
from ibexd.core.request.texts import RequestText
from ibexd.core.text.edits import Edit, Edits, apply, union
from ibexd.core.text.escapes import escape, unescape
from ibexd.core.text.lane import LONG_RUNES
from ibexd.core.text.masked import Survey
from ibexd.core.text.policy import Policy

UNRESTORED = "unrestored-placeholder"

_SHORTEST_SPELLING = 6  # what is left of a value once it is decoded can be a common word
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}
_ID_LETTERS, _PROOF_LETTERS = 12, 4
# Wider than what is written, so that a placeholder that the model garbled is noticed too.
_BRACKETED = r"\[MASKED:[A-Za-z0-9._:-]{1,96}\]?"
_RESPELLED = r"(?:MASKED|masked)(?::|%3[Aa])[A-Za-z0-9._-]{1,64}(?::|%3[Aa])[A-Za-z2-7]{16}"
_PLACEHOLDER = re.compile(f"{_BRACKETED}|{_RESPELLED}")
_IN_TEXT = RuleSet([Rule(UNRESTORED, _BRACKETED)])
_IN_CALLS = RuleSet([Rule(UNRESTORED, _PLACEHOLDER.pattern)])


class Finder:
    """Finds the matches in some texts, and then every other occurrence of their values."""

    def __init__(self, policy: Policy) -> None:
        self.survey = Survey(policy)
        self.rules: dict[str, str] = {}
        """For each value, the rule that found it first."""
        self.names: set[RequestText] = set()
        """Those that only repeat a value, as a tool named after a database and its password do."""

    def find(self, texts: list[RequestText]) -> dict[RequestText, Edits]:
        prose = [text for text in texts if not text.field.role.json]
        suspects = {
            prose[n] for n in self.survey.sift([(t.field.value, _context(t)) for t in prose])
        }
        found = {t: self._matches(t) for t in texts if t in suspects or t.field.role.json}
        if self.rules:
            repeats = _Repeats(self.rules)
            for text in texts:
                again = repeats.masks(text.field.value, is_json=text.field.role.json)
                if again:
                    if text.is_name and not found.get(text):
                        self.names.add(text)
                    found[text] = union([*found.get(text, ()), *again])
        return {text: masks for text, masks in found.items() if masks}

    def _matches(self, text: RequestText) -> Edits:
        role, value = text.field.role, text.field.value
        masks = self.survey.scanned(value, "request", context=_context(text), is_json=role.json)
        for mask in masks:
            if not self.is_the_models(text, mask):
                self.rules.setdefault(value_of(text, mask), mask.rule)
        return masks

    def is_the_models(self, text: RequestText, mask: Edit) -> bool:
        """A flagged match that the provider wrote and signed. Only the log hides it."""
        if not text.is_the_providers:
            return False
        match = Match(mask.start, mask.end, mask.rule)
        return self.survey.policy.action_for(match, in_tool_call=text.field.role.tool) == "flag"


def _context(text: RequestText) -> str:
    return context_of(text.field.where) if text.field.role is VALUE else ""


def value_of(text: RequestText, mask: Edit) -> str:
    source: str = text.field.value[mask.start : mask.end]
    return unescape(source) if text.field.role.json else source


def _spellings(value: str) -> set[str]:
    """A value as it reads in and out of JSON and URLs, which tool results are full of."""
    if value.isascii() and value.isalnum():
        return {value}
    plain = {value, unescape(value), unquote(value)}
    found = set(plain)
    for each in plain:
        in_json = escape(each)
        found |= {in_json, in_json.replace("/", "\\/"), in_json.translate(_GO_ESCAPES)}
        found |= {json.dumps(each)[1:-1], quote(each, safe="", errors="replace")}
    return {value, *(each for each in found if len(each) >= _SHORTEST_SPELLING)}


class _Repeats(Survey):
    """Looks for known values instead of patterns, and sees through what the rules see through."""

    def __init__(self, rules: dict[str, str]) -> None:
        super().__init__(Policy(packs=()))
        self._rules = {
            spelling: rule
            for value, rule in reversed(rules.items())
            for spelling in _spellings(fold(value))
            if spelling
        }
        self._literals = Literals(self._rules)

    def suspects(self, text: str, context: str = "") -> bool:
        return len(text) > LONG_RUNES or any(self._literals.spans(fold(text)))

    def scan(self, context: str = "", tool: Callable[[], str] | None = None) -> Scan:
        return Folded(Folding(), _RepeatScan(self._literals, self._rules))


class _RepeatScan:
    def __init__(self, literals: Literals, rules: dict[str, str]) -> None:
        self._literals = literals
        self._rules = rules
        self._text = ""

    def feed(self, delta: str) -> Verdict:
        self._text += delta
        return 0, ()

    def flush(self) -> Verdict:
        text = self._text
        spans = sorted(self._literals.spans(text), key=lambda span: (span[0], -span[1]))
        return len(text), [
            Match(start, end, self._rules.get(text[start:end], QUARANTINE)) for start, end in spans
        ]


class Masks:
    """The placeholders of one request. It lives as long as the request does."""

    def __init__(self, policy: Policy, key: bytes, tools: Collection[str] | None) -> None:
        """Values are restored in calls to `tools`, or to any tool if that is None."""
        self.finder = Finder(policy)
        self._policy = policy
        self._key = key
        self._tools = tools
        self._placeholders: dict[str, str] = {}
        self._values: dict[str, Match] = {}  # by placeholder, where it may be restored
        self._look_alikes: set[str] = set()

    def mask(self, texts: list[RequestText]) -> dict[RequestText, Edits]:
        """Add the masks to each text's edits. Returns them all, also those in signed text."""
        found = self.finder.find(texts)
        for text, masks in found.items():
            masks[:] = [self._mask(text, mask) for mask in masks]
            for mask in () if text in self.finder.names else masks:
                if mask.end > text.signed_to and not self.finder.is_the_models(text, mask):
                    text.edits.append(mask._replace(start=max(mask.start, text.signed_to)))
        for text in texts:
            if self.suspects(text.field.value):
                written = _PLACEHOLDER.findall(text.field.value)
                self._look_alikes.update(each for each in written if not self._is_ours(each))
        return found

    def hide(self, text: str, *, is_json: bool) -> str:
        """A text with this request's values as placeholders again."""
        rules = {match.replacement or "": match.rule for match in self._values.values()}
        masks = _Repeats(rules).masks(text, is_json=is_json) if rules else Edits()
        return apply(text, masks)

    def _mask(self, text: RequestText, mask: Edit) -> Edit:
        value = value_of(text, mask)
        if value not in self._placeholders:
            rule = self.finder.rules.get(value, mask.rule)
            letters = self._letters(b"id" + value.encode(errors="surrogatepass"), _ID_LETTERS)
            name = re.sub(r"[^A-Za-z0-9._-]", "-", rule)[:64]
            placeholder = self._placeholders[value] = f"[MASKED:{name}:{self._signed(letters)}]"
            if self._may_restore(value):
                self._values[placeholder] = Match(0, 0, rule, "restore", value)
        written = escape(self._placeholders[value])
        return mask._replace(text=f'"{written}"' if mask.text.startswith('"') else written)

    def _may_restore(self, value: str) -> bool:
        quarantine, keys = self._policy.quarantine, self._policy.provider_keys
        return not any(
            (quarantine and quarantine.suspects(spelling))
            or any(key in spelling or spelling in key for key in keys)
            for spelling in (_spellings(fold(value)) if quarantine or keys else ())
        )

    def _letters(self, message: bytes, count: int) -> str:
        return base64.b32encode(hmac.digest(self._key, message, "sha256")).decode()[:count].lower()

    def _signed(self, letters: str) -> str:
        return letters + self._letters(b"proof" + letters.encode(), _PROOF_LETTERS)

    def _is_ours(self, placeholder: str) -> bool:
        letters = placeholder.rstrip("]")[-_ID_LETTERS - _PROOF_LETTERS :].lower()
        return letters == self._signed(letters[:_ID_LETTERS])

    def suspects(self, text: str) -> bool:
        return "MASKED" in text or "masked" in text

    def scan(self, tool: Callable[[], str] | None) -> Scan:
        def decide(placeholder: str) -> Match | None:
            allowed = tool is None or self._tools is None or tool() in self._tools
            if allowed and placeholder in self._values:
                return self._values[placeholder]
            # A mask must never be written over the real value in a file.
            if tool is not None and placeholder not in self._look_alikes:
                return Match(0, 0, UNRESTORED, "block")
            return None

        return _Restoring(decide, _IN_TEXT if tool is None else _IN_CALLS)


class _Restoring:
    """The stream stage that finds placeholders and asks what becomes of each."""

    name = "restore"
    critical = True

    def __init__(self, decide: Callable[[str], Match | None], placeholders: RuleSet) -> None:
        self._decide = decide
        self._scanner = Scanner(placeholders, Allowed())
        self._text = ""  # from `_origin` on, which is the hold point
        self._origin = 0

    def feed(self, delta: str) -> Verdict:
        self._text += delta
        settled, matches = self._decided(self._scanner.feed(delta))
        self._text, self._origin = self._text[settled - self._origin :], settled
        return settled, matches

    def flush(self) -> Verdict:
        return self._decided(self._scanner.flush())

    def _decided(self, verdict: Verdict) -> Verdict:
        matches = []
        for start, end, *_ in verdict[1]:
            if match := self._decide(self._text[start - self._origin : end - self._origin]):
                matches.append(match._replace(start=start, end=end))
        return verdict[0], matches
