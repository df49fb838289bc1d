"""Checks on the URLs in a configuration. A URL can be a secret, so no message quotes one."""

from urllib.parse import urlsplit


def check_url(key: str, url: str, schemes: tuple[str, ...], example: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError(f"{key} must be a URL such as {example}")


def check_endpoint(key: str, url: str, example: str) -> None:
    """For a URL that the daemon posts its own messages to."""
    check_url(key, url, ("http", "https"), example)
    if "@" in urlsplit(url).netloc:
        raise ValueError(f"{key} takes no user name or password")
