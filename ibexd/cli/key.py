"""`ibexd key`: the keys that clients present."""

import codecs
import hashlib
import os
import secrets
import stat
import tempfile
from pathlib import Path

import click
import tomlkit

from ibexd.cli.options import own_config_option
from ibexd.config.files import nearest, read_toml
from ibexd.config.load import agent_files
from ibexd.config.locks import folder_lock
from ibexd.errors import ConfigError

_HASHES = "keys_sha256"


@click.group()
def key() -> None:
    """Manage the keys that clients present."""


@key.command()
@click.argument("agent")
@own_config_option
def new(agent: str, config_dir: Path) -> None:
    """Print a new key for AGENT, once. Only its hash is stored, in the agent's file.

    \b
      ibexd key new support --config /etc/ibexd
    """
    files = agent_files(config_dir)
    if agent not in files:
        hint = nearest(agent, files) if files else "'ibexd init' writes one"
        raise ConfigError(f"{config_dir}: there is no file for the agent {agent!r}; {hint}")
    path = Path(os.path.realpath(files[agent]))
    secret = f"ibx_{secrets.token_urlsafe(32)}"
    try:
        with folder_lock(path.parent, wait=True):  # or two commands could drop each other's key
            _replace(path, _with_hash(path, hashlib.sha256(secret.encode()).hexdigest()))
    except OSError as error:
        raise ConfigError(f"cannot update {path}: {error.strerror}") from None
    click.echo(secret)
    click.echo(f"ibexd: its hash is in {path}; reload a running daemon to use it", err=True)


def _with_hash(path: Path, digest: str) -> bytes:
    hashes = read_toml(path).get(_HASHES, [])
    if not (isinstance(hashes, list) and all(isinstance(each, str) for each in hashes)):
        raise ConfigError(f"{path}: {_HASHES} must be an array of strings")
    old = path.read_bytes()
    text = old.decode("utf-8-sig")
    uses_crlf = text.count("\r\n") == text.count("\n") > 0
    document = tomlkit.parse(text.replace("\r\n", "\n") if uses_crlf else text)
    if _HASHES in document:
        document[_HASHES].append(digest)
        text = document.as_string()
    else:  # first, where it cannot come between a comment and what that describes
        text = f"{tomlkit.dumps({_HASHES: [digest]})}\n{document.as_string()}"
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    return (text.replace("\n", "\r\n") if uses_crlf else text).encode(encoding)


def _replace(path: Path, content: bytes) -> None:
    """In one step, so that a reload never reads half a file."""
    old = path.stat()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        with open(Path(scratch, path.name), "wb") as draft:
            draft.write(content)
            draft.flush()
            os.fchown(draft.fileno(), old.st_uid, old.st_gid)
            os.fchmod(draft.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(draft.fileno())
        os.replace(draft.name, path)
