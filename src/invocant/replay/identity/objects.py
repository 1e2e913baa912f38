"""What kind of host object something is: the program's own, a library's that holds only data, or a client."""

import enum
import functools
import gc
import re
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from invocant.values import kinds

MAX_INERT = 10_000  # parts of a library's object
BUILTIN_DATA: tuple[Any, ...] = (dict, list, tuple, set, frozenset, str, bytes, float, int)
CONTAINERS = (list, deque, dict, set)
ABSENT: Any = ...  # the value of an attribute that is not set
_CODE = (type, types.ModuleType, types.FunctionType, enum.Enum, re.Pattern)
programs: set[str] = set()  # the packages that have made a `Run`, which are no libraries even if they are installed


def is_ours(module: str) -> bool:
    return not is_library(module) or module.partition(".")[0] in programs


def is_open(kind: type) -> bool:
    """Whether its attributes say all that an instance is: it is a record, or the program's own class."""
    return is_ours(kind.__module__) or kinds.field_names(kind) is not None


def is_client(item: Any) -> bool:
    """Whether it is a library's connection, lock or the like, whose state ends with the process."""
    kind: Any = type(item)
    if kind.__module__ == "unittest.mock":
        return True
    return not (is_open(kind) or kinds.is_data(kind) or kind.__eq__ is not object.__eq__ or is_inert(item))


@functools.lru_cache(1_000)
def can_rebuild(kind: type) -> bool:
    is_plain = all(base in (object, tuple) or not _is_built_in(base) for base in kind.__mro__)
    return is_open(kind) and is_plain and not hasattr(kind, "_sa_class_manager")


def plain(value: Any) -> Any:
    """A container's items in one of the built-in kind. Any other value as it is."""
    return next((base(value) for base in CONTAINERS if isinstance(value, base)), value)


def state_of(item: Any) -> dict[str, Any] | None:
    kind: type = type(item)
    return dict(attributes(item)) if can_rebuild(kind) else None


def is_inert(item: Any) -> bool:
    """Whether a library's object holds only data, as an e-mail does, and no lock, socket or handle."""
    if not hasattr(item, "__dict__") or type(item).__module__.startswith("invocant."):
        return False
    waiting = [item]
    seen: set[int] = set()
    while waiting and len(seen) < MAX_INERT:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, _CODE):
            continue
        seen.add(id(part))
        if type(part) in (dict, list, tuple, set, frozenset) or _is_written_in_python(type(part)):
            waiting += gc.get_referents(part)
        elif not (type(part) in kinds.ATOMS or kinds.is_data(type(part))):
            return False
    return not waiting


def _is_written_in_python(kind: type) -> bool:
    return all(base in (object, *BUILTIN_DATA) or not _is_built_in(base) for base in kind.__mro__)


def _is_built_in(kind: type) -> bool:
    return bool(kind.__flags__ & 1 << 8)  # the flag of an immutable type, which only C can define


def attributes(item: Any) -> Iterator[tuple[str, Any]]:
    yield from list(getattr(item, "__dict__", {}).items())
    kind: type = type(item)
    for name, slot in _slots_of(kind):
        with suppress(AttributeError):  # not set
            yield name, slot.__get__(item)


@functools.lru_cache(1_000)
def _slots_of(kind: type) -> list[tuple[str, Any]]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    slots = (member for member in members if isinstance(member[1], types.MemberDescriptorType))
    return [(name, slot) for name, slot in slots if name != "__pydantic_fields_set__"]


@functools.cache
def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package == "invocant" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages" in file or file.startswith(sysconfig.get_path("purelib"))
