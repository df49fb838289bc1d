"""The state folder, and the secrets that the daemon makes for itself and keeps there."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from ibexd.config.files import read_text
from ibexd.errors import ConfigError

_SECRET_BYTES = 32


def prepare_state_dir(state_dir: Path) -> None:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_dir).close()
    except OSError as error:
        reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"cannot write to the state folder {state_dir}: {reason}") from None


def secret_path(state_dir: Path, name: str) -> Path:
    """The systemd credential of this name, or else the state folder's file."""
    store = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(store, name) if store and os.path.exists(Path(store, name)) else state_dir / name


def private_secret(state_dir: Path, name: str) -> bytes:
    """32 random bytes under this name, made on first use."""
    path = secret_path(state_dir, name)
    if not os.path.lexists(path):
        prepare_state_dir(state_dir)
        _create(path)
    with suppress(ValueError):
        if len(secret := bytes.fromhex(read_text(path))) == _SECRET_BYTES:
            return secret
    raise ConfigError(f"{path} must hold 64 hexadecimal digits; 'openssl rand -hex 32' makes them")


def _create(path: Path) -> None:
    """Whole or not at all, and only once if several processes start together."""
    try:
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(secrets.token_hex(_SECRET_BYTES), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
