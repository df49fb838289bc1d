"""Why a judge or a webhook gave no answer. Messages quote neither its URL nor what it said."""

import sqlite3

from ibexd.errors import IbexError


class CallFailed(IbexError):
    """Asking again would give the same result."""


class Rejected(CallFailed):
    """The server found fault with the request's body."""


class Unavailable(CallFailed):
    """The server is down, slow or busy, and may answer later."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


def describe(error: Exception) -> str:
    """Fit for a diagnostic. The message of an error that nobody expected could quote anything."""
    if isinstance(error, IbexError | OSError | sqlite3.Error):
        return str(error)
    return f"internal error: {type(error).__name__}"
