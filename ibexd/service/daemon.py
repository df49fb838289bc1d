"""Starts the daemon."""

import gc
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import trio

from ibexd.config.load import Config
from ibexd.service import diagnostics, signals, single
from ibexd.service.lifecycle import Lifecycle
from ibexd.service.supervisor import Supervisor
from ibexd.service.tuning import tune_process


def serve(load: Callable[[], Config], state_dir: Path) -> None:
    """Serves until SIGTERM or SIGINT. `load` is called now, and again on each SIGHUP."""
    signals.while_starting()
    os.umask(0o077)
    tune_process()
    with diagnostics.one_line_on_failure():
        lifecycle = Lifecycle(load, state_dir)
        gc.freeze()  # never walked again, so forked workers go on sharing these pages
        signals.hold()
        if lifecycle.setup.config.server.workers == 1:
            trio.run(single.serve, lifecycle)
        else:
            with closing(Supervisor(lifecycle)) as supervisor:
                supervisor.serve()
