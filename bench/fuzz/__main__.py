"""Fuzz one of ibexd's parsers against a reference, with atheris (`pip install atheris`).

An input that fails is saved as `crash-...` in the findings folder; `--replay` runs it again.
"""

import argparse
import importlib
import random
import sys
import tempfile
from pathlib import Path

TARGETS = ("sse", "documents", "sequences", "patches", "compression", "core")
VARIANTS_OF_A_SEED = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60, help="(default: %(default)s)")
    parser.add_argument(
        "--findings",
        type=Path,
        default=Path(tempfile.gettempdir(), "ibexd-fuzz"),
        metavar="DIR",
        help="where failing inputs and the corpus are kept (default: %(default)s)",
    )
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run this one input")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    try:
        import atheris
    except ImportError:
        sys.exit("fuzzing needs atheris: pip install atheris")
    # Only what is first imported in here reports its coverage.
    # The rules are left out: their branches would drown those of the parsers.
    with atheris.instrument_imports(include=["ibexd"], exclude=["ibexd.core.detect"]):
        from bench.fuzz.case import SEED_BYTES, Case

        target = importlib.import_module(f"bench.fuzz.{arguments.target}")
    if arguments.replay:
        target.check(Case(arguments.replay.read_bytes()))
        return

    folder = arguments.findings / arguments.target
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*target.seeds()] * VARIANTS_OF_A_SEED):
        (corpus / f"seed-{number}").write_bytes(random.Random(number).randbytes(SEED_BYTES) + seed)
    flags = [f"-max_total_time={arguments.seconds}", f"-artifact_prefix={folder}/", "-timeout=20"]
    flags += ["-max_len=2048", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], lambda data: target.check(Case(data)))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
