"""Reads host objects, field by field, into marks."""

import enum
import functools
import io
import re
import types
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from invocant.replay.identity.digests import CODEC, Marks, differing, is_secret, mark_of
from invocant.replay.identity.objects import BUILTIN_DATA, attributes, is_inert, is_library, is_ours
from invocant.values import codec, kinds

MAX_DEPTH = 4  # objects within objects
MAX_ITEMS = 1_000  # that a glance reads of one field
_ADDRESS = re.compile(r"0x[0-9a-f]+|id='\d+'")


class Address(NamedTuple):
    """Of an object among a call's inputs. It is the same in each process."""

    place: str
    occurrence: int  # the items of a collection share a place


class Fields:
    """A glance at some host objects, which is cheap enough to repeat after each tool call."""

    max_depth = MAX_DEPTH

    def __init__(self, objects: list[tuple[str, Any]]) -> None:
        self.skimmed: list[tuple[str, Any]] = []  # what is too large or too deep for a glance
        self.unseen: list[tuple[str, Any]] = []  # objects that hold more than their marks say
        self.cost = 0
        self._objects = objects
        self._marks: Marks = {}
        self._holders: list[tuple[str, Any]] = []  # each object that was read
        self._scalars: dict[tuple[int, str], Any] = {}  # by the id of the holder, and the name
        self._above: list[int] = []  # the objects that lead to the one being read
        self._room = 0
        for place, item in objects:
            self._read(place, item)

    def marks(self) -> Marks:
        return self._marks

    @property
    def is_large(self) -> bool:
        return self.cost > MAX_ITEMS

    def scalars(self) -> dict[str, Any]:
        """The texts and numbers of the objects that have a place to themselves."""
        places = {id(holder): place for place, holder in reversed(self._holders) if "[]" not in place}
        return {f"{places[key]}.{name}": value for (key, name), value in self._scalars.items() if key in places}

    def changes(self) -> set[str]:
        """The places that a new glance finds otherwise."""
        return differing(self._marks, Fields(self._objects).marks())

    def holder_at(self, address: Address) -> Any:
        return self._by_address.get(address)

    def address_of(self, item: Any) -> Address | None:
        return self._addresses.get(id(item))

    @functools.cached_property
    def _by_address(self) -> dict[Address, Any]:
        found = {}
        counts: Counter[str] = Counter()
        for place, holder in self._holders:
            found[Address(place, counts[place])] = holder
            counts[place] += 1
        return found

    @functools.cached_property
    def _addresses(self) -> dict[int, Address]:
        return {id(holder): address for address, holder in reversed(self._by_address.items())}

    def _read(self, place: str, item: Any) -> None:
        if id(item) in self._above:
            return
        if len(self._above) >= self.max_depth:
            self.skimmed.append((place, item))
            return
        self._above.append(id(item))
        self._holders.append((place, item))
        try:
            for name, part in list(self._parts_of(place, item)):
                if not is_secret(name, part):
                    self._add(f"{place}.{name}", part)
                    if type(part) in (str, float):
                        self._scalars[id(item), name] = part
                elif part is not None:
                    self.unseen.append((place, item))
        except Exception:  # its own code has failed, or another thread is changing it
            self.unseen.append((place, item))
        finally:
            self._above.pop()

    def _add(self, place: str, part: Any) -> None:
        def refer(item: Any) -> Any:
            if isinstance(item, enum.Enum):
                return repr(item)
            self._read(place if item is part else f"{place}[]", item)
            return None

        self._room = MAX_ITEMS
        sample = self._sample(part)
        self.cost += 1 + MAX_ITEMS - self._room
        if self._room < 0:
            self.skimmed.append((place, part))
        try:
            data = codec.encode(sample, refer, version=CODEC)
        except codec.Untransferable:
            self.unseen.append((place, part))
            data = b""
        self.cost += len(data) // 1_000
        self._marks[place] = mark_of(self._marks.get(place, b"") + data, part)

    def _sample(self, value: Any, depth: int = 0) -> Any:
        """The value, or its size and its start: an object may hold gigabytes, and many calls may share it."""
        kind = type(value)
        is_data = kinds.is_data(kind)
        if is_data and getattr(value, "shape", None):  # an array or a table
            self._room -= len(value)
            return value.shape, value[:MAX_ITEMS]
        is_mapping = isinstance(value, dict) and is_data
        if not (is_mapping or kind in (list, tuple) or (kind in (set, frozenset) and len(value) > MAX_ITEMS)):
            return value
        room = max(self._room, 0) if depth < 10 and kind not in (set, frozenset) else 0
        self._room -= len(value)
        return len(value), [self._sample(item, depth + 1) for item in islice(_items(value), room)]

    def _parts_of(self, place: str, item: Any) -> Iterator[tuple[str, Any]]:
        kind = type(item)
        if isinstance(item, type | types.ModuleType):
            yield "__name__", item.__name__
        elif isinstance(item, functools.partial):
            yield "func", item.func
            yield from ((f"args[{number}]", argument) for number, argument in enumerate(item.args))
            yield from item.keywords.items()
        elif isinstance(item, types.MethodType | types.BuiltinMethodType):
            yield "__name__", item.__name__
            yield "__self__", item.__self__
        elif isinstance(item, types.FunctionType):
            yield from self._parts_of_function(place, item)
        else:
            yield "__class__", kind.__name__
            yield from self._parts_of_instance(place, item)

    def _parts_of_function(self, place: str, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        yield "__name__", function.__name__
        if is_library(module := function.__globals__.get("__name__", "")):
            if is_ours(module):
                self.unseen.append((place, function))
            yield "__wrapped__", getattr(function, "__wrapped__", None)
            return
        yield from closure_of(function)
        used = (function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__)
        if not all(callable(value) or isinstance(value, types.ModuleType) for value in used):
            self.unseen.append((place, function))

    def _parts_of_instance(self, place: str, item: Any) -> Iterator[tuple[str, Any]]:
        kind: Any = type(item)
        if (state := getattr(item, "__dict__", {}).get("_sa_instance_state")) and state.identity:
            # SQLAlchemy loads and drops the other attributes of a row as it goes.
            yield "id", state.identity[0] if len(state.identity) == 1 else state.identity
            return
        for base in BUILTIN_DATA:
            if isinstance(item, base):
                yield "__value__", base(item)
        if not is_library(kind.__module__) or kinds.field_names(kind) is not None:  # as the marks on record were taken
            yield from attributes(item)
        elif isinstance(item, io.BytesIO | io.StringIO):
            yield "__value__", item.getvalue()
            yield "__position__", item.tell()
        elif isinstance(item, types.GeneratorType):
            self.unseen.append((place, item))
        elif kind.__eq__ is not object.__eq__:
            yield "__value__", _value_of(item)
        elif is_inert(item):
            yield from attributes(item)
        else:
            # A client, a connection or the like. What lies deeper in it differs from one process to the next.
            self.unseen.append((place, item))
            if len(self._above) == 1 or isinstance(item, io.IOBase):
                yield "__repr__", _ADDRESS.sub("", repr(item))
            if isinstance(item, io.IOBase) and not item.closed and item.seekable() and not item.writable():
                yield "__position__", position_of(item)
            if len(self._above) == 1 and not kind.__module__.startswith("invocant."):
                yield from ((name, value) for name, value in attributes(item) if not name.startswith("_"))


class _InFull(Fields):
    """A reading that leaves out nothing for its size or depth."""

    max_depth = 50

    def __init__(self, value: Any) -> None:
        super().__init__([])
        self._seen: dict[int, Any] = {}
        self._add("", value)

    def _read(self, place: str, item: Any) -> None:
        if id(item) not in self._seen:
            self._seen[id(item)] = item
            super()._read(place, item)

    def _sample(self, value: Any, depth: int = 0) -> Any:
        return value


class _Shallow(Fields):
    def _read(self, place: str, item: Any) -> None:
        pass


def shallow_mark(value: Any) -> bytes:
    """Of a glance at the value's own data, whatever the objects in it hold."""
    glance = _Shallow([])
    glance._add("", value)
    return glance.marks()[""]


def in_full(value: Any) -> bytes:
    """One mark for all of what a glance has skimmed."""
    return mark_of(repr(sorted(_InFull(value).marks().items())).encode())


def closure_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """What it closes over, and its defaults."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet bound
            yield name, cell.cell_contents
    names = code.co_varnames[: code.co_argcount]
    yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def position_of(stream: io.IOBase) -> int | None:
    with suppress(OSError):  # a text file does not tell while it is being looped over
        return stream.tell()
    return None


def _items(collection: Any) -> Any:
    return collection.items() if isinstance(collection, dict) else collection


def _value_of(item: Any) -> Any:
    """What a library's object that compares by value is made of."""
    if isinstance(item, Sequence):
        return list(item)
    try:
        return item.__reduce_ex__(2)[1:3]
    except Exception:
        return _ADDRESS.sub("", repr(item))
