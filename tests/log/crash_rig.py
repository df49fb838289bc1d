"""Forks writers on one state folder, kills each at a random moment, and prints their promises.

The log's clock runs five times as fast here, which puts more writes and index passes under each
kill. A writer prints a request's id once it finished over a second ago by that clock.
"""

import os
import random
import signal
import sys
import time
from collections import deque
from pathlib import Path

import sqlite_utils  # noqa: F401 - imported once, before the forks
import trio

from ibexd.config.log import LogSettings
from ibexd.log.records import Finding, TextRecord
from ibexd.log.service import RequestLog
from tests.support.logs import request_record, verdict_on

SPEED = 5
KILLS = 50


class FastClock(trio.abc.Clock):
    def start_clock(self):
        pass

    def current_time(self):
        return time.monotonic() * SPEED

    def deadline_to_sleep_time(self, deadline):
        return (deadline - self.current_time()) / SPEED


async def write_forever(state_dir):
    log = RequestLog(state_dir, LogSettings(segment_bytes=40_000))
    finished = deque()
    async with trio.open_nursery() as nursery:
        await nursery.start(log.run)
        while True:
            findings = (Finding("email", "content", "redact"),) * random.randrange(2)
            requests = [request_record(findings=findings, reviews=("tone",)) for _ in range(3)]
            for piece in ("reply to ", "{}"):
                for request in requests:
                    log.write(TextRecord(request.id, "response", "text", piece.format(request.id)))
                await trio.sleep(0.02)
            for request in requests:
                log.write(request)
                finished.append((trio.current_time(), request.id))
            log.write(verdict_on(requests[0]))
            while finished[0][0] < trio.current_time() - 1:
                os.write(1, f"{finished.popleft()[1]}\n".encode())


def start_writer(state_dir):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(20)  # never outlives the rig by long
        trio.run(write_forever, state_dir, clock=FastClock())
    finally:
        os._exit(1)


def main(state_dir):
    rng = random.Random(0)
    writers = deque([start_writer(state_dir), start_writer(state_dir)])
    for kill in range(KILLS):
        time.sleep(rng.uniform(0, 0.26))
        pid = writers.popleft()
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        if kill + len(writers) + 1 < KILLS:
            writers.append(start_writer(state_dir))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
