"""The codec's forms for polars.

A column travels as its dtype and the nodes of `arrow`. polars trusts the buffers that it is given, so pyarrow checks
them first, and the Arrow type is worked out from the dtype rather than read from the bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from invocant.values.codec import arrow
from invocant.values.codec.checks import Late, Untransferable, need, require

pl = Late("polars")
pa = Late("pyarrow")

# The dtypes without parameters, and the Arrow type of each.
_SIMPLE = {name: name.lower() for name in ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")}
_SIMPLE |= {"Float16": "halffloat", "Float32": "float32", "Float64": "float64", "Boolean": "bool", "Null": "null"}
_SIMPLE |= {"String": "large_string", "Binary": "large_binary", "Date": "date32", "Time": "time64[ns]"}
_WIDE = ("Int128", "UInt128")  # Arrow has none, so they travel as text.
_PARAMETERS: dict[str, Callable[[Any], list[Any]]] = {
    "Datetime": lambda dtype: [dtype.time_unit, arrow.zone_name(dtype.time_zone)],
    "Duration": lambda dtype: [dtype.time_unit],
    "Decimal": lambda dtype: [dtype.precision, dtype.scale],
    "Enum": lambda dtype: dtype.categories.to_list(),
    "Categorical": lambda dtype: [dtype.categories.name(), dtype.categories.namespace(), dtype.categories.physical()],
    "List": lambda dtype: [dtype.inner],
    "Array": lambda dtype: [dtype.inner, dtype.size],
    "Struct": lambda dtype: [dtype.to_schema()],
    "Map": lambda dtype: [dtype.key, dtype.value],
}


@contextmanager
def _no_panic() -> Iterator[None]:
    """A panic in polars is no `Exception`, so nothing above would catch it."""
    try:
        yield
    except pl.exceptions.PanicException as error:
        raise Untransferable(f"this polars value cannot be copied: {error}") from None


def _name(dtype: Any) -> str:
    name: str = dtype.base_type().__name__
    known = name in _SIMPLE or name in _WIDE or name in _PARAMETERS
    remedy = "use .ext.storage()" if isinstance(dtype, getattr(pl, "BaseExtension", ())) else "give its .to_list()"
    require(known, f"a polars column of dtype {name} cannot be copied: drop it, or {remedy}")
    return name


def _split_dtype(dtype: Any) -> list[Any]:
    name = _name(dtype)
    return [name, *(_PARAMETERS[name](dtype) if name in _PARAMETERS else ())]


def _dtype(dtype: Any) -> Any:
    require(isinstance(dtype, pl.DataType | pl.datatypes.DataTypeClass), "expected a polars dtype")
    return dtype


@_no_panic()
def _build_dtype(_: Any, *fields: Any) -> Any:
    match fields:
        case ["Datetime", str(unit), zone]:
            return pl.Datetime(unit, arrow.zone_name(zone))
        case ["Duration", str(unit)]:
            return pl.Duration(unit)
        case ["Decimal", int() | None as precision, int(scale)]:
            return pl.Decimal(precision, scale)
        case ["Enum", *labels]:
            return pl.Enum([need(label, str) for label in labels])
        case ["Categorical", str(name), str(namespace), physical]:
            return pl.Categorical(pl.Categories(name, namespace, _dtype(physical)))
        case ["List", inner]:
            return pl.List(_dtype(inner))
        case ["Array", inner, int(size)] if size >= 0:
            return pl.Array(_dtype(inner), size)
        case ["Struct", dict(members)]:
            return pl.Struct({need(name, str): _dtype(member) for name, member in members.items()})
        case ["Map", key, value]:
            return pl.Map(_dtype(key), _dtype(value))
        case [str(name)] if name in _SIMPLE or name in _WIDE:
            return getattr(pl, name)()
    raise ValueError("unknown polars dtype")


def _build_dtype_class(_: Any, name: Any) -> Any:
    require(need(name, str) in (*_SIMPLE, *_WIDE, *_PARAMETERS), "unknown polars dtype")
    return getattr(pl, name)


def _build_schema(kind: Any, columns: Any) -> Any:
    return kind({need(name, str): _dtype(dtype) for name, dtype in need(columns, dict).items()})


def _stored(dtype: Any) -> Any:
    """The dtype that a column is cast to for the journey. Category codes mean nothing in another process."""
    match _name(dtype):
        case "Categorical" | "Enum" | "Int128" | "UInt128":
            return pl.String
        case "List":
            return pl.List(_stored(dtype.inner))
        case "Array":
            return pl.Array(_stored(dtype.inner), dtype.size)
        case "Struct":
            return pl.Struct({field.name: _stored(field.dtype) for field in dtype.fields})
        case "Map":
            return pl.List(pl.Struct({"key": _stored(dtype.key), "value": _stored(dtype.value)}))
    return dtype


def _arrow_type(stored: Any) -> Any:
    match name := _name(stored):
        case "Datetime":
            return pa.timestamp(stored.time_unit, stored.time_zone)
        case "Duration":
            return pa.duration(stored.time_unit)
        case "Decimal":
            return pa.decimal128(stored.precision, stored.scale)
        case "List":
            return pa.large_list(_arrow_type(stored.inner))
        case "Array":
            return pa.list_(_arrow_type(stored.inner), stored.size)
        case "Struct":
            return pa.struct([(field.name, _arrow_type(field.dtype)) for field in stored.fields])
    return pa.type_for_alias(_SIMPLE[name])


@_no_panic()
def _split_series(series: Any) -> list[Any]:
    stored = _stored(series.dtype)
    require(find_spec("pyarrow"), "polars data cannot be copied without pyarrow: pip install pyarrow")
    array = series.cast(stored).rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return [series.name, series.dtype, arrow.split_node(array)]


@_no_panic()
def _build_series(kind: Any, name: Any, dtype: Any, node: Any) -> Any:
    array = arrow.build_node(_arrow_type(_stored(_dtype(dtype))), node)
    return kind(need(name, str), array).cast(dtype)


def _split_frame(frame: Any) -> list[Any]:
    if frame.height and not frame.width:
        raise Untransferable("a polars DataFrame with rows but no columns cannot be copied: give its .height")
    return list(frame.get_columns())


@_no_panic()
def _build_frame(kind: Any, *columns: Any) -> Any:
    lengths = {len(need(column, pl.Series)) for column in columns}
    require(len(lengths) <= 1, "the columns differ in length")
    by_name = {column.name: column for column in columns}  # From a list, a column named "" would be renamed.
    require(len(by_name) == len(columns), "two columns have one name")
    return kind(by_name)


FORMS: list[tuple[int, str, str, Callable[[Any], Any], Callable[..., Any]]] = [
    (90, "polars", "DataType", _split_dtype, _build_dtype),
    (91, "polars.datatypes", "DataTypeClass", lambda v: [_name(v)], _build_dtype_class),
    (92, "polars", "Schema", lambda v: [dict(v)], _build_schema),
    (93, "polars", "Series", _split_series, _build_series),
    (94, "polars", "DataFrame", _split_frame, _build_frame),
]
