"""An agent's policy: which scans read its text, and what is done about their matches."""

import hmac
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Literal, TypedDict, Unpack

from ibexd.core.detect.folding import Folded, Folding, fold
from ibexd.core.detect.literals import QUARANTINE, Quarantine
from ibexd.core.detect.packs import DEFAULT_PACKS, PACKS, load_rules
from ibexd.core.detect.rules import Rule, RuleSet
from ibexd.core.detect.scanner import Allowed, Scanner
from ibexd.core.detect.stage import Action, Match, Scan, Window, together
from ibexd.core.text.plugins import Plugin
from ibexd.errors import ConfigError

Choice = Literal["redact", "block", "flag"]

PROVIDER_KEY = "provider-key"
DEFAULT_WINDOW_RUNES = 64
_SHORTEST_KEY = 8  # anything shorter is a stand-in such as "ollama", and a common word
_NOTHING_ALLOWED = Allowed()
_SHORT_RUNES = 128
_MOST_CLEARED = 4096


class PolicyOptions(TypedDict, total=False):
    packs: Iterable[str]
    rules: Mapping[str, str] | Sequence[Rule]
    action: Choice
    actions: Mapping[str, Choice]  # by rule or by pack
    tool_calls: Choice | None
    holdback: Literal["exact", "fixed"]
    holdback_runes: int | None
    quarantine: Iterable[str]
    allow: Iterable[str]
    provider_keys: Iterable[str]
    plugins: Sequence[Plugin]


class Policy:
    """Built once, and shared by all the requests of an agent."""

    def __init__(self, **options: Unpack[PolicyOptions]) -> None:
        packs = set(options.get("packs", DEFAULT_PACKS))
        if unknown := packs.difference(PACKS):
            raise ConfigError(f"there is no pack '{min(unknown)}'; there are {', '.join(PACKS)}")
        self.packs = tuple(pack for pack in PACKS if pack in packs)
        self.action: Choice = options.get("action", "redact")
        self.actions = dict(options.get("actions", {}))
        self.tool_calls = options.get("tool_calls")
        self.plugins = tuple(options.get("plugins", ()))
        if wrong := {self.action, self.tool_calls or "block", *self.actions.values()}.difference(
            ("redact", "block", "flag")
        ):
            raise ConfigError(f"an action is redact, block or flag, not '{min(wrong)}'")

        given = options.get("rules", ())
        custom = [Rule(*pair) for pair in given.items()] if isinstance(given, Mapping) else given
        self._built_in = _built_in(self.packs)
        self.rules = (*custom, *self._built_in.rules)
        self._allowed = Allowed(map(fold, options.get("allow", ())))
        # A pattern that spells out a full-width or invisible character must see the text as it is.
        self._literal = RuleSet([rule for rule in custom if rule.names_folded_characters])
        self._custom = RuleSet([rule for rule in custom if not rule.names_folded_characters])
        keys = {key for key in options.get("provider_keys", ()) if len(key) >= _SHORTEST_KEY}
        self.provider_keys = tuple(sorted(keys))
        self._keys = RuleSet([_key_rule(key) for key in self.provider_keys])

        quarantine = Quarantine(options.get("quarantine", ()))
        self.quarantine = quarantine if quarantine.longest else None
        self.window = _window(
            options.get("holdback", "exact"), options.get("holdback_runes"), quarantine.longest
        )

        self._cleared: set[tuple[str, str]] = set()
        self._pack_of = {rule.name: rule.pack for rule in reversed(self.rules)}
        names = dict.fromkeys([*(rule.name for rule in self.rules), PROVIDER_KEY, QUARANTINE])
        self._ranks = {name: rank for rank, name in enumerate(names)}

    def scans(self, context: str = "") -> list[Scan]:
        """Fresh built-in scans for one text. `context` is what stands before it, such as a key."""
        folded: list[Scan] = []
        if self._built_in.rules:
            folded.append(Scanner(self._built_in, self._allowed, context))
        if self._custom.rules:
            folded.append(Scanner(self._custom, self._allowed, timed=True))
        if self._keys.rules:
            folded.append(Scanner(self._keys, _NOTHING_ALLOWED))
        scans: list[Scan] = [Folded(Folding(), together(folded))] if folded else []
        if self._literal.rules:
            scans.append(Scanner(self._literal, self._allowed, timed=True))
        if self.quarantine:
            scans.append(self.quarantine.scan())
        if self.window:
            scans.append(Window(self.window))
        return scans

    def suspects(self, text: str, in_context: str | None = None) -> bool:
        """False only if no built-in scan would match in this text. Much cheaper than a scan.

        `in_context` is the text with its context before it.
        """
        folded = fold(text) if in_context is None or self._custom.rules or self._keys.rules else ""
        return (
            self._built_in.suspects(folded if in_context is None else fold(in_context))
            or self._custom.suspects(folded)
            or self._keys.suspects(folded)
            or self._literal.suspects(text)
            or (self.quarantine is not None and self.quarantine.suspects(text))
        )

    def clears(self, text: str, context: str = "") -> bool:
        """True only if no built-in scan would match. For a short text, exactly then."""
        in_context = context + text if context else None
        if len(text) > _SHORT_RUNES:
            return not self.suspects(text, in_context)
        # Every reply has the same few, such as a path and a model's name.
        if (context, text) not in self._cleared:
            if self.suspects(text, in_context):
                scan = together(self.scans(context))
                if scan.feed(text)[1] or scan.flush()[1]:
                    return False
            if len(self._cleared) >= _MOST_CLEARED:
                self._cleared.clear()
            self._cleared.add((context, text))
        return True

    def rank(self, rule: str) -> int:
        """Of matches that start together, the lowest rank names the placeholder."""
        return self._ranks.get(rule, len(self._ranks))

    def action_for(self, match: Match, *, in_tool_call: bool) -> Action:
        if match.action:
            return match.action
        pack = self._pack_of.get(match.rule, match.rule)
        own = self.actions.get(match.rule) or self.actions.get(pack)
        if match.rule == PROVIDER_KEY:
            blocks = in_tool_call and (self.tool_calls or self.action) != "flag"
            return "block" if blocks and self.tool_calls != "redact" else "redact"
        if not in_tool_call or own == "flag":
            return own or self.action
        if self.tool_calls:
            return self.tool_calls
        # A tool needs the real address, and sample values belong in test files.
        if own != "block" and (pack == "contact" or match.sample):
            return "flag"
        return "flag" if (own or self.action) == "flag" else "block"


@cache
def _built_in(packs: tuple[str, ...]) -> RuleSet:
    return RuleSet(load_rules(packs))


def _window(holdback: str, runes: int | None, longest_quarantined: int) -> int:
    if runes is not None and runes < longest_quarantined:
        raise ConfigError(
            f"holdback_runes is {runes}, but the longest quarantined string has"
            f" {longest_quarantined} characters; raise it or leave it unset"
        )
    if holdback == "exact" and not longest_quarantined:
        return 0
    return max(DEFAULT_WINDOW_RUNES, longest_quarantined) if runes is None else runes


def _key_rule(key: str) -> Rule:
    """Holds by the key's shape alone, so that a delay tells nothing about its secret part."""
    vendor_prefix = re.match(r"(?:[a-z]{2,7}\d{0,2}[_-]){1,3}(?=.{4})|.{3}", key, re.DOTALL)
    assert vendor_prefix is not None
    rest = len(key) - vendor_prefix.end()
    cut_short = rf"|.{{8,{rest - 1}}}\Z" if rest > 8 else ""
    alphabet = "[!-~]" if re.fullmatch("[!-~]+", key) else "."
    secret = key.encode()

    def is_the_key(value: str) -> int:
        guess = value.encode(errors="replace")
        return len(value) * hmac.compare_digest(guess, secret[: len(guess)])

    shape = f"(?:.{{{rest}}}{cut_short})".replace(".", alphabet)
    return Rule(PROVIDER_KEY, re.escape(vendor_prefix[0]) + shape, check=is_the_key)
