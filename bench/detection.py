"""Measure the built-in rules, beside Presidio's pattern recognizers, and print Markdown tables.

Times are CPU time. A labelled corpus has one JSON object a line: `text`, and `spans` with `start`,
`end` and `type`. A span counts as found if a match overlaps it. Rows with IP labels are left out.
"""

import argparse
import base64
import json
import statistics
import subprocess
import sys
import sysconfig
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from random import Random

from bench import text
from ibexd import Policy, Redactor
from ibexd.core.text.lane import Inspection, Lane

Spans = list[tuple[str, int, int]]
Finder = Callable[[list[str]], tuple[list[Spans], float]]

MB = 1_000_000
DELTA_FIELDS = {
    "content",
    "text",
    "delta",
    "reasoning",
    "reasoning_content",
    "thinking",
    "response",
}
HOSTILE = {
    "digits": lambda size: "".join(Random(0).choices("0123456789", k=size)),
    "spaced digits": lambda size: "1 " * (size // 2),
    "dots": lambda size: "a." * (size // 2),
    "a@": lambda size: "a@" * (size // 2),
    "sk-": lambda size: "sk-" * (size // 3),
    "base64": lambda size: base64.b64encode(Random(0).randbytes(size * 3 // 4)).decode(),
}


def cpu_s(work: Callable[..., object], *arguments: object) -> float:
    started_s = time.process_time()
    work(*arguments)
    return time.process_time() - started_s


def table(title: str, columns: Sequence[str], rows: Iterator[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def ibexd_spans(texts: list[str]) -> tuple[list[Spans], float]:
    found: list[Spans] = [[] for _ in texts]
    policy, started_s = Policy(), time.process_time()
    for each, spans in zip(texts, found, strict=True):
        Redactor(policy, on_match=spans.append).redact(each)
    return found, time.process_time() - started_s


def presidio(folder: Path) -> Finder:
    python = folder / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "-qq", "install", "presidio-analyzer"], check=True)
    command = [python, "-I", Path(__file__).with_name("presidio_spans.py")]
    return lambda texts: json.loads(
        subprocess.check_output(command, input=json.dumps(texts).encode())
    )


def accuracy(corpus: Path, finders: dict[str, Finder]) -> Iterator[Sequence[object]]:
    rows = [json.loads(line) for line in corpus.read_text().splitlines()]
    rows = [row for row in rows if all(span["type"] != "ip" for span in row["spans"])]
    labels = [[(span["type"], span["start"], span["end"]) for span in row["spans"]] for row in rows]
    for name, find in finders.items():
        found, _ = find([row["text"] for row in rows])
        yield name, share_overlapping(found, labels), share_overlapping(labels, found)


def share_overlapping(these: list[Spans], those: list[Spans]) -> float:
    return statistics.fmean(
        any(start < other_end and other_start < end for _, other_start, other_end in others)
        for spans, others in zip(these, those, strict=True)
        for _, start, end in spans
    )


def false_alarms(
    sources: list[str], most_mb: float, finders: dict[str, Finder]
) -> Iterator[Sequence[object]]:
    for source in sources:
        folder, _, pattern = source.partition(":")
        paths = sorted(Path(folder).glob(pattern or "**/*"))
        Random(0).shuffle(paths)
        texts, size = [], 0
        for path in filter(Path.is_file, paths):
            if size < most_mb * MB:
                texts.append(path.read_text(errors="replace")[: MB // 4])
                size += len(texts[-1].encode())
        if not size:
            sys.exit(f"There is no text in {source}.")
        for name, find in finders.items():
            found, took_s = find(texts)
            rules = [rule for spans in found for rule, _, _ in spans]
            emails = rules.count("email")
            yield source, name, size / MB, (len(rules) - emails) * MB / size, emails, took_s


def delta_us(redactor: Redactor, sample: str) -> float:
    deltas = text.slices(sample[:200_000], 4)
    runs = [cpu_s(list, redactor.stream(deltas)) for _ in range(3)]
    return statistics.median(runs) / len(deltas) * 1e6


def speed() -> Iterator[Sequence[object]]:
    redactor = Redactor()
    samples = {
        "prose": text.prose(Random(0), 5 * MB),
        "code": text.library_source(),
        "CJK": text.cjk(Random(0), 5 * MB),
    }
    for kind, sample in samples.items():
        first, *later = [len(sample.encode()) / MB / cpu_s(redactor.redact, sample) for _ in "1234"]
        yield kind, delta_us(redactor, sample), first, statistics.median(later)


def quarantine() -> Iterator[Sequence[object]]:
    rng = Random(0)
    strings = [f"project {text.letters(rng, 'abcdefghijklmnop', 10)}" for _ in range(100_000)]
    for count in (1, len(strings)):
        load_s = cpu_s(partial(Policy, quarantine=strings[:count]))
        yield count, load_s, delta_us(Redactor(quarantine=strings[:count]), text.prose(rng, MB))


def hostile() -> Iterator[Sequence[object]]:
    for name, make in HOSTILE.items():
        yield name, *(cpu_s(Redactor().redact, make(size)) for size in (MB, 10 * MB))


def recorded_lanes(recordings: Path) -> Iterator[list[str]]:
    for path in sorted([*recordings.rglob("*.sse"), *recordings.rglob("*.ndjson")]):
        lanes = defaultdict(list)
        for line in path.read_text().split("\n"):
            event = line.removeprefix("data:").strip()
            if event.startswith("{"):
                for place, delta in deltas_in(json.loads(event)):
                    lanes[place].append(delta)
        yield from (deltas for deltas in lanes.values() if len(deltas) > 1)


def deltas_in(value: object, place: tuple[object, ...] = ()) -> Iterator[tuple[object, str]]:
    if isinstance(value, list):
        for item in value:
            yield from deltas_in(item, place)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from deltas_in(item, (*place, value.get("index"), key))
    elif value and isinstance(value, str) and place[-1] in DELTA_FIELDS:
        yield place, value


def holding(recordings: Path) -> Iterator[Sequence[object]]:
    for policy in (Policy(), Policy(packs=["secrets"])):
        waits = []
        for deltas in recorded_lanes(recordings):
            lane, settled = Lane(Inspection(policy), "text"), []
            for delta in deltas:
                lane.feed(delta)
                settled.append(lane.settled)
            ends = accumulate(map(len, deltas))
            waits += [bisect_left(settled, end) - index for index, end in enumerate(ends)]
        yield ", ".join(policy.packs), len(waits), statistics.fmean(waits), max(waits)


def start_up() -> Iterator[Sequence[object]]:
    script = "import ibexd, time; ibexd.redact('Hello, world.'); print(time.process_time())"
    runs = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3)]
    yield "interpreter, import, default packs and first scan", statistics.median(runs)


def scan_command() -> Iterator[Sequence[object]]:
    def seconds(sample: str) -> float:
        started_s = time.perf_counter()
        command = [sys.executable, "-m", "ibexd", "scan"]
        subprocess.run(command, input=sample.encode(), stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started_s

    kinds = {"prose": text.prose, "CJK": text.cjk, "dense": lambda *given: text.dense(*given)[0]}
    for name, write in kinds.items():
        yield name, *(seconds(write(Random(0), runes)) for runes in (1000, MB, 10 * MB))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.detection", description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, help="a labelled corpus")
    parser.add_argument("--recordings", type=Path, metavar="DIR", help="recorded reply streams")
    parser.add_argument(
        "--clean",
        action="append",
        default=[f"{sysconfig.get_path('stdlib')}:*.py"],
        metavar="DIR:GLOB",
        help="more files without secrets, besides Python's standard library",
    )
    parser.add_argument("--mb", type=float, default=5, help="most to read of each (default: 5)")
    parser.add_argument(
        "--presidio",
        type=Path,
        default=Path.home() / ".cache/ibexd-bench/presidio",
        metavar="DIR",
        help="where Presidio's environment is, or gets installed (default: %(default)s)",
    )
    parser.add_argument("--no-presidio", action="store_true", help="measure ibexd alone")
    arguments = parser.parse_args()

    finders: dict[str, Finder] = {"ibexd": ibexd_spans}
    if not arguments.no_presidio:
        finders["Presidio"] = presidio(arguments.presidio)
    table("Speed", ["text", "µs a 4-rune delta", "MB/s, first pass", "MB/s"], speed())
    table("Hostile text", ["text", "s for 1 MB", "s for 10 MB"], hostile())
    table("Quarantine", ["strings", "s to load", "µs a 4-rune delta"], quarantine())
    table("Start-up", ["", "s"], start_up())
    table("`ibexd scan`", ["text", "s for 1,000 runes", "a million", "ten million"], scan_command())
    if arguments.recordings:
        columns = ["packs", "deltas", "mean events held", "most"]
        table("Holding delay", columns, holding(arguments.recordings))
        arguments.clean.append(str(arguments.recordings))
    if arguments.corpus:
        table("Labelled corpus", ["", "precision", "recall"], accuracy(arguments.corpus, finders))
    columns = ["files", "", "MB", "alarms per MB, emails aside", "emails", "s"]
    table("False alarms", columns, false_alarms(arguments.clean, arguments.mb, finders))


if __name__ == "__main__":
    main()
