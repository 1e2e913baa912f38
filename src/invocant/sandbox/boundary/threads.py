"""Databases that belong to one thread, when a tool runs in another."""

import functools
import sys
from typing import Any
from weakref import WeakKeyDictionary

from invocant.blocks import entered
from invocant.errors import UsageError

_REMEDY = (
    "Open it with sqlite3.connect(..., check_same_thread=False), or with create_engine(..., poolclass=StaticPool, "
    'connect_args={"check_same_thread": False}). Under ainvoke, a tool that is `async def` runs in your own thread.'
)
FOR_CALLER = f"ran in another thread than the one that its SQLite database belongs to. {_REMEDY}"
FOR_MODEL = "uses a database that belongs to one thread. Call it directly, not from threads or invoke_many"
_used_by_tool: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()  # the pools that have an in-memory database


class EmptyDatabase(UsageError):
    """An in-memory engine was about to give this thread a new, empty database."""


def is_wrong_thread(error: BaseException | None) -> bool:
    for _ in range(10):
        if error is None:
            break
        if isinstance(error, EmptyDatabase):
            return True
        if type(error).__module__ == "sqlite3" and "same thread" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def guard_engines(within: type) -> None:
    """Call before a tool runs. `within` is the option that is entered while one does."""
    if "sqlalchemy.pool" in sys.modules:
        _listen(within)


@functools.cache
def _listen(within: type) -> None:
    from sqlalchemy import event
    from sqlalchemy.pool import SingletonThreadPool

    def connected(connection: Any, record: Any) -> None:
        pool = record._ConnectionRecord__pool
        if type(connection).__module__ != "sqlite3" or not _is_empty_memory(connection):
            return
        in_tool = any(isinstance(option, within) for option in entered.get())
        if pool._all_conns and (in_tool or _used_by_tool.get(pool)):
            raise EmptyDatabase(f"This engine's in-memory database is in another thread. {_REMEDY}")
        _used_by_tool[pool] = in_tool

    event.listen(SingletonThreadPool, "connect", connected)


def _is_empty_memory(connection: Any) -> bool:
    _, _, file = connection.execute("PRAGMA database_list").fetchone()
    return not file and not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
