"""Redact secrets, personal data and quarantined strings from text while it streams.

These names are the library and the plug-in contracts. Everything else is private.

Imports run one way: cli -> service -> admin, proxy -> review -> telemetry -> log -> config -> core.
"""

import importlib
from typing import TYPE_CHECKING

from ibexd.errors import Blocked, ConfigError, IbexError, StageFailed

if TYPE_CHECKING:
    from ibexd.core.detect.stage import Match, Stage, Verdict
    from ibexd.core.reply.document import DocumentStage, Reply, Text
    from ibexd.core.text.plugins import Plugin
    from ibexd.core.text.policy import Policy
    from ibexd.core.text.redactor import Redactor, Span, redact

__all__ = [
    "Blocked",
    "ConfigError",
    "DocumentStage",
    "IbexError",
    "Match",
    "Plugin",
    "Policy",
    "Redactor",
    "Reply",
    "Span",
    "Stage",
    "StageFailed",
    "Text",
    "Verdict",
    "redact",
]

_HOMES = ("detect.stage", "text.plugins", "text.policy", "text.redactor", "reply.document")


def __getattr__(name: str) -> object:
    """Load the engine on first use, so that commands such as `ibexd logs` start quickly."""
    if name in __all__:
        for home in _HOMES:
            if found := getattr(importlib.import_module(f"ibexd.core.{home}"), name, None):
                return found
    raise AttributeError(f"module 'ibexd' has no attribute '{name}'")
