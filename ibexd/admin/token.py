"""The admin token, and the cookie that stands for it in a browser.

A cookie is its own expiry time, signed with the token, so any worker can check it. It is not the
token itself because browsers send a host's cookies to every one of its ports.
"""

import hmac
from pathlib import Path

from ibexd.config.server import Address
from ibexd.config.state import private_secret

TOKEN_FILE = "admin-token"
SIGN_IN_SECONDS = 7 * 86400

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def admin_token(state_dir: Path) -> str:
    return private_secret(state_dir, TOKEN_FILE).hex()


def sign_in_link(state_dir: Path, address: Address | str) -> str:
    """`address` is the admin listener's HOST:PORT."""
    host, port = Address.parse(str(address))
    reachable = Address(_LOOPBACK_FOR.get(host, host), port)
    return f"http://{reachable}/sign-in?token={admin_token(state_dir)}"


class Credentials:
    """Checks what a caller presents against the token."""

    def __init__(self, token: str) -> None:
        self._token = token
        # Two daemons on one host share a browser's cookies, and must not sign each other out.
        self.cookie_name = f"ibexd-{self._signature('name')[:8]}"

    def accepts_token(self, token: str) -> bool:
        return _same(token.strip(), self._token)

    def new_cookie(self, now: float) -> str:
        expiry = str(int(now) + SIGN_IN_SECONDS)
        return f"{expiry}.{self._signature(expiry)}"

    def accepts_cookie(self, cookie: str, now: float) -> bool:
        expiry, _, signature = cookie.partition(".")
        return _same(signature, self._signature(expiry)) and now < int(expiry)

    def _signature(self, text: str) -> str:
        return hmac.digest(self._token.encode(), text.encode(), "sha256").hex()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
