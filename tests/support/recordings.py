"""Real providers' replies, where a folder of them lies beside the checkout."""

import csv
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.apis import GEMINI_STREAM
from tests.support.upstream import JSON, NDJSON, SSE

FOLDER = Path(__file__).parents[3] / "shared" / "recordings"
_PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": GEMINI_STREAM,
    "ollama": "/api/chat",
}


@dataclass(frozen=True)
class Recording:
    name: str
    status: int

    @property
    def api(self):
        return self.name.partition("/")[0]

    @property
    def body(self):
        return (FOLDER / self.name).read_bytes()

    @property
    def path(self):
        return _PATHS[self.api]

    @property
    def content_type(self):
        return {"sse": SSE, "json": JSON, "ndjson": NDJSON}[self.name.rpartition(".")[2]]


def each_recording(wanted=lambda recording: True):
    """Parametrizes a test by `recording`, or skips it."""
    if not FOLDER.is_dir():
        skipped = pytest.param(None, marks=pytest.mark.skip(reason="no recordings at hand"))
        return pytest.mark.parametrize("recording", [skipped])
    with (FOLDER / "SOURCES.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    statuses = [int(row["http_status"]) if row["http_status"].isdigit() else 200 for row in rows]
    found = [Recording(row["file"], status) for row, status in zip(rows, statuses, strict=True)]
    return pytest.mark.parametrize(
        "recording", list(filter(wanted, found)), ids=lambda each: each.name
    )
