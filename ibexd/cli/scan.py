"""`ibexd scan`: the engine on a file or a pipe."""

import codecs
import json
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

import click

from ibexd.cli.options import config_option
from ibexd.cli.policy import agent_option, chosen_policy
from ibexd.core.text.redactor import Redactor, Span
from ibexd.errors import IbexError

_READ_BYTES = 1 << 18
_NOT_TEXT = "not UTF-8 text; convert it with iconv"


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print where the matches are, one a line.")
@config_option
@agent_option
def scan(file: BufferedReader, as_json: bool, config_dir: Path | None, agent: str | None) -> None:
    """Redact a UTF-8 file, or standard input as it arrives.

    \b
      ibexd scan notes.txt
      tail -f app.log | ibexd scan
      ibexd scan --json --config /etc/ibexd --agent support reply.txt
    """
    policy = chosen_policy(config_dir, agent)
    redactor = Redactor(policy, on_match=_print_span if as_json else None)
    output = sys.stdout.buffer
    for text in redactor.stream(_read(file)):
        if not as_json:
            output.write(text.encode())
        sys.stdout.flush()


def _print_span(span: Span) -> None:
    print(json.dumps(span._asdict()))


def _read(file: BufferedReader) -> Iterator[str]:
    chunks = iter(lambda: file.read1(_READ_BYTES), b"")
    try:
        for text in codecs.iterdecode(chunks, "utf-8"):
            if "\0" in text:  # in UTF-16, nothing would be found
                raise IbexError(f"{file.name}: this has a NUL byte, so it is binary or {_NOT_TEXT}")
            yield text
    except UnicodeError:
        raise IbexError(f"{file.name}: this is {_NOT_TEXT}") from None
