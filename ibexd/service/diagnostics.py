"""What the daemon writes to stderr: one line for each thing, with the time left to the journal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ibexd.errors import IbexError, first_error, printable, summary

logger = logging.getLogger("ibexd")


class OneLine(logging.Formatter):
    """Leaves out the tracebacks that libraries attach."""

    def format(self, record: logging.LogRecord) -> str:
        return f"ibexd: {printable(record.getMessage().strip())}"


def send_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logger.setLevel(logging.INFO)


def describe(error: BaseException) -> str:
    error = first_error(error)
    return str(error) if isinstance(error, IbexError) else f"an internal error: {summary(error)}"


@contextmanager
def one_line_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.error("%s", describe(error))
        raise SystemExit(1) from None
