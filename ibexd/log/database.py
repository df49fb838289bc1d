"""The index's file, which several processes share and any of them may replace."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ibexd.log import schema

INDEX_NAME = "index.sqlite"
# SQLite gives these the same code as a mistake in a query, which must not cost the index.
_DAMAGE_MESSAGES = ("no such ", "unsupported file format", "invalid fts5 file format", "vtable ")


def is_damage(error: sqlite3.Error) -> bool:
    """Whether rebuilding would help, as it would not with a full disk."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return True
    return str(error).startswith(_DAMAGE_MESSAGES)


@contextmanager
def index_lock(folder: Path, *, wait: bool) -> Iterator[bool]:
    """The right to change the index, if it is to be had. The kernel frees a dead holder's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held
    finally:
        os.close(descriptor)


class IndexFile:
    """A connection that follows the file when it is deleted and made anew."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / INDEX_NAME
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def connect(self) -> sqlite3.Connection | None:
        """None while there is no index of this version."""
        inode = self._current_inode()
        if inode != self._inode:
            self.close()
        if self._connection is None and inode is not None:
            self._connection, self._inode = self._open(), inode
            if self._connection.execute("PRAGMA user_version").fetchone() != (schema.VERSION,):
                self.close()
        return self._connection

    def create(self) -> sqlite3.Connection:
        """Starts an empty index. The caller holds the lock."""
        self.discard()
        self._path.touch(0o600)
        if os.geteuid() == 0:  # `sudo ibexd logs` must not lock the service out
            owner = self._path.parent.stat()
            os.chown(self._path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        self._connection, self._inode = self._open(), self._current_inode()
        self._connection.execute("PRAGMA synchronous = OFF")  # nothing to lose yet
        schema.create_tables(self._connection)
        self._connection.execute("PRAGMA synchronous = NORMAL")
        return self._connection

    def discard(self) -> None:
        """Deletes the index. The caller holds the lock."""
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def is_current(self) -> bool:
        return self._inode in (None, self._current_inode())

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._inode = None

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        connection.executescript(
            """
            PRAGMA synchronous = NORMAL;
            PRAGMA secure_delete = ON;  -- pruned words leave the disk
            PRAGMA temp_store = MEMORY;
            PRAGMA journal_size_limit = 16777216;
            """
        )
        return connection
