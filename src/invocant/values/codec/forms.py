"""How each kind of data is taken apart into fields and built again. Codes and fields are stored: never change one."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import time, timezone
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

from invocant.values.codec import arrays, arrow, factories, images, polars
from invocant.values.codec.checks import Untransferable, need, require

REFERENCE = 1
TUPLE = 2
DECIMAL = 21
PATH = 24
FILE = 100
WHOLE_FILE = 103
MAX_BITS = 1 << 18  # Of the ints in a Fraction or a range, which take quadratic time to build.


class Form(NamedTuple):
    code: int
    module: str  # Named, not imported: a value's module is loaded only when such a value is read.
    name: str
    split: Callable[[Any], Collection[Any]]
    build: Callable[..., Any] = lambda kind, *fields: kind(*fields)
    stride: int = 0  # After `head` fields for `build` come keys (1), or keys and values in turn (2).
    head: int = 0
    costly: bool = False

    @property
    def is_standard(self) -> bool:
        return self.module in sys.stdlib_module_names

    def kind(self) -> Any:
        return getattr(import_module(self.module), self.name)


def of(kind: type, version: int) -> Form | None:
    """The form in which `version` of the format writes this type."""
    form = _standard(kind)
    if version == 1:
        return _VERSION_1.get(form.code, form) if form else None
    form = form or _tabular(kind)
    return None if form and form.module == "PIL.Image" and version == 2 else form


def _tabular(kind: type) -> Form | None:
    """These libraries have a subclass for each type of data. A user's own subclass has no form."""
    candidates = _BY_LIBRARY.get(str(kind.__module__).partition(".")[0], ())
    return next((form for form in candidates if issubclass(kind, form.kind())), None)


def _standard(kind: type) -> Form | None:
    form = _BY_NAME.get(kind.__name__)
    if form and getattr(sys.modules.get(form.module), form.name, None) is kind:
        return form
    numpy = sys.modules.get("numpy")
    return _BY_NAME["generic"] if numpy and kind.__module__ == "numpy" and issubclass(kind, numpy.generic) else None


def insert(target: Any, items: Iterable[Any]) -> None:
    # Counter.update would count the pairs.
    (type(target).update if type(target) in (set, OrderedDict) else dict.update)(target, items)


def _attributes(names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names.split()]


def _pairs(mapping: Any) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _bounded(*numbers: int) -> tuple[int, ...]:
    if any(need(number, int).bit_length() > MAX_BITS for number in numbers):
        raise Untransferable(f"a Fraction or range with numbers of over {MAX_BITS:,} bits cannot be copied")
    return numbers


def _from(field_type: type) -> Callable[[Any, Any], Any]:
    return lambda kind, field: kind(need(field, field_type))


def _split_mapping(mapping: Any) -> list[Any]:
    name = type(mapping).__name__
    require(not vars(mapping), f"a {name} with attributes of its own cannot be copied: give {name}(it)")
    return _pairs(mapping)


def _split_defaultdict(factory: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda value: [factory(value.default_factory), *_pairs(value)]


def _zone(clock: Any) -> Any:
    """The zone of a time or a datetime. Another library's fixed offset keeps its name."""
    zone = arrays.portable_zone(clock.tzinfo)
    if zone is clock.tzinfo:
        return zone
    offset = zone.utcoffset(None)
    # Asked about no moment, a zone with daylight saving may give its winter offset.
    fixed = type(clock) is time or all(clock.replace(month=m, day=1).utcoffset() == offset for m in (1, 7))
    problem = f"a {type(clock.tzinfo).__name__} time zone cannot be copied: use zoneinfo.ZoneInfo"
    require(fixed and clock.utcoffset() == offset, problem)
    with suppress(NotImplementedError):
        return timezone(offset, name) if (name := clock.tzname()) else zone
    return zone


def _zone_as_version_1(clock: Any) -> Any:
    return arrays.portable_zone(clock.tzinfo)


def _split_clock(names: str, zone: Callable[[Any], Any] = _zone) -> Callable[[Any], list[Any]]:
    fields = _attributes(f"fold {names} hour minute second microsecond")
    return lambda value: [*fields(value), zone(value)]


def _build_clock(kind: Any, fold: int, *fields: Any) -> Any:
    need(fields[0], int)  # Given bytes, these types load a pickled state unchecked.
    return kind(*fields, fold=fold)


def _split_timezone(zone: timezone) -> list[Any]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


def _text(value: Any) -> list[str]:
    return [str(value)]


def _empty_set(_: Any) -> set[Any]:
    return set()


def _one(_: Any, payload: Any) -> Any:
    return payload


def _build_ref(kind: Any, name: str, media_type: str, size: int, digest: bytes) -> Any:
    require(need(size, int) >= 0 and len(need(digest, bytes)) == 32, "not a file")
    return kind(need(name, str), b"", need(media_type, str)).ref._replace(size=size, digest=digest)


def _build_file(kind: Any, name: str, data: bytes, media_type: str) -> Any:
    return kind(need(name, str), need(data, bytes), need(media_type, str))


def _build_answer(kind: Any, text: str, *files: Any) -> Any:
    require(all(type(file).__module__ == _ATTACHMENTS and hasattr(file, "digest") for file in files), "not files")
    return kind(need(text, str), files)


_ATTACHMENTS = "invocant.values.attachments"
_FORMS = [
    Form(REFERENCE, "builtins", "object", list, _one),
    Form(TUPLE, "builtins", "tuple", list),
    Form(3, "builtins", "dict", _pairs, stride=2),
    Form(4, "builtins", "set", list, _empty_set, stride=1),
    Form(5, "builtins", "frozenset", list, _empty_set, stride=1),
    Form(6, "builtins", "complex", _attributes("real imag"), lambda k, a, b: k(need(a, float), need(b, float))),
    Form(7, "builtins", "bytearray", lambda v: [bytes(v)], _from(bytes)),
    Form(
        8, "builtins", "range", lambda v: _bounded(v.start, v.stop, v.step), lambda k, *f: k(*_bounded(*f)), costly=True
    ),
    Form(9, "builtins", "slice", _attributes("start stop step")),
    Form(10, "types", "EllipsisType", lambda _: []),
    Form(11, "collections", "OrderedDict", _split_mapping, stride=2),
    Form(12, "collections", "Counter", _split_mapping, stride=2),
    Form(13, "collections", "defaultdict", _split_defaultdict(factories.split), factories.build, stride=2, head=1),
    Form(14, "collections", "deque", lambda v: [v.maxlen, *v], lambda k, maxlen, *items: k(items, maxlen)),
    Form(15, "datetime", "date", _attributes("year month day"), lambda k, year, month, day: k(year, month, day)),
    Form(16, "datetime", "time", _split_clock(""), _build_clock),
    Form(17, "datetime", "datetime", _split_clock("year month day"), _build_clock),
    Form(18, "datetime", "timedelta", _attributes("days seconds microseconds")),
    Form(19, "datetime", "timezone", _split_timezone),
    Form(
        20,
        "zoneinfo",
        "ZoneInfo",
        lambda v: [arrays.zone_key(v.key)],
        lambda k, key: k(arrays.zone_key(key)),
        costly=True,
    ),
    Form(DECIMAL, "decimal", "Decimal", _text, _from(str)),
    Form(
        22,
        "fractions",
        "Fraction",
        lambda v: _bounded(*v.as_integer_ratio()),
        lambda k, *f: k(*_bounded(*f)),
        costly=True,
    ),
    Form(23, "uuid", "UUID", _attributes("bytes"), lambda k, raw: k(bytes=need(raw, bytes))),
    Form(PATH, "pathlib", "WindowsPath" if sys.platform == "win32" else "PosixPath", _text, _from(str)),
    Form(25, "pathlib", "PurePosixPath", _text, _from(str)),
    Form(26, "pathlib", "PureWindowsPath", _text, _from(str)),
    *(Form(*row) for row in arrays.FORMS),
    Form(WHOLE_FILE, _ATTACHMENTS, "File", _attributes("name data media_type"), _build_file),
    Form(FILE, _ATTACHMENTS, "File", lambda v: v.ref, _build_ref),  # the later of one name is the one written
    Form(101, _ATTACHMENTS, "Answer", lambda v: [str(v), *v.files], _build_answer),
]
_BY_LIBRARY = {
    "pyarrow": [Form(*row) for row in arrow.FORMS],
    "polars": [Form(*row) for row in polars.FORMS],
    "PIL": [Form(*row) for row in images.FORMS],
}
BY_CODE = {form.code: form for form in chain(_FORMS, *_BY_LIBRARY.values())}
_BY_NAME = {form.name: form for form in _FORMS if form.code != REFERENCE} | {"ellipsis": BY_CODE[10]}

# Stored runs are recognised by a digest of what version 1 wrote, which left out a few things.
_VERSION_1_SPLITS: dict[int, Callable[[Any], Any]] = {
    11: _pairs,
    12: _pairs,
    13: _split_defaultdict(factories.split_as_version_1),
    16: _split_clock("", _zone_as_version_1),
    17: _split_clock("year month day", _zone_as_version_1),
    **arrays.VERSION_1_SPLITS,
}
_VERSION_1 = {code: BY_CODE[code]._replace(split=split) for code, split in _VERSION_1_SPLITS.items()}
