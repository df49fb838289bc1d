"""The daemon as a process: its sockets, its long-lived tasks, its signals and its workers.

daemon.serve -> Lifecycle -> single                       one process
                          -> supervisor -> child, ...     with --workers
"""

import sys

# httpx imports its own command line, and with it rich and pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
