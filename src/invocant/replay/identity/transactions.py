"""Writes that tools have left in an open transaction. A restart rolls them back, though the calls count as made."""

import functools
import re
import sys
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Writes = dict[str, int]  # by the place of a database, how many its open transaction holds

_KINDS = {
    "sqlite3": ("Connection", "Cursor"),
    "sqlalchemy.engine": ("Connection",),
    "sqlalchemy.orm": ("Session",),
}
_WRITE = re.compile(r"\s*(with\b.*\b)?(insert|update|delete|replace|merge)\s", re.IGNORECASE | re.DOTALL)
_rows_written: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by SQLAlchemy's transaction


class Database(NamedTuple):
    place: str
    handle: Any


def kinds_of_database() -> tuple[type, ...]:
    """Of the libraries that the program has imported."""
    modules = ((sys.modules.get(module), names) for module, names in _KINDS.items())
    return tuple(getattr(module, name) for module, names in modules for name in names if hasattr(module, name))


class Transactions:
    """Those that one call's tools can reach."""

    def __init__(self, databases: list[Database], inputs: Container[int]) -> None:
        """`inputs` has the ids of the call's own objects. What is set on a row among them is put back."""
        self._databases = databases
        self._inputs = inputs
        self._before = self._writes()  # which the program makes again

    def added_to(self) -> Writes:
        """Those that are still open, and that have been written to since the call began."""
        now = self._writes()
        self._before = {place: count for place, count in self._before.items() if place in now}
        return {place: count for place, count in now.items() if count > self._before.get(place, 0)}

    def still_holding(self, writes: Writes) -> Writes:
        now = self._writes()
        return {place: count for place, count in writes.items() if now.get(place, 0) >= count}

    def without(self, writes: Writes) -> list[str]:
        """The places that no longer hold these."""
        return sorted(writes.keys() - self.still_holding(writes).keys())

    def _writes(self) -> Writes:
        counts: Counter[str] = Counter()
        for place, handle in self._databases:
            with suppress(Exception):  # it is closed, or another thread is using it
                counts[place] += self._count(handle)
        return dict(+counts)

    def _count(self, handle: Any) -> int:
        if hasattr(handle, "identity_map"):
            return self._in_session(handle)
        if hasattr(handle, "get_transaction"):
            return _in_connection(handle)
        connection = getattr(handle, "connection", handle)
        return int(connection.total_changes) if connection.in_transaction else 0

    def _in_session(self, session: Any) -> int:
        _count_rows_written()
        transaction = session.get_transaction()
        # `session.connection()` would open one.
        connections = {entry[0] for entry in transaction._connections.values()} if transaction else ()
        edited = sum(id(row) not in self._inputs for row in session.dirty)
        return len(session.new) + edited + len(session.deleted) + sum(map(_in_connection, connections))


def _in_connection(connection: Any) -> int:
    _count_rows_written()
    transaction = connection.get_transaction()
    return _rows_written.get(transaction, 0) if transaction and not connection._is_autocommit_isolation() else 0


@functools.cache
def _count_rows_written() -> None:
    """From now on. Most drivers do not say whether a transaction has only read."""
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "after_cursor_execute", named=True)
    def count(conn: Any, statement: str, parameters: Any, executemany: bool, **_: Any) -> None:
        if (transaction := conn.get_transaction()) and _WRITE.match(statement):
            _rows_written[transaction] = _rows_written.get(transaction, 0) + (len(parameters) if executemany else 1)
