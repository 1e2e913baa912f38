"""The codec's forms for numpy and pandas.

A table travels as its columns' own buffers. Arrow IPC would bring compression, extension types and metadata
for hostile bytes to use, and does not keep object columns exact.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import timezone
from math import prod
from operator import attrgetter
from typing import Any

from invocant.values.codec.checks import MAX_BYTES, Late, Untransferable, need, require

np, pd, pa, zoneinfo = map(Late, ("numpy", "pandas", "pyarrow", "zoneinfo"))


def portable_zone(zone: Any) -> Any:
    """`zone` as a standard type. Other libraries' fixed offsets (pydantic's, pytz.UTC) become a `timezone`."""
    if zone is None or type(zone) is timezone or type(zone) is zoneinfo.ZoneInfo:
        return zone
    offset = zone.utcoffset(None)
    require(offset is not None, f"a {type(zone).__name__} time zone cannot be copied: use zoneinfo.ZoneInfo")
    return timezone(offset)


def zone_key(key: Any) -> Any:
    sound = type(key) is str and re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", key, re.ASCII)
    require(sound, "a time zone needs a key such as 'Europe/Paris' to be copied")
    return key


def _pandas_zone(zone: Any) -> Any:
    return getattr(zone, "zone", None) or portable_zone(zone)  # pandas 2 makes pytz zones from their names.


def _localize(naive_utc: Any, zone: Any) -> Any:
    if zone is None:
        return naive_utc
    zone = zone_key(zone) if type(zone) is str else need(zone, timezone, zoneinfo.ZoneInfo)
    return naive_utc.tz_localize("UTC").tz_convert(zone)


def _split_dtype(dtype: Any) -> Any:
    if dtype.names is not None:
        return [dtype.itemsize, *((name, _split_dtype(dtype[name]), dtype.fields[name][1]) for name in dtype.names)]
    return (_split_dtype(dtype.base), dtype.shape) if dtype.shape else dtype.str


def _build_dtype(spec: Any) -> Any:
    """Only types that hold no pointers, and that take at least a byte for each value."""
    if type(spec) is list:
        names, specs, offsets = zip(*(need(field, tuple) for field in spec[1:]), strict=True)
        formats = [_build_dtype(field) for field in specs]
        require(sum(field.itemsize for field in formats) <= need(spec[0], int), "its fields overlap")
        names = tuple(need(name, str) for name in names)
        offsets = tuple(need(offset, int) for offset in offsets)
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": spec[0]})
    if type(spec) is tuple:
        require(all(_shape(spec[1])), "it has an empty field")
        return np.dtype((_build_dtype(spec[0]), spec[1]))
    plain = re.fullmatch(r"[<>|][biufcmMSUV][1-9]\d{0,8}(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?", need(spec, str))
    require(plain, "it is empty or holds objects")
    return np.dtype(spec)


def _shape(shape: Any) -> Any:
    sound = len(need(shape, tuple)) <= 64 and all(0 <= need(size, int) <= MAX_BYTES for size in shape)
    require(sound and prod(filter(None, shape)) <= MAX_BYTES, "the array's shape is too large")
    return shape


def _fields(array: Any) -> Iterator[Any]:
    todo = [array]
    while todo:
        array = todo.pop()
        if array.dtype.names:
            todo += [array[name] for name in array.dtype.names]
        else:
            yield array


def _split_array(array: Any) -> list[Any]:
    remedy = "give array.astype(np.lib.format.drop_metadata(array.dtype))"
    require(not array.dtype.metadata, f"an array whose dtype has metadata cannot be copied: {remedy}")
    return _split_items(array)


def _split_items(array: Any) -> list[Any]:
    dtype = array.dtype
    shape = _shape(array.shape)
    require(array.nbytes <= MAX_BYTES, f"the array is over the limit of {MAX_BYTES:,} bytes")
    if dtype.kind == "O" or (dtype.kind == "T" and not hasattr(dtype, "na_object")):
        return [dtype.kind, shape, *array.ravel().tolist()]
    spec = _split_dtype(dtype)
    try:
        require(_build_dtype(spec) == dtype, "its titles would be lost")
    except (TypeError, ValueError) as error:
        raise Untransferable(f"an array of dtype {dtype} cannot be copied: {error}") from None
    if dtype.names:  # The padding between fields is stale memory.
        array, source = np.zeros(shape, dtype), array
        for target, field in zip(_fields(array), _fields(source), strict=True):
            target[...] = field
    return [spec, shape, array.tobytes()]


def _build_array(_: Any, spec: Any, shape: Any, *items: Any) -> Any:
    if need(spec, str, list) in ("O", "T"):
        values = items if spec == "O" else [need(item, str) for item in items]
        array = np.fromiter(values, object, len(items)).astype(spec)
    else:
        (raw,) = items
        array = np.frombuffer(need(raw, bytes), _build_dtype(spec)).copy()
        for field in _fields(array):
            if field.dtype.kind == "U":
                points = np.frombuffer(field.tobytes(), field.dtype.str[0] + "u4")
                require(points.max(initial=0) <= 0x10FFFF, "the array's text is not Unicode")
    return array.reshape(_shape(shape))


def _values(holder: Any) -> Any:
    """The array behind a Series or an Index."""
    if isinstance(holder.dtype, np.dtype):
        return holder.to_numpy()
    known = type(holder.array) in _column_types()
    require(known, f"a column of dtype {holder.dtype} cannot be copied: convert it with .astype()")
    return holder.array


def _column_types() -> list[type]:
    return [getattr(pd.arrays, name) for _, module, name, *_ in FORMS if module == "pandas.arrays"]


def _flat(array: Any, kinds: str = "biufcmMOS") -> Any:
    require(need(array, np.ndarray).ndim == 1 and array.dtype.kind in kinds, "a column has the wrong shape or dtype")
    return array


def _column(values: Any) -> Any:
    return _flat(values) if type(values) is np.ndarray else need(values, *_column_types())


def _index(index: Any) -> Any:
    require(isinstance(index, pd.Index), "expected an Index")
    return index


def _labels(values: Any) -> Any:
    return pd.Index(_column(values), dtype=values.dtype, copy=False, tupleize_cols=False)


def _frequency(name: Any) -> Any:
    require(re.fullmatch(r"-?\d{0,9}[A-Za-z]{1,5}(-\w{1,4})?", need(name, str)), "unknown frequency")
    return name


def _split_index(index: Any) -> list[Any]:
    frequency = index.freqstr if type(index) in (pd.DatetimeIndex, pd.TimedeltaIndex) else None
    if frequency:
        named = not frequency.startswith("<") and pd.tseries.frequencies.to_offset(frequency) == index.freq
        require(named, "an index with a custom frequency cannot be copied: set its .freq to None")
    return [index.name, _values(index), frequency]


def _build_index(kind: Any, name: Any, values: Any, frequency: Any) -> Any:
    index = _labels(values)
    if frequency is not None:
        index = type(need(index, pd.DatetimeIndex, pd.TimedeltaIndex))(index, freq=_frequency(frequency))
    index.name = name
    return index


def _split_multi(index: Any) -> list[Any]:
    return [list(index.names), [_values(level) for level in index.levels], [np.asarray(c) for c in index.codes]]


def _build_multi(kind: Any, names: Any, levels: Any, codes: Any) -> Any:
    # pandas' own check hashes the labels, which can be made to collide.
    for level, code in zip(need(levels, list), need(codes, list), strict=True):
        sound = len(_flat(code, "i")) == len(codes[0]) and ((code >= -1) & (code < len(_column(level)))).all()
        require(sound, "the codes of a MultiIndex do not fit its levels")
    return kind([_labels(level) for level in levels], codes, names=need(names, list), verify_integrity=False)


def _build_categorical(kind: Any, codes: Any, labels: Any, name: Any, ordered: Any) -> Any:
    # The public constructor hashes the labels too.
    dtype = pd.CategoricalDtype._from_fastpath(_labels(labels).rename(name), need(ordered, bool))
    return kind.from_codes(_flat(codes, "i"), dtype=dtype)


def _notes(table: Any) -> Any:
    """Its `attrs`, in a tuple if it forbids duplicate labels."""
    return table.attrs if table.flags.allows_duplicate_labels else (table.attrs,)


def _noted(table: Any, notes: Any) -> Any:
    if type(notes) is tuple:
        (notes,) = notes
        # The public setter hashes the labels, which can be made to collide.
        table.flags._allows_duplicate_labels = False
    table.attrs = need(notes, dict)
    return table


def _split_series(series: Any, notes: Callable[[Any], Any] = _notes) -> list[Any]:
    return [series.name, series.index, _values(series), notes(series)]


def _split_frame(frame: Any, notes: Callable[[Any], Any] = _notes) -> list[Any]:
    return [frame.columns, frame.index, notes(frame), *(_values(column) for _, column in frame.items())]


def _build_series(kind: Any, name: Any, index: Any, values: Any, notes: Any) -> Any:
    require(len(_column(values)) == len(_index(index)), "a column and its index differ in length")
    series = kind(values, index=index, dtype=values.dtype, name=name, copy=False)
    return _noted(series, notes)


def _build_frame(kind: Any, labels: Any, index: Any, notes: Any, *columns: Any) -> Any:
    rows = pd.RangeIndex(len(_index(index)))
    series = {at: _build_series(pd.Series, None, rows, values, {}) for at, values in enumerate(columns)}
    frame = kind(series, index=rows)
    frame.index = index
    frame.columns = _index(labels)
    return _noted(frame, notes)


def _split_masked(array: Any) -> list[Any]:
    return [array.to_numpy(array.dtype.numpy_dtype, na_value=array.dtype.type(0)), array.isna()]


def _build_masked(kind: Any, values: Any, missing: Any) -> Any:
    return kind(_flat(values), _flat(missing, "b"))


def _string_dtype(storage: str, uses_na: Any) -> Any:
    return pd.StringDtype(storage) if need(uses_na, bool) else pd.StringDtype(storage, np.nan)


def _split_strings(array: Any) -> list[Any]:
    return [array.dtype.na_value is pd.NA, *array.to_numpy(object, na_value=None)]


def _build_strings(_: Any, uses_na: Any, *items: Any) -> Any:
    return pd.array([need(item, str, type(None)) for item in items], dtype=_string_dtype("python", uses_na))


def _arrow_type(name: Any) -> Any:
    if match := re.fullmatch(r"timestamp\[(\w+), tz=([\w:+-]{1,40}(?:/[\w+-]{1,40}){0,3})\]", need(name, str)):
        return pa.timestamp(*match.groups())
    if match := re.fullmatch(r"(decimal128|decimal256)\((\d\d?), (-?\d\d?)\)", name):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    flat = re.fullmatch(r"(?!.*_view)\w+(\[\w+\])?", name)
    require(flat, f"a column of Arrow type {name[:80]} cannot be copied: convert it with .astype(object)")
    return pa.type_for_alias(name)


def _split_arrow(column: Any) -> list[Any]:
    chunks = column.__arrow_array__()
    _arrow_type(str(chunks.type))
    # Taking every row leaves behind whatever else the buffers of a slice hold.
    array = chunks.combine_chunks().take(np.arange(len(chunks)))
    buffers = [buffer.to_pybytes() if buffer else b"" for buffer in array.buffers()[1:]]
    return [str(array.type), array.is_valid().to_numpy(zero_copy_only=False), *buffers]


def _build_arrow(name: Any, valid: Any, *buffers: Any) -> Any:
    kind = _arrow_type(name)
    size = len(_flat(valid, "b"))
    if kind == pa.null():
        return pa.nulls(size)
    raw = [np.packbits(valid, bitorder="little").tobytes(), *buffers]
    array = pa.Array.from_buffers(kind, size, [pa.py_buffer(need(buffer, bytes)) for buffer in raw])
    array.validate(full=True)
    return array


def _build_arrow_strings(_: Any, uses_na: Any, *fields: Any) -> Any:
    array = _build_arrow(*fields)  # First, since pandas' own error for a missing pyarrow has no name in it.
    return _string_dtype("pyarrow", uses_na).__from_arrow__(array)


def _split_arrow_column(column: Any) -> list[Any]:
    """Types with no short name, such as lists and dictionaries, go as the ChunkedArray that holds them."""
    try:
        return _split_arrow(column)
    except (Untransferable, ValueError):
        return [column.__arrow_array__()]


def _build_arrow_column(kind: Any, *fields: Any) -> Any:
    return kind(need(fields[0], pa.ChunkedArray) if len(fields) == 1 else _build_arrow(*fields))


def _split_intervals(array: Any) -> list[Any]:
    return [_values(array.left), _values(array.right), array.closed]


_INDEXES = ["Index", "DatetimeIndex", "TimedeltaIndex", "PeriodIndex", "CategoricalIndex", "IntervalIndex"]
_MASKED = ["IntegerArray", "FloatingArray", "BooleanArray"]

# fmt: off
FORMS: list[tuple[int, str, str, Callable[[Any], Any], Callable[..., Any]]] = [
    (40, "numpy", "ndarray", _split_array, _build_array),
    (41, "numpy", "generic", lambda v: [np.asarray(v)], lambda _, array: need(array, np.ndarray).reshape(())[()]),
    (42, "numpy", "str_", lambda v: ["".join(v)], lambda kind, text: kind(need(text, str))),
    (43, "numpy", "bytes_", lambda v: [b"".join([v, b""])], lambda kind, raw: kind(need(raw, bytes))),
    (50, "pandas", "DataFrame", _split_frame, _build_frame),
    (51, "pandas", "Series", _split_series, _build_series),
    (52, "pandas", "RangeIndex", lambda v: [v.name, range(v.start, v.stop, v.step)],
        lambda kind, name, span: kind.from_range(need(span, range), name)),
    (53, "pandas", "MultiIndex", _split_multi, _build_multi),
    *((54 + at, "pandas", name, _split_index, _build_index) for at, name in enumerate(_INDEXES)),
    (60, "pandas", "Timestamp", lambda v: [v.asm8, _pandas_zone(v.tz)],
        lambda kind, utc, zone: _localize(kind(need(utc, np.datetime64)), zone)),
    (61, "pandas", "Timedelta", lambda v: [v.asm8], lambda kind, span: kind(need(span, np.timedelta64))),
    (62, "pandas", "Period", lambda v: [v.ordinal, v.freqstr],
        lambda kind, ordinal, name: kind(ordinal=need(ordinal, int), freq=_frequency(name))),
    (63, "pandas", "Interval", lambda v: [v.left, v.right, v.closed], lambda kind, *fields: kind(*fields)),
    (64, "pandas.api.typing", "NAType", lambda _: [], lambda _: pd.NA),
    (65, "pandas.api.typing", "NaTType", lambda _: [], lambda _: pd.NaT),
    *((70 + at, "pandas.arrays", name, _split_masked, _build_masked) for at, name in enumerate(_MASKED)),
    (73, "pandas.arrays", "Categorical", lambda v: [v.codes, _values(v.categories), v.categories.name, bool(v.ordered)],
        _build_categorical),
    (74, "pandas.arrays", "DatetimeArray",
        lambda v: [np.asarray(v.tz_convert(None) if v.tz else v), _pandas_zone(v.tz)],
        lambda _, utc, zone: _localize(pd.DatetimeIndex(_flat(utc, "M")), zone).array.copy()),
    (75, "pandas.arrays", "PeriodArray", lambda v: [v.asi8, v.freqstr],
        lambda kind, ordinals, name: kind(_flat(ordinals, "i"), dtype=pd.PeriodDtype(_frequency(name)))),
    (76, "pandas.arrays", "IntervalArray", _split_intervals,
        lambda kind, left, right, closed: kind.from_arrays(_labels(left), _labels(right), need(closed, str))),
    (77, "pandas.arrays", "StringArray", _split_strings, _build_strings),
    (78, "pandas.arrays", "ArrowStringArray", lambda v: [v.dtype.na_value is pd.NA, *_split_arrow(v)],
        _build_arrow_strings),
    (79, "pandas.arrays", "ArrowExtensionArray", _split_arrow_column, _build_arrow_column),
]
# fmt: on

VERSION_1_SPLITS: dict[int, Callable[[Any], Any]] = {
    40: _split_items,
    50: lambda frame: _split_frame(frame, attrgetter("attrs")),
    51: lambda series: _split_series(series, attrgetter("attrs")),
    79: _split_arrow,
}
