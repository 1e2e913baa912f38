"""Copies of parts of host objects. A write to one would be lost, so it fails."""

import dataclasses
import hashlib
import sys
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from invocant.values import codec, kinds
from invocant.values.sharing import DICTS

LOST_WRITE = (
    "this is a copy of part of a host object, so a change would not reach it. "
    "Use the object's methods, or copy the value, change it and assign it back"
)
_WRITES = """__setitem__ __delitem__ append extend insert remove pop clear sort reverse popitem setdefault update add
    discard difference_update intersection_update symmetric_difference_update"""


class ReadOnly:
    """A list, dict or set that refuses writes. Copies of it are ordinary."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        thawed = thaw(self)
        return type(thawed), (thawed,)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(LOST_WRITE)


def _read_only_class(base: type) -> type:
    members: dict[str, Any] = {name: _refuse for name in _WRITES.split() if hasattr(base, name)}
    # `obj.items += [x]` then makes a new value and assigns it, which does reach the host.
    for op in ("add", "mul", "or", "and", "sub", "xor"):
        if hasattr(base, f"__{op}__"):
            members[f"__i{op}__"] = getattr(base, f"__{op}__")
    return type(base.__name__, (ReadOnly, base), members)


_READ_ONLY: dict[type, Any] = {base: _read_only_class(base) for base in (list, dict, set)}


def thaw(value: ReadOnly) -> Any:
    return type(value).__bases__[1](value)


def freeze(value: Any) -> Any:
    """A list, dict, set or array, but not what it holds. Checkpoints name this function."""
    if type(value) in _READ_ONLY:
        return _READ_ONLY[type(value)](value)
    value.flags.writeable = False
    return value


def is_frozen_array(value: Any) -> bool:
    return _is_plain_array(value) and not value.flags.writeable


def _is_plain_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and not value.dtype.hasobject


class _Watched(NamedTuple):
    copy: Any
    digest: bytes


class Guard:
    """Freezes the copies that can be frozen, and watches the others for as long as model code has them."""

    def __init__(self, refer: Any) -> None:
        self._refer = refer
        self._watched: dict[int, _Watched] = {}  # by the id of the copy

    def lock(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in kinds.ATOMS or "_traits" in vars(cls):  # or a reference
            return value
        if cls is list:
            return freeze(self._lock_all(value))
        if cls is dict:
            return freeze(dict(zip(value, self._lock_all(value.values()), strict=True)))
        if cls is set or _is_plain_array(value):
            return freeze(value)
        if issubclass(cls, tuple):
            return tuple.__new__(cls, self._lock_all(value))
        # Its parts are locked too, since model code may keep one of those and drop the whole.
        is_record = dataclasses.is_dataclass(cls)
        if is_record:
            vars(value).update({name: self.lock(getattr(value, name)) for name in kinds.field_names(cls) or ()})
        elif cls in DICTS:
            for key, item in list(value.items()):
                value[key] = self.lock(item)
        elif cls is deque:
            value = deque(self._lock_all(value), value.maxlen)
        if is_record or cls.__hash__ is None:
            self.watch(value)
        return value

    def _lock_all(self, items: Any) -> list[Any]:
        return list(items) if kinds.ATOMS.issuperset(map(type, items)) else [self.lock(item) for item in items]

    def watch(self, copy: Any) -> None:
        self._watched[id(copy)] = _Watched(copy, self._digest(copy))

    def watches(self, value: Any) -> bool:
        return id(value) in self._watched

    @property
    def is_watching(self) -> bool:
        return bool(self._watched)

    def check(self) -> None:
        """At the end of a cell: fail if it changed a copy."""
        has_changed = False
        for key, watched in self._watched.copy().items():
            if (digest := self._digest(watched.copy)) != watched.digest:
                has_changed = True
                self._watched[key] = _Watched(watched.copy, digest)
            elif sys.getrefcount(watched.copy) <= 2:  # nothing else holds it
                self._watched.pop(key, None)
        if has_changed:
            raise TypeError(LOST_WRITE)

    def _digest(self, copy: Any) -> bytes:
        with suppress(codec.Untransferable):
            return hashlib.sha256(codec.encode(copy, self._refer)).digest()
        return b""  # it came from the host, so something has been put in it
