"""The built-in rules, as data files."""

from functools import cache

from ibexd.core.detect.rules import Rule

PACKS = ("secrets", "pii", "contact", "network")
DEFAULT_PACKS = ("secrets", "pii", "contact")


@cache
def load_rules(packs: tuple[str, ...]) -> tuple[Rule, ...]:
    """The rules of these packs, in order of precedence."""
    rules = (
        Rule(
            "aws-access-key",
            r"(?<![A-Za-z0-9])AKIA(?:[A-Z0-9]{16}|[A-Z0-9]{8,15}\Z)[A-Z0-9]*",
            pack="secrets",
        ),
        Rule(
            "email",
            r"(?<![\w.+-])[a-z0-9][a-z0-9.+-]{0,63}+@[a-z0-9-]{1,63}(?:\.[a-z]{2,63}){1,8}",
            pack="contact",
        ),
    )
    return tuple(rule for rule in rules if rule.pack in packs)
