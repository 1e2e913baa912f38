"""Finds the state that belongs to one thread, such as an open transaction, which a tool in another would miss."""

import contextvars
import gc
import sys
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

# What these keep for each thread is their own bookkeeping, and nearly every program has some.
_UNRELATED = {"anyio", "asyncio", "click", "filelock", "hypothesis", "ipykernel", "litellm", "rich", "sniffio", "typer"}
_LOCK = type(threading.RLock())
_known: dict[bool, WeakValueDictionary[int, Any]] = {False: WeakValueDictionary(), True: WeakValueDictionary()}


class ThreadState:
    """All that can hold such state in this process. Python lists it nowhere, so this takes a pass over the heap."""

    def __init__(self) -> None:
        main = threading.main_thread()
        scoped = getattr(sys.modules.get("sqlalchemy.orm"), "scoped_session", None)
        registries = _family(scoped) if scoped else set()
        locals_ = _family(threading.local)
        found: list[Any] = gc.get_referrers(*locals_, *registries, _LOCK, type(main))
        self._locals = _related([item for item in found if type(item) in locals_])
        self._locks: list[Any] = [item for item in found if type(item) is _LOCK]
        # A session that a tool begins in another thread would never be committed. And `gc.freeze` hides objects.
        is_frozen = not any(item is main for item in found)
        self._binds_all = is_frozen or any(type(item) in registries for item in found)

    def binds_this_thread(self) -> bool:
        return (
            self._binds_all
            or any(map(_values_of, self._locals))
            or any(lock._is_owned() for lock in self._locks)
            or any(variable.name == "asgiref.local" for variable in contextvars.copy_context())
        )

    def is_in_use_here(self) -> bool:
        """For a thread of ours: whether code in it has set a value, or has begun a transaction and not ended it."""
        blank = [local for local in self._locals if type(local).__init__ is threading.local.__init__]
        return any(_is_in_use(value) for local in blank for value in _values_of(local))


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, type.__subclasses__(kind)))


def _values_of(local: Any) -> list[Any]:
    with suppress(Exception):  # a subclass runs its `__init__` in each thread that looks
        return list(threading.local.__getattribute__(local, "__dict__").values())
    return []


def _is_in_use(value: Any) -> bool:
    """Django's connections have the first attribute, and those of SQLAlchemy and sqlite3 the second."""
    is_open = getattr(value, "in_atomic_block", getattr(value, "in_transaction", value is not None))
    return bool(is_open() if callable(is_open) else is_open)


def _related(locals_: list[Any]) -> list[Any]:
    """Without the unrelated ones. Finding a plain one's owner takes further passes, so the answer is kept."""
    locals_ = [local for local in locals_ if _package_of(local) not in {*_UNRELATED, "invocant"}]
    if new := {id(local): local for local in locals_ if not any(id(local) in known for known in _known.values())}:
        unrelated = _held_by_unrelated(list(new.values()))
        for key, local in new.items():
            _known[key not in unrelated][key] = local
    return [local for local in locals_ if id(local) in _known[True]]


def _held_by_unrelated(items: list[Any], depth: int = 2) -> set[int]:
    """The ids of what such a package or its objects hold, through so many dicts, and no other module names."""
    holders = gc.get_referrers(*items)
    owners = [holder for holder in holders if _package_of(holder) in _UNRELATED]
    dicts = [holder for holder in holders if type(holder) is dict and not _package_of(holder)]
    others = [holder for holder in holders if type(holder) is dict and _package_of(holder) not in {*_UNRELATED, ""}]
    if depth and dicts:
        owned = _held_by_unrelated(dicts, depth - 1)
        owners += [holder for holder in dicts if id(holder) in owned]
    return set(map(id, gc.get_referents(*owners))) - set(map(id, gc.get_referents(*others)))


def _package_of(item: Any) -> str:
    """Of an object's class, or of the module whose globals these are."""
    module = item.get("__name__") if type(item) is dict else getattr(type(item), "__module__", "")
    return module.partition(".")[0] if type(module) is str else ""
