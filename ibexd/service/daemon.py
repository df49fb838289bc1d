"""Starts the daemon."""

import gc
import os
import resource
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import trio

from ibexd.config.load import Config
from ibexd.service import diagnostics, signals, single
from ibexd.service.lifecycle import Lifecycle
from ibexd.service.supervisor import Supervisor
from ibexd.service.upkeep import share_one_heap

# Requests make many objects and few cycles. At CPython's 700, most collections find nothing.
_GC_THRESHOLD = 20_000


def serve(load: Callable[[], Config], state_dir: Path) -> None:
    """Serves until SIGTERM or SIGINT. `load` is called now, and again on each SIGHUP."""
    diagnostics.send_to_stderr()
    signals.while_starting()
    os.umask(0o077)
    _raise_file_limit()
    share_one_heap()
    gc.set_threshold(_GC_THRESHOLD)
    with diagnostics.one_line_on_failure():
        lifecycle = Lifecycle(load, state_dir)
        gc.freeze()  # never walked again, so forked workers go on sharing these pages
        signals.hold()
        if lifecycle.setup.config.server.workers == 1:
            trio.run(single.serve, lifecycle)
        else:
            with closing(Supervisor(lifecycle)) as supervisor:
                supervisor.serve()


def _raise_file_limit() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
