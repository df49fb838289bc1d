"""What the request log costs a reply, against a daemon whose log keeps nothing.

No setting turns the log off or slows its disk, so those two daemons are patched as they start.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial

from bench.gateways import Ibexd, Launch, Site
from bench.suites.cost import json, single, streams
from bench.trial import Trial
from bench.workloads import BURST, CROWD

RUNS = 5
NO_LOG = """
from ibexd.log.service import RequestLog
from ibexd.proxy.exchange import Exchange
RequestLog.write = Exchange._transcript = lambda *_: None
"""
SLOW_DISK = """
import time
from ibexd.log.writer import SegmentWriter
append = SegmentWriter.append
SegmentWriter.append = lambda *given: (time.sleep(1), append(*given))
"""


class Patched(Ibexd):
    def __init__(self, patch: str) -> None:
        super().__init__()
        self._patch = patch

    def launch(self, site: Site) -> Launch:
        launch = super().launch(site)
        python, _, _, *options = launch.command
        script = f"{self._patch}\nimport ibexd.__main__"
        return dataclasses.replace(launch, command=[python, "-c", script, *options])


def trials() -> Iterator[Trial]:
    loads = {"crowd": partial(streams, CROWD), "burst": partial(streams, BURST), "json": json}
    for column, gateway in {"no log": Patched(NO_LOG), "log": Ibexd()}.items():
        for row, measure in (loads | {"single": single}).items():
            yield Trial("Logging", row, column, gateway, measure)
    yield Trial("Logging", "single", "log, 1 s a write", Patched(SLOW_DISK), single)
