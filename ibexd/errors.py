"""Every error that ibexd raises on purpose, by who must act.

    IbexError
    ├── ConfigError             the operator: a file, a flag or the environment is wrong
    └── RequestFailed           one request ends: a status before headers, a cut after them
        ├── Refused             the client: the request was not sent upstream
        ├── UpstreamFailed      the upstream: unreachable or silent
        │   ├── Incomplete      its reply stopped short
        │   └── Unreadable      its reply cannot be scanned
        ├── Blocked             the policy: a rule forbids this reply
        ├── Overflow            a limit on held text or bytes was reached
        └── StageFailed         a rule or a critical stage broke

Messages name causes, rules and settings. They never quote the text that was scanned.
"""

import os
import traceback
from typing import Literal

Outcome = Literal["ok", "blocked", "overflow", "incomplete", "client_left", "refused", "error"]


class IbexError(Exception):
    """The root of the tree."""


class ConfigError(IbexError):
    """The daemon or a command cannot run as it was set up."""


class RequestFailed(IbexError):
    """Ends one request. `code` is a stable name for the cause, for programs and the log."""

    status = 502
    code = "failed"
    outcome: Outcome = "error"
    retryable = True

    def __init__(self, message: str, *, status: int | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status or self.status
        self.code = code or self.code


class Refused(RequestFailed):
    status = 400
    code = "bad_request"
    outcome = "refused"


class UpstreamFailed(RequestFailed):
    code = "upstream_unreachable"


class Incomplete(UpstreamFailed):
    code = "upstream_incomplete"
    outcome = "incomplete"


class Unreadable(UpstreamFailed):
    code = "upstream_unreadable"
    retryable = False


class Blocked(RequestFailed):
    status = 422
    code = "blocked"
    outcome = "blocked"
    retryable = False

    def __init__(self, rule: str) -> None:
        super().__init__(f"the reply was blocked by the rule '{rule}'")
        self.rule = rule


class Overflow(RequestFailed):
    code = "overflow"
    outcome = "overflow"
    retryable = False


class StageFailed(RequestFailed):
    code = "stage_failed"
    retryable = False


def first_error(error: BaseException) -> BaseException:
    """What went wrong, out of the groups that nurseries wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def summary(error: BaseException) -> str:
    """An unexpected error for a diagnostic: its type and place, since its message may hold text."""
    error = first_error(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return type(error).__name__ + place


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
