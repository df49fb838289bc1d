"""The daemon as a process: its sockets, its long-lived tasks, its signals and its workers."""
