"""What can go wrong for someone who reads the log."""

from ibexd.errors import IbexError


class BadQuery(IbexError):
    """A time, a cursor or a search makes no sense."""


class UnknownRequest(IbexError):
    """The log holds no request with this id."""


class LogUnreadable(IbexError):
    """The folder, the index or a line cannot be read."""


class IndexDamaged(LogUnreadable):
    """The index was damaged and has been thrown away. The next indexing pass rebuilds it."""
