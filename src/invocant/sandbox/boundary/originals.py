"""Records as the host had them, to tell which fields model code has changed."""

import enum
import hashlib
from collections.abc import Callable
from typing import Any

from invocant.sandbox.boundary.classes import path_of
from invocant.values import codec, records
from invocant.values.kinds import ATOMS

Fields = dict[str, Any]
Prints = dict[str, Any]  # by field: a short scalar itself, or a digest in a tuple
IsCopy = Callable[[Any], object]  # whether an object is a record that crosses as its fields
_SHORT = 64


class Originals:
    def __init__(self) -> None:
        self._known: dict[tuple[type, bytes], Prints] = {}

    def note(self, kind: type, prints: Prints) -> bytes:
        token = _token(kind, prints)
        self._known[kind, token] = prints
        return token

    def has(self, kind: type, prints: Prints) -> bool:
        return (kind, _token(kind, prints)) in self._known

    def get(self, kind: type, token: bytes) -> Prints | None:
        return self._known.get((kind, token))


def _token(kind: type, prints: Prints) -> bytes:
    """The same after a restart, so that the inputs are known again."""
    return _digest(codec.encode((path_of(kind), prints), repr))


def prints_of(fields: Fields, is_copy: IsCopy) -> Prints:
    def refer(item: Any) -> Any:
        has_contents = isinstance(item, enum.Enum) or is_copy(item)
        return path_of(type(item)), records.contents(item) if has_contents else None

    return {
        name: value if _is_short(value) else (_digest(codec.encode(value, refer)),) for name, value in fields.items()
    }


def differing(before: Prints, now: Prints) -> list[str]:
    both = before.keys() & now.keys()
    same = {name for name in both if repr(before[name]) == repr(now[name])}  # to `==`, 1 is 1.0 and NaN is not NaN
    return [name for name in before | now if name not in same]


def _is_short(value: Any) -> bool:
    if type(value) in (str, bytes):
        return len(value) <= _SHORT
    return value.bit_length() <= _SHORT if type(value) is int else type(value) in ATOMS


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
