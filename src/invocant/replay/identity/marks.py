"""What tells one call from another: a digest of each input, and of each field of the host objects among them.

A mark is filed under its place: `order` for the data of an input, `order.id` for a field, `orders[].id` for that field
of every object in a collection.
"""

import enum
import functools
import hashlib
import io
import re
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from invocant.sandbox.boundary import classes
from invocant.values import codec, kinds, records
from invocant.values.kinds import Kind

Marks = dict[str, bytes]

FORM = ""  # the place of the inputs' names and the return type
WHOLE_NUMBER = b"#"  # starts the mark of an int, which as an id is counted and not drawn at random
MAX_DEPTH = 4  # objects within objects
MAX_ITEMS = 1_000  # that are read of one field of a host object
_SECRET = re.compile(r"(?i)secret|passw|pwd|token|credential|api_?key|auth(?!ors?(\b|_))|cookie|dsn")
_ADDRESS = re.compile(r"0x[0-9a-f]+|id='\d+'")
_BUILTIN_DATA: tuple[Any, ...] = (dict, list, tuple, set, frozenset, str, bytes, float, int)
_SCALARS = (str, int, float, bool, type(None))


def is_field(place: str) -> bool:
    return "." in place


def is_id(place: str) -> bool:
    return place.endswith((".id", "._id", ".pk", ".uuid")) and "[]" not in place


def hash_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def input_of(place: str) -> str:
    return re.split(r"[.\[]", place, maxsplit=1)[0]


def digest_of(marks: Mapping[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(marks.items())).encode()).hexdigest()[:24]


def data_digest(marks: Marks) -> str:
    """Of the inputs' data, whatever their objects hold."""
    return digest_of({place: mark for place, mark in marks.items() if not is_field(place)})


class Identity:
    """The marks of one call, taken before it runs."""

    def __init__(self, inputs: Mapping[str, Any], returns: str) -> None:
        self.paths: list[Path] = []  # among the data, so their content is an input too
        self.objects: list[tuple[str, Any]] = []  # host objects among the data, with their places
        data = {FORM: _mark(repr((sorted(inputs), returns)).encode())}
        for name, value in inputs.items():
            data[name] = _mark(self._data(name, value))
            data |= _labels(name, value)
        self._fields = _Fields(self.objects)
        self.marks: Marks = data | self._fields.marks()
        self.unseen = self._fields.unseen
        self._looks = 0

    def changed(self, at_last: bool = False) -> set[str]:
        """The fields that differ from when the call began. Large objects are looked at ever more seldom."""
        self._looks += 1
        is_due = self._fields.cost <= MAX_ITEMS or self._looks.bit_count() == 1
        if not (self.objects and (is_due or at_last)):
            return set()
        before = self._fields.marks()
        now = _Fields(self.objects).marks()
        return {place for place in before.keys() | now.keys() if before.get(place) != now.get(place)}

    def _data(self, name: str, value: Any) -> bytes:
        def refer(item: Any) -> Any:
            cls = type(item)
            kind = kinds.of(cls)
            if kind is Kind.HISTORY:
                return records.pack_history(item)
            if kind in (Kind.RECORD, Kind.ENUM) or kinds.is_value(cls):
                return classes.path_of(cls), records.contents(item)
            self.objects.append((name if item is value else f"{name}[]", item))
            return None

        def on_path(path: Path) -> Path:
            self.paths.append(path.absolute())
            return self.paths[-1]

        try:
            return codec.encode(value, refer, on_path=on_path)
        except codec.Untransferable:  # the call reports this
            return b""


def _mark(data: bytes, value: Any = None) -> bytes:
    return (WHOLE_NUMBER if type(value) is int else b"-") + hash_of(data)


def _labels(name: str, value: Any) -> Marks:
    """The simple fields of a small dict or a record, which may say what item it stands for."""
    if type(value) is not dict and kinds.field_names(type(value)) is None:
        return {}
    fields = value if type(value) is dict else records.contents(value)
    if not isinstance(fields, dict) or len(fields) > 100:
        return {}
    return {
        f"{name}.{key}": _mark(codec.encode(field, repr), field)
        for key, field in fields.items()
        if type(key) is str and not _SECRET.search(key) and (type(field) in _SCALARS or type(field).__name__ == "UUID")
    }


class _Fields:
    """One reading of some host objects."""

    def __init__(self, objects: list[tuple[str, Any]]) -> None:
        self.unseen: list[tuple[str, Any]] = []  # objects that hold more than their marks say
        self.cost = 0
        self._marks: Marks = {}
        self._above: list[int] = []  # the objects that lead to the one being read
        self._room = 0
        for place, item in objects:
            self._read(place, item)

    def marks(self) -> Marks:
        return self._marks

    def _read(self, place: str, item: Any) -> None:
        if id(item) in self._above:
            return
        if len(self._above) >= MAX_DEPTH:
            self.unseen.append((place, item))
            return
        self._above.append(id(item))
        try:
            for name, part in list(self._parts(place, item)):
                if not _SECRET.search(name):
                    self._add(f"{place}.{name}", part)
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
            self.unseen.append((place, part))
        try:
            data = codec.encode(sample, refer)
        except codec.Untransferable:
            self.unseen.append((place, part))
            data = b""
        self.cost += len(data) // 1_000
        self._marks[place] = _mark(self._marks.get(place, b"") + data, part)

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

    def _parts(self, place: str, item: Any) -> Iterator[tuple[str, Any]]:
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
        if _is_library(function.__globals__.get("__name__", "")):
            yield "__wrapped__", getattr(function, "__wrapped__", None)
            return
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet bound
                yield name, cell.cell_contents
        names = code.co_varnames[: code.co_argcount]
        yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
        yield from (function.__kwdefaults__ or {}).items()
        used = (function.__globals__[name] for name in code.co_names if name in function.__globals__)
        if not all(callable(value) or isinstance(value, types.ModuleType) for value in used):
            self.unseen.append((place, function))

    def _parts_of_instance(self, place: str, item: Any) -> Iterator[tuple[str, Any]]:
        kind: Any = type(item)
        if (state := getattr(item, "__dict__", {}).get("_sa_instance_state")) and state.identity:
            # SQLAlchemy loads and drops the other attributes of a row as it goes.
            yield "id", state.identity[0] if len(state.identity) == 1 else state.identity
            return
        for base in _BUILTIN_DATA:
            if isinstance(item, base):
                yield "__value__", base(item)
        if not _is_library(kind.__module__) or kinds.field_names(kind) is not None:
            yield from _attributes(item)
        elif kind.__eq__ is not object.__eq__ or isinstance(item, io.BytesIO | io.StringIO):
            yield "__value__", _value_of(item)
        else:
            # A client, a connection or the like. What lies deeper in it differs from one process to the next.
            self.unseen.append((place, item))
            if len(self._above) == 1 or isinstance(item, io.IOBase):
                yield "__repr__", _ADDRESS.sub("", repr(item))
            if len(self._above) == 1 and not kind.__module__.startswith("invocant."):
                yield from ((name, value) for name, value in _attributes(item) if not name.startswith("_"))


def _items(collection: Any) -> Any:
    return collection.items() if isinstance(collection, dict) else collection


def _value_of(item: Any) -> Any:
    """What a library's object that compares by value is made of."""
    if isinstance(item, Sequence):
        return list(islice(item, MAX_ITEMS))
    try:
        return item.__reduce_ex__(2)[1:3]
    except Exception:
        return _ADDRESS.sub("", repr(item))


def _attributes(item: Any) -> Iterator[tuple[str, Any]]:
    yield from list(getattr(item, "__dict__", {}).items())
    for base in type(item).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType) and name != "__pydantic_fields_set__":
                with suppress(AttributeError):  # not set
                    yield name, slot.__get__(item)


@functools.cache
def _is_library(module: str) -> bool:
    import sysconfig

    package = module.partition(".")[0]
    if package == "invocant" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages" in file or file.startswith(sysconfig.get_path("purelib"))
