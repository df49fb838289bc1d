"""The listening sockets: passed by systemd, or bound here."""

import errno
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ibexd.config.load import Config
from ibexd.config.server import Address, ServerSettings, is_loopback
from ibexd.errors import ConfigError
from ibexd.service.systemd import passed_sockets

_ADMIN_NAME = "admin"  # a passed socket of any other name is the proxy's
_BACKLOG = 4096


@dataclass(frozen=True)
class Listeners:
    proxy: list[socket.socket]
    admin: list[socket.socket]
    addresses: list[Address | str]  # the proxy's; a string is the path of a Unix socket
    claim: socket.socket  # see `_listen_for_admin`

    @classmethod
    def open(cls, server: ServerSettings) -> Self:
        passed = passed_sockets()
        proxy = [each for name, each in passed if name != _ADMIN_NAME]
        admin = [each for name, each in passed if name == _ADMIN_NAME]
        proxy = proxy or [_listen(server.listen, "--listen")]
        claim = socket.socket(socket.AF_UNIX)
        admin = admin or [_listen_for_admin(server.admin_listen, claim)]
        return cls(proxy, admin, [address_of(each) for each in proxy], claim)

    def make_way(self) -> None:
        """Lets a successor bind the admin port, which goes on answering while this one drains."""
        self.claim.close()
        for listener in self.admin:
            with suppress(OSError):  # a Unix socket has no port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)


def address_of(listener: socket.socket) -> Address | str:
    name = listener.getsockname()
    return Address(*name[:2]) if isinstance(name, tuple) else os.fsdecode(name)


def require_keys(config: Config, address: Address | str) -> None:
    if isinstance(address, Address) and not is_loopback(address.host):
        config.require_keys(address)


def resolve(text: str) -> Address:
    """Where a listener for this HOST:PORT is bound. A name's IPv4 address comes first."""
    address = Address.parse(text)
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise ConfigError(f"cannot listen on {address}: the host is not known") from None
    _, _, _, _, first = min(found, key=lambda each: each[0] != socket.AF_INET)
    host, _ = socket.getnameinfo(first, socket.NI_NUMERICHOST)
    return Address(host, address.port)


def _listen_for_admin(text: str, claim: socket.socket) -> socket.socket:
    """Takes the port over from a daemon that has called `make_way`.

    From then on Linux lets anyone else take it too, whatever options this socket has. So a taker
    first binds `claim` to an abstract name for the port, which only one can hold.
    """
    try:
        return _listen(text, "--admin-listen")
    except ConfigError as in_use:
        try:
            claim.bind(f"\0ibexd admin {resolve(text)}")
        except OSError:
            raise in_use from None
    listener = _listen(text, "--admin-listen", reuse_port=True)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, False)  # no sharing of connections
    return listener


def _listen(text: str, flag: str, *, reuse_port: bool = False) -> socket.socket:
    address = resolve(text)
    family, _, _, _, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    both = address.host == "::" and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            where, family=family, backlog=_BACKLOG, reuse_port=reuse_port, dualstack_ipv6=both
        )
    except OSError as error:
        reason = os.strerror(error.errno or errno.EINVAL)
        raise ConfigError(f"cannot listen on {address}: {reason}; choose another {flag}") from None
