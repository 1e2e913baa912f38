"""Makes a database readable when only its main file was granted.

This runs in a fork of the zygote. The host must not open such a file: closing it would drop the locks of the host's
own connections.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

SQLITE, DUCKDB = b"SQLite format 3\0", b"DUCK"
IN_USE = 128  # every SQLite connection holds a shared lock on this byte of the -shm file


class Database(NamedTuple):
    path: str
    suffixes: tuple[str, ...]  # of the files beside it that hold its latest commits
    in_wal_mode: bool = False


def among(paths: Iterable[str]) -> list[Database]:
    found = []
    for path in paths:
        header = _header(path)
        if header.startswith(SQLITE):
            # A leftover journal would be rolled back on connecting, and that is for the database's owner to do.
            in_wal_mode = header[18:20] == b"\2\2" and not os.path.lexists(f"{path}-journal")
            found.append(Database(path, ("-wal", "-shm", "-journal"), in_wal_mode))
        elif header[8:12] == DUCKDB:
            found.append(Database(path, (".wal",)))
    return found


def companions(databases: Iterable[Database]) -> tuple[str, ...]:
    paths = (database.path + suffix for database in databases for suffix in database.suffixes)
    return tuple(path for path in paths if os.path.isfile(path) and not os.path.islink(path))


def to_keep(databases: Iterable[Database], writable: Iterable[str]) -> list[str]:
    """Those that need a connection held for them. In a writable folder, model code's own will do."""
    folders = tuple(folder.rstrip("/") + "/" for folder in writable)
    return [database.path for database in databases if database.in_wal_mode and not database.path.startswith(folders)]


@contextmanager
def connected(paths: Iterable[str]) -> Iterator[None]:
    """Hold a connection to each SQLite database, but no transaction.

    A reader in WAL mode needs the -wal and -shm files. The first connection makes them and the last removes them,
    while the sandbox can read only those that existed when it started.
    """
    with ExitStack() as stack:
        for path in paths:
            stack.callback(_tidy, path)
            _connect(stack, path, "ro")
        yield


def _connect(stack: ExitStack, path: str, mode: str) -> None:
    import sqlite3
    from urllib.parse import quote

    with suppress(sqlite3.Error):  # model code will meet the same error, and can read it
        connection = sqlite3.connect(f"file:{quote(os.fsencode(path))}?mode={mode}", uri=True)
        stack.enter_context(closing(connection))
        connection.execute("pragma schema_version").fetchall()


def _tidy(path: str) -> None:
    """Have SQLite fold in and remove the log, which a read-only connection leaves, unless another still uses it.

    SQLite would go by the lock on the main file, which a process loses whenever it reads that file by other means.
    """
    with suppress(OSError), ExitStack() as stack:
        with open(f"{path}-shm", "r+b") as index:
            fcntl.lockf(index, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, IN_USE)
        _connect(stack, path, "rw")


def _header(path: str) -> bytes:
    # Files in /proc have no size, and reading one can have effects.
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) >= 512:
            with open(path, "rb", buffering=0) as file:
                return file.read(20)
    return b""
