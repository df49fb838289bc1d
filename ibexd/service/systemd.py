"""systemd's two protocols for a daemon: sd_listen_fds(3) and sd_notify(3)."""

import os
import socket
import time
from contextlib import suppress
from itertools import chain, repeat

from ibexd.errors import ConfigError

_FIRST_PASSED = 3


def passed_sockets() -> list[tuple[str, socket.socket]]:
    """The listening sockets of socket activation, each with its name."""
    count, owner = _take_number("LISTEN_FDS"), _take_number("LISTEN_PID")
    names = chain(os.environ.pop("LISTEN_FDNAMES", "").split(":"), repeat(""))
    if owner != os.getpid():
        return []
    return [(next(names), _adopt(_FIRST_PASSED + offset)) for offset in range(count)]


def _adopt(descriptor: int) -> socket.socket:
    with suppress(OSError):
        passed = socket.socket(fileno=descriptor)
        passed.set_inheritable(False)
        is_listening = passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if is_listening and passed.type == socket.SOCK_STREAM:
            return passed
    raise ConfigError(
        f"the passed descriptor {descriptor} is not a listening stream socket;"
        " the socket unit needs ListenStream= and Accept=no"
    )


def _take_number(variable: str) -> int:
    """Removes the variable, which is not meant for any process that this one starts."""
    value = os.environ.pop(variable, "")
    return int(value) if value.isdecimal() else 0


class Notifier:
    """Tells the service manager how things stand. Without one it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watched = _take_number("WATCHDOG_PID") in (0, os.getpid())
        self.watchdog_seconds = _take_number("WATCHDOG_USEC") / 1e6 * is_watched  # 0: no watchdog

    def ready(self, status: str) -> None:
        self._send("READY=1", f"STATUS={' '.join(status.split())}")

    def reloading(self) -> None:
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1", "STATUS=draining")

    def alive(self) -> None:
        if self.watchdog_seconds:
            self._send("WATCHDOG=1")

    def _send(self, *assignments: str) -> None:
        if self._address:
            message = "\n".join(assignments).encode(errors="replace")
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(message, socket.MSG_DONTWAIT, self._address)
