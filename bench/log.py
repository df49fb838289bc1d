"""How quickly the log answers, at two sizes.

python -m bench.log [--sizes 10000 1000000] [--keep DIR] [--json]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from typing import Any

import trio

from ibexd.config.log import LogSettings
from ibexd.log.backlog import encode_into
from ibexd.log.ids import request_id_at
from ibexd.log.indexer import Indexer
from ibexd.log.query import Filter, LogReader
from ibexd.log.records import Finding, RequestRecord, ReviewRecord, TextRecord
from ibexd.log.segments import list_segments, log_folder
from ibexd.log.service import RequestLog
from ibexd.log.tail import Tail
from ibexd.log.writer import SegmentWriter

AGENTS = ("support", "coding", "research", "billing")
SPAN = timedelta(days=28)
_MODELS = ("house-fast", "house-smart", "house-code")
_RULES = ("email", "phone", "credit-card", "github-token", "aws-access-key")
_STATUSES = {"ok": 200, "client_left": 200, "blocked": 422, "incomplete": 200, "error": 502}
_OUTCOME_WEIGHTS = (940, 25, 15, 10, 10)
_WORDS = [f"word{rank}" for rank in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_WORDS_PER_REPLY = 40
_PAGE = 50
_REPEATS = 200

Records = list[TextRecord | RequestRecord | ReviewRecord]


def generate_log(state_dir: Path, requests: int, *, seed: int = 0) -> list[str]:
    """Writes and indexes `SPAN` of traffic to `AGENTS`, ending now. Returns a sample of the ids.

    Replies are made of the words `word0` (the commonest) to `word19999`.
    """
    folder = log_folder(state_dir)
    ids = []
    lines = bytearray()
    with closing(SegmentWriter(folder, LogSettings())) as writer:
        for number, records in enumerate(_traffic(requests, random.Random(seed)), 1):
            encode_into(lines, records)
            if number % max(1, requests // 1000) == 0 or number == requests:
                ids.append(records[0].id)
                writer.append(lines)
                # As on a real log, a segment was last changed when its last request ended.
                ended = time.time() - SPAN.total_seconds() * (1 - number / requests)
                os.utime(folder / list_segments(folder)[-1].name, (ended, ended))
    with closing(Indexer(state_dir)) as indexer:
        indexer.catch_up()
    return ids


def _traffic(requests: int, rng: random.Random) -> Iterator[Records]:
    start = datetime.now(UTC) - SPAN - timedelta(minutes=1)
    for number in range(requests):
        yield _one_request(start + SPAN * ((number + rng.random()) / requests), rng)


def _one_request(arrival: datetime, rng: random.Random) -> Records:
    (outcome,) = rng.choices(list(_STATUSES), _OUTCOME_WEIGHTS)
    agent = rng.choice(AGENTS)
    words = rng.choices(_WORDS, cum_weights=_ZIPF, k=_WORDS_PER_REPLY)
    findings = []
    if outcome == "blocked" or rng.random() < 0.1:
        rule = rng.choice(_RULES)
        findings.append(Finding(rule, "content", "block" if outcome == "blocked" else "redact"))
        words.append(f"[REDACTED:{rule}]")
    request = RequestRecord(
        id=request_id_at(int(arrival.timestamp() * 1000)),
        time=arrival,
        agent=agent,
        method="POST",
        path="/v1/chat/completions",
        api="chat",
        status=_STATUSES[outcome],
        outcome=outcome,  # type: ignore[arg-type]
        model=_MODELS[-1] if agent == "coding" else rng.choice(_MODELS[:-1]),
        stream=True,
        duration_ms=round(rng.uniform(400, 4000), 1),
        headers_ms=round(rng.uniform(100, 400), 1),
        first_text_held_ms=round(rng.expovariate(1 / 20), 1),
        mean_held_ms=round(rng.expovariate(1 / 15), 1),
        events=len(words),
        input_tokens=rng.randrange(20, 2000),
        output_tokens=len(words),
        findings=tuple(findings),
        reviews=("tone",) if rng.random() < 0.1 else (),
    )
    records: Records = [TextRecord(request.id, "response", "content", " ".join(words)), request]
    if request.reviews:
        flagged = rng.random() < 0.1
        records.append(
            ReviewRecord(
                id=request.id,
                time=arrival + timedelta(seconds=5),
                agent=agent,
                name="tone",
                result="flag" if flagged else "pass",
                reason="It promises a refund." if flagged else "",
            )
        )
    return records


def _median_ms(work: Callable[[], object], repeats: int = _REPEATS) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1000


def measure_reads(state_dir: Path, ids: list[str]) -> dict[str, float]:
    """Median milliseconds. Pages start at random points of the newer half of the log."""
    rng = random.Random(1)
    now = datetime.now(UTC)
    command = [sys.executable, "-m", "ibexd", "logs", "show", "--state-dir", str(state_dir)]
    with LogReader(state_dir) as log:

        def page(**fields: Any) -> Callable[[], object]:
            def read() -> object:
                until = now - SPAN * rng.uniform(0, 0.5)
                return log.page(Filter(since=now - SPAN, until=until, **fields), limit=_PAGE)

            return read

        def series(span: timedelta, step: timedelta) -> Callable[[], object]:
            return lambda: log.series(now - span, now, step)

        reads: dict[str, Callable[[], object]] = {
            "lookup by id": lambda: log.get(rng.choice(ids)),
            "page of a time range": page(),
            "page by agent": page(agent="support"),
            "page by outcome": page(outcome="blocked"),
            "page by rule": page(rule="email"),
            "page by agent and model": page(agent="support", model="house-fast"),
            "page by filters that never meet": page(agent="support", model="house-code"),
            "page of flagged replies": page(flagged=True),
            "search for a common word": page(search="word3"),
            "search for two words": page(search="word10 word200"),
            "search for an absent word": page(search="absent"),
            "tail": lambda: Tail(state_dir).last(_PAGE),
            "series of a day by 15 minutes": series(timedelta(days=1), timedelta(minutes=15)),
            "series of 28 days by 6 hours": series(SPAN, timedelta(hours=6)),
        }
        figures = {name: _median_ms(read) for name, read in reads.items()}
    figures["`ibexd logs show` as a command"] = _median_ms(
        lambda: subprocess.run([*command, rng.choice(ids)], check=True, capture_output=True), 9
    )
    return figures


async def measure_writes(state_dir: Path, requests: int = 4000, per_second: int = 1000) -> float:
    """CPU microseconds a request for queueing, writing and indexing, in all threads."""
    rng = random.Random(2)
    traffic = [
        _one_request(datetime.now(UTC) + timedelta(seconds=number / per_second), rng)
        for number in range(requests)
    ]
    with closing(Indexer(state_dir)) as indexer:
        log = RequestLog(state_dir, LogSettings())
        indexer.catch_up()  # so that making the index is not counted
    start = time.process_time()
    async with trio.open_nursery() as nursery:
        await nursery.start(log.run)
        for number, records in enumerate(traffic, 1):
            for record in records:
                log.write(record)
            if number % 50 == 0:
                await trio.sleep(50 / per_second)
        await log.aclose()
    return (time.process_time() - start) / requests * 1e6


def _prepare(state_dir: Path, requests: int) -> list[str]:
    ids_file = state_dir / "ids.txt"
    if not ids_file.exists():
        print(f"Writing and indexing {requests:,} requests...", file=sys.stderr)
        ids_file.write_text("\n".join(generate_log(state_dir, requests)))
    return ids_file.read_text().split()


def _print_table(figures: dict[int, dict[str, float]]) -> None:
    print("| Median, ms |", *(f"{size:,} requests |" for size in figures), "Growth |")
    print("|---|" + "---:|" * (len(figures) + 1))
    for name in next(iter(figures.values())):
        row = [of_size[name] for of_size in figures.values()]
        print(f"| {name} |", *(f"{ms:.2f} |" for ms in row), f"{row[-1] / row[0]:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description="How quickly the log answers.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse the logs here")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        ids = {size: _prepare(root / str(size), size) for size in arguments.sizes}
        reads = {size: measure_reads(root / str(size), ids[size]) for size in ids}
        write_us = trio.run(measure_writes, Path(scratch) / "writes")
    if arguments.json:
        print(json.dumps({"read_ms": reads, "write_cpu_us": write_us}))
    else:
        _print_table(reads)
        print(f"\nQueueing, writing and indexing a request takes {write_us:.0f} µs of CPU.")


if __name__ == "__main__":
    main()
