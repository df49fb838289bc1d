"""A gateway's processes, pinned to one core, and what they use. Linux only."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

QUIET_S = 0.1
QUIET_SHARE = 0.02
LONGEST_WAIT_S = 5


class Processes:
    def __init__(self, leader: subprocess.Popen, output: Path) -> None:
        self.leader = leader
        self.output = output

    def _family(self) -> list[psutil.Process]:
        leader = psutil.Process(self.leader.pid)
        return [leader, *leader.children(recursive=True)]

    def cpu_s(self) -> float:
        """User and system time of every thread and child, living or ended."""
        total = 0.0
        for process in self._family():
            ended = process.cpu_times()
            # The clock of clock_getcpuclockid(3) counts nanoseconds; /proc counts 10 ms ticks.
            total += time.clock_gettime(~process.pid << 3 | 2)
            total += ended.children_user + ended.children_system
        return total

    async def idle(self, deferred_s: float) -> None:
        """Wait for the work that outlasts a reply, which may not start for `deferred_s`."""
        await asyncio.sleep(deferred_s)
        for _ in range(round(LONGEST_WAIT_S / QUIET_S)):
            before = self.cpu_s()
            await asyncio.sleep(QUIET_S)
            if self.cpu_s() - before < QUIET_S * QUIET_SHARE:
                return

    def reset_peak(self) -> None:
        for process in self._family():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def peak_mb(self) -> float:
        """The kernel's high-water mark of resident memory, which misses no spike."""
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in self._family()]
        peaks_kib = re.findall(r"VmHWM:\s*(\d+)", "".join(statuses))
        return sum(map(int, peaks_kib)) * 1024 / 1e6


@contextlib.contextmanager
def spawn(
    command: Sequence[object], environment: Mapping[str, str], home: Path, core: int
) -> Iterator[Processes]:
    """Run `command` in `home`, with nothing of our own environment."""
    output = home / "stderr"
    with output.open("wb") as stderr:
        leader = subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *map(str, command)],
            cwd=home,
            env={"PATH": "/usr/bin:/bin", "HOME": str(home), "LANG": "C.UTF-8", **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        yield Processes(leader, output)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()
