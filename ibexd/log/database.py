"""The index's file, which several processes share and any of them may replace.

Whoever changes it holds the `folder_lock` of its folder.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ibexd.log import schema

INDEX_NAME = "index.sqlite"
_SHARED_BYTES = 32 << 10  # the least that SQLite maps
_PRAGMAS = """
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;  -- pruned words leave the disk
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 16777216;
"""
# SQLite gives these the same code as a mistake in a query, which must not cost the index.
_DAMAGE_MESSAGES = (
    "no such ",
    "cannot join ",
    "unsupported file format",
    "invalid fts5 file format",
    "error in tokenizer ",
    "unrecognized option",
    "vtable ",
)


def is_damage(error: Exception) -> bool:
    """Whether rebuilding would help, as it would not with a full disk."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's own message quotes the damaged bytes
        return True
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return True
    return str(error).startswith(_DAMAGE_MESSAGES)


class IndexFile:
    """A connection that follows the file when it is deleted and made anew."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / INDEX_NAME
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def connect(self) -> sqlite3.Connection | None:
        """None while there is no index of this version."""
        self._refill_shared_memory()
        inode = self._current_inode()
        if inode != self._inode:
            self.close()
        if self._connection is None and inode is not None:
            with self._opening(inode) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version != schema.VERSION:
                self.close()
        return self._connection

    def create(self) -> sqlite3.Connection:
        """Starts an empty index. The caller holds the lock."""
        self.discard()
        self._path.touch(0o600)
        if os.geteuid() == 0:  # `sudo ibexd logs` must not lock the service out
            owner = self._path.parent.stat()
            os.chown(self._path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        with self._opening(self._current_inode()) as connection:
            connection.execute("PRAGMA synchronous = OFF")  # nothing to lose yet
            schema.create_tables(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    def discard(self) -> None:
        """Deletes the index. The caller holds the lock."""
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def is_current(self) -> bool:
        return self._inode in (None, self._current_inode())

    def close(self) -> None:
        if self._connection:
            self._refill_shared_memory()
            self._connection.close()
        self._connection = self._inode = None

    def _refill_shared_memory(self) -> None:
        """SQLite maps this file, so if someone has emptied it, the next query would be a SIGBUS."""
        path = f"{self._path}-shm"
        with suppress(FileNotFoundError):
            if self._connection and os.path.getsize(path) < _SHARED_BYTES:
                os.truncate(path, _SHARED_BYTES)  # closing a descriptor would drop SQLite's locks

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    @contextmanager
    def _opening(self, inode: int | None) -> Iterator[sqlite3.Connection]:
        """Keeps the connection only if its first use succeeds.

        On a full disk SQLite cannot make its shared memory. Refilling that would leave a file with
        no blocks behind it, which is a SIGBUS too.
        """
        uri = f"{self._path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        self._inode = inode
        try:
            connection.executescript(_PRAGMAS)
            yield connection
        except BaseException:
            connection.close()
            raise
        self._connection = connection
