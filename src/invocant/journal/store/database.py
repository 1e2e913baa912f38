"""Connections, transactions and the format's version. All that differs between SQLite and PostgreSQL is here."""

import os
import random
import re
import sqlite3
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import sqlalchemy as sa

from invocant.errors import StoreError, UsageError
from invocant.journal.store import schema

TIMEOUT = 30.0  # seconds to wait for a lock or a connection
POOL = 8
MIGRATIONS = Path(__file__).with_name("migrations")

_lock = threading.Lock()
_migrating = threading.Lock()  # Alembic keeps its context in globals
_open: "weakref.WeakValueDictionary[str, Database]" = weakref.WeakValueDictionary()
_recent: "deque[Database]" = deque(maxlen=4)  # any other closes when its last user lets go
_forking = ExitStack()


def connect(location: str, create: bool) -> "Database":
    if not location or "\0" in location:
        raise UsageError("A store is a file's path or a postgresql:// URL; this one is empty or holds a NUL")
    kind = PostgreSQL if re.match(r"[\w+]+://", location) else SQLite
    if kind is SQLite:
        location = os.path.realpath(os.path.expanduser(location))
    with _lock:
        database = _open.get(location)
        if database is None or database.retire_if_moved():
            database = _open[location] = kind(location, create)
        if database not in _recent:
            _recent.append(database)
    database.prepare(create)
    return database


class Database:
    clock: ClassVar[sa.ColumnElement[float]]  # seconds since 1970, by the database
    shared: ClassVar[bool]  # whether other machines can reach it

    def __init__(self, name: str, url: str, **options: Any):
        self.name = name  # never holds a password
        self.engine = sa.create_engine(
            url, poolclass=sa.QueuePool, pool_size=POOL, max_overflow=0, pool_timeout=TIMEOUT, **options
        )
        self._adopted = False
        self._idle: dict[bool, sa.Connection] = {}  # kept out of the pool, by whether they write
        weakref.finalize(self, _disconnect, self.engine, self._idle)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement sees the latest commit."""
        with self._errors(), self._connection(write=False) as connection:
            yield connection

    @contextmanager
    def write(self, sync: bool) -> Iterator[sa.Connection]:
        """A transaction. With `sync`, it and all before it are on disk when the block ends."""
        with self._errors(), self._connection(write=True) as connection:
            self._begin(connection, sync)
            yield connection
            connection.commit()

    def insert_new(self, table: sa.Table) -> Any:
        return _insert_new(self.engine.name, table)

    def prepare(self, create: bool) -> None:
        """Check the format, and bring the tables up to date."""
        with suppress(StoreError), self.read() as connection:
            if self._adopted and connection.exec_driver_sql(_VERSION).scalar() == str(schema.VERSION):
                return
        with self.read() as connection:
            version = self._version(connection)
        if not version and not create:
            raise StoreError(f"There is no store at {self.name}")
        self._adopt()
        self._adopted = True
        if version == schema.VERSION:
            return
        from alembic import command, config

        with _migrating, self.write(sync=True) as connection:
            self.lock(connection, exclusive=True)
            if self._version(connection) < schema.VERSION:
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
                command.upgrade(settings, str(schema.VERSION))

    def _version(self, connection: sa.Connection) -> int:
        tables = sa.inspect(connection).get_table_names()
        if schema.VERSION_TABLE not in tables:
            if tables and not self.shared:
                raise StoreError(f"{self.name} is another program's database, not an Invocant store")
            return 0
        found = str(connection.exec_driver_sql(_VERSION).scalar())
        if not found.isdecimal():
            raise StoreError(f"The store at {self.name} is damaged: its format version is {found!r:.40}")
        if int(found) > schema.VERSION:
            raise StoreError(
                f"The store at {self.name} has format {found}, newer than the {schema.VERSION} "
                "that this version reads: upgrade Invocant"
            )
        return int(found)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
            # Not chained: the original quotes the statement's parameters, which are the user's data.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise StoreError(f"The store at {self.name} failed: {cause}") from None

    @contextmanager
    def _connection(self, write: bool) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            yield connection

    def _begin(self, connection: sa.Connection, sync: bool) -> None:
        raise NotImplementedError

    def _adopt(self) -> None:
        """Apply lasting settings, now that the database is known to be ours to change."""

    def lock(self, connection: sa.Connection, exclusive: bool) -> None:
        """Take the store-wide lock until the transaction ends, if writing has not taken it already."""

    def scrub(self) -> None:
        """Remove what deleted rows left behind, where a client can."""

    def retire_if_moved(self) -> bool:
        return False

    def pause(self, stack: ExitStack) -> None:
        """Get ready for a fork of the process."""


class SQLite(Database):
    clock = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    shared = False

    def __init__(self, location: str, create: bool):
        self._path = path = Path(location)
        # One reader and one writer at a time: threads queue here, not in SQLite's sleeping busy handler.
        self._turns = threading.Lock(), threading.Lock()
        super().__init__(location, "sqlite://", creator=partial(self._open, path), pool_use_lifo=True)
        with self._errors():
            if create and not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(0o600)
            self._file = self._identity()
            if not self._file:
                raise StoreError(f"There is no store at {location}")
            if not path.is_file() or path.stat().st_size == 1:  # SQLite would take one byte for an empty file
                raise OSError("it is not a database file")

    @staticmethod
    def _open(path: Path) -> sqlite3.Connection:
        uri = f"{path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, timeout=TIMEOUT, uri=True, isolation_level=None, check_same_thread=False)
        connection.executescript("PRAGMA secure_delete=ON; PRAGMA fullfsync=ON; PRAGMA journal_size_limit=16777216")
        connection.execute("PRAGMA cache_size=-128")  # KiB; the system caches the file too, once for all connections
        return connection

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    @contextmanager
    def _connection(self, write: bool) -> Iterator[sa.Connection]:
        if not self._turns[write].acquire(timeout=TIMEOUT):
            raise TimeoutError("database is locked")
        try:
            if self._identity() != self._file:
                raise OSError("its file was deleted or replaced while open")
            # Each turn keeps its connection, since taking one from the pool costs more than most statements do.
            connection = self._idle.pop(write, None) or self.engine.connect()
            try:
                yield connection
                connection.rollback()
            except BaseException:
                connection.close()
                raise
            self._idle[write] = connection
        finally:
            self._turns[write].release()

    def _begin(self, connection: sa.Connection, sync: bool) -> None:
        driver: Any = connection.connection.driver_connection
        driver.execute("PRAGMA synchronous=FULL" if sync else "PRAGMA synchronous=NORMAL")
        connection.begin()
        driver.execute("BEGIN IMMEDIATE")

    def _adopt(self) -> None:
        with self._errors():
            if not self._path.stat().st_size:
                self._path.chmod(0o600)  # the log and its index take the file's mode
        self._insist("PRAGMA journal_mode=WAL")

    def scrub(self) -> None:
        # secure_delete zeroes a row, but not the copies left when SQLite moved it between pages.
        with self._errors(), self._connection(write=True) as connection:
            connection.exec_driver_sql("VACUUM")
        self._insist(_EMPTY_LOG)

    def _insist(self, pragma: str) -> None:
        """These pragmas can report a lock without having waited for it."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                with self._errors(), self._connection(write=True) as connection:
                    if connection.exec_driver_sql(pragma).scalar() == 1:
                        raise TimeoutError("database is locked by a reader")
                return
            except StoreError as error:
                if "locked" not in str(error) or time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(0, 0.05))  # at random, so that two processes do not keep meeting

    def retire_if_moved(self) -> bool:
        with self._errors():
            if self._identity() == self._file:
                return False
        with self._turns[0], self._turns[1], suppress(sa.exc.SQLAlchemyError):
            self._file = (-1, -1)  # the inode's number may be used again
            # The old file's log still has the name that the new file will look for, and would corrupt it.
            _put_back(self._idle)
            if self.engine.pool.checkedin():  # type: ignore[attr-defined]
                with self.engine.connect() as connection:
                    connection.exec_driver_sql(_EMPTY_LOG)
        self.engine.dispose()
        return True

    def pause(self, stack: ExitStack) -> None:
        # A child that inherits an open connection believes that it holds the parent's file locks.
        for turn in self._turns:
            stack.enter_context(turn)
        _disconnect(self.engine, self._idle)


class PostgreSQL(Database):
    clock = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    shared = True

    def __init__(self, location: str, create: bool):
        scheme, _, rest = location.partition("://")
        if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
            raise UsageError(f"A store is a file's path or a postgresql:// URL, not a {scheme}:// URL")
        try:
            import psycopg
        except ImportError:
            raise StoreError("A PostgreSQL store needs: pip install 'invocant[postgres]'") from None
        given = None
        # libpq quotes what it cannot parse, and reads a password with a bare @ or / as a host's name.
        if not re.search("[@/].*@", rest):
            with suppress(psycopg.Error, UnicodeError):
                given = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
        if given is None:
            raise UsageError("The store's PostgreSQL URL is malformed; percent-encode any @, / or % in its values")
        patience = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30000}
        super().__init__(
            f"postgresql://{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}",
            "postgresql+psycopg://",
            connect_args={**patience, "client_encoding": "utf8", **given},
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
        )

    def _begin(self, connection: sa.Connection, sync: bool) -> None:
        # The idle limit frees the rows that a frozen process has locked.
        connection.exec_driver_sql(
            f"SELECT set_config('synchronous_commit', '{'on' if sync else 'off'}', true),"
            f" set_config('lock_timeout', '{TIMEOUT}s', true),"
            f" set_config('idle_in_transaction_session_timeout', '{TIMEOUT}s', true)"
        )

    def lock(self, connection: sa.Connection, exclusive: bool) -> None:
        function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        connection.exec_driver_sql(f"SELECT {function}({int.from_bytes(b'invocant')})")


_VERSION = f"SELECT version_num FROM {schema.VERSION_TABLE}"
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"


@cache
def _insert_new(dialect: str, table: sa.Table) -> Any:
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table).on_conflict_do_nothing()


def _put_back(idle: dict[bool, sa.Connection]) -> None:
    for write in list(idle):
        if connection := idle.pop(write, None):
            connection.close()


def _disconnect(engine: sa.Engine, idle: dict[bool, sa.Connection]) -> None:
    _put_back(idle)
    engine.dispose()


def _before_fork() -> None:
    _lock.acquire()
    _forking.enter_context(_migrating)
    for database in list(_open.values()):
        database.pause(_forking)


def _after_fork() -> None:
    _forking.close()
    _lock.release()


def _in_child() -> None:
    _after_fork()
    for database in list(_open.values()):
        database.engine.dispose(close=False)


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
