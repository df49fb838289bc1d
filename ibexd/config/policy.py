"""Builds what an agent's `[guard]` table describes."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ibexd.config.agent import GuardSettings, StageSettings
from ibexd.config.files import nearest
from ibexd.core.detect.literals import QUARANTINE
from ibexd.core.detect.packs import PACKS
from ibexd.core.detect.rules import Rule
from ibexd.core.detect.syntax import PatternError
from ibexd.core.reply.document import DocumentPlugin
from ibexd.core.text.plugins import Plugin
from ibexd.core.text.policy import Policy
from ibexd.errors import ConfigError


def build_policy(
    guard: GuardSettings, quarantined: Iterable[str], provider_keys: Iterable[str]
) -> Policy:
    policy = Policy(
        packs=guard.packs,
        rules=[_rule(rule.name, rule.pattern, rule.description) for rule in guard.rules],
        action=guard.action,
        actions=guard.actions | {rule.name: rule.action for rule in guard.rules if rule.action},
        tool_calls=guard.tool_calls,
        holdback=guard.holdback,
        holdback_runes=guard.holdback_runes,
        quarantine=quarantined,
        allow=guard.allow,
        provider_keys=provider_keys,
        plugins=[Plugin(*_load(stage, "stages", ("feed", "flush"))) for stage in guard.stages],
    )
    known = [*PACKS, "custom", QUARANTINE, *(each.name for each in policy.rules)]
    known += [plugin.name for plugin in policy.plugins]
    for name in guard.actions:
        if name not in known:
            raise ConfigError(f"guard.actions: no pack or rule is '{name}'; {nearest(name, known)}")
    if policy.window >= guard.max_buffer_runes:
        raise ConfigError(
            f"guard: max_buffer_runes ({guard.max_buffer_runes}) must be larger than the fixed"
            f" window of {policy.window} (holdback_runes, or the longest quarantined string)"
        )
    return policy


def build_document_stages(guard: GuardSettings) -> tuple[DocumentPlugin, ...]:
    return tuple(
        DocumentPlugin(*_load(stage, "document_stages", ("rewrite",)))
        for stage in guard.document_stages
    )


def _rule(name: str, pattern: str, description: str) -> Rule:
    try:
        return Rule(name, pattern, description=description)
    except PatternError as error:
        raise ConfigError(f"guard.rules: the rule '{name}' is refused: {error}") from None


def _load(
    stage: StageSettings, key: str, methods: tuple[str, ...]
) -> tuple[str, Callable[[], Any], bool]:
    """Import a stage and make one, so that a mistake shows now and not in a request."""
    try:
        create = partial(pkgutil.resolve_name(stage.path), **stage.options)
        sample = create()
    except Exception as error:
        raise ConfigError(f"guard.{key}: cannot load '{stage.path}': {error}") from None
    for method in methods:
        if not callable(getattr(sample, method, None)):
            raise ConfigError(f"guard.{key}: '{stage.path}' has no method '{method}'")
    name = stage.name or getattr(sample, "name", type(sample).__name__)
    critical = getattr(sample, "critical", True) if stage.critical is None else stage.critical
    return name, create, critical
