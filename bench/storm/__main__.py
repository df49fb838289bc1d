"""Run the daemon through a storm of faults, and check that it keeps its promises.

The seed fixes what every request and its upstream do. How they overlap is left to the machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.storm.run import storm


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.storm", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="(default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ibexd-storm-") as folder:
        report = storm(Path(folder), arguments.seconds, arguments.seed)
    print(report)
    sys.exit(bool(report.violations))


if __name__ == "__main__":
    main()
