import contextlib
import datetime as dt
import random
import subprocess
import sys
from decimal import Decimal

import msgpack
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from invocant.values.codec import Malformed, Untransferable, decode, encode


def dump(value):
    return encode(value, lambda obj: "a reference")


def load(data):
    return decode(data, lambda payload: payload)


def copy(value):
    return load(dump(value))


def wire(value):
    return msgpack.unpackb(dump(value))


def tag(code, *fields):
    return [msgpack.ExtType(code, b""), *fields]


WORDS = ["", "a", "é\0", "a text too long to lie inside a view"]
NUMBERS = [0, 1, 100]
DECIMALS = [Decimal("1.50"), Decimal("-0.01")]
MOMENTS = [dt.datetime(2024, 10, 27, 0, 30), dt.datetime(1969, 1, 1)]
ARROW_LEAVES = {
    pa.null(): [None],
    pa.bool_(): [True, False],
    **dict.fromkeys([pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.duration("ns"), pa.time32("s")], NUMBERS),
    **dict.fromkeys([pa.float16(), pa.float32(), pa.float64()], (1.5, -0.0, float("inf"), float("nan"))),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], WORDS),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], (b"", b"\xff", b"\0" * 20)),
    **dict.fromkeys([pa.decimal32(5, 2), pa.decimal128(20, 2), pa.decimal256(50, 4)], DECIMALS),
    **dict.fromkeys([pa.timestamp("s"), pa.timestamp("ns", "Europe/Paris"), pa.timestamp("us", "+05:45")], MOMENTS),
    **dict.fromkeys([pa.date32(), pa.date64()], (dt.date(2024, 2, 29),)),
    pa.binary(3): [b"abc", b"\0\0\0"],
    pa.month_day_nano_interval(): [(1, 2, 3)],
    pa.dictionary(pa.int8(), pa.string(), ordered=True): WORDS,
}
POLARS_LEAVES = [
    (pl.Null, [None]),
    (pl.Boolean, [True, False]),
    *((dtype, NUMBERS) for dtype in (pl.Int8, pl.UInt32, pl.Int64, pl.UInt128)),
    (pl.Int128, [-(2**100), 1]),
    *((dtype, [1.5, -0.0, float("nan")]) for dtype in (pl.Float32, pl.Float64)),
    *((dtype, WORDS) for dtype in (pl.String, pl.Categorical(), pl.Enum(["unused", *WORDS[::-1]]))),
    (pl.Categorical(pl.Categories("words", "tests", pl.UInt8)), WORDS),
    (pl.Binary, [b"", b"\xff"]),
    (pl.Decimal(20, 2), DECIMALS),
    *((dtype, MOMENTS) for dtype in (pl.Datetime("ms"), pl.Datetime("ns", "Europe/Paris"))),
    (pl.Date, [dt.date(2024, 2, 29)]),
    (pl.Time, [dt.time(23, 59, 1, 5)]),
    (pl.Duration("us"), [dt.timedelta(days=-1)]),
]


def any_arrow_type(rng, depth):
    if not depth:
        return rng.choice(list(ARROW_LEAVES))
    inner = pa.field("x", any_arrow_type(rng, rng.randrange(depth)), metadata=rng.choice([None, {"unit": "m"}]))
    lists = [make(inner) for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)]
    struct = pa.struct([inner, ("y", any_arrow_type(rng, depth - 1))])
    return rng.choice([*lists, pa.list_(inner, 2), struct, struct, pa.map_(pa.string(), inner)])


def any_item(rng, kind):
    if rng.random() < 0.2:
        return None
    if kind in ARROW_LEAVES:
        return rng.choice(ARROW_LEAVES[kind])
    if pa.types.is_struct(kind):
        return {field.name: any_item(rng, field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(word, any_item(rng, kind.item_type)) for word in WORDS[: rng.randrange(3)]]
    return [any_item(rng, kind.value_type) for _ in range(getattr(kind, "list_size", rng.randrange(3)))]


def any_array(rng, kind):
    size = rng.choice([0, 1, 9, 20])
    array = pa.array([any_item(rng, kind) for _ in range(size)], kind)
    return array.slice(rng.randint(0, size // 2), rng.randint(size // 2, size))


def any_table(rng):
    kind = any_arrow_type(rng, rng.randrange(4))
    column = pa.chunked_array([any_array(rng, kind) for _ in range(rng.randrange(4))], kind)
    fields = [pa.field("a", kind, metadata={b"\xff": b""}), pa.field("a", pa.int64(), nullable=False)]
    return pa.table([column, pa.array(range(len(column)), pa.int64())], schema=pa.schema(fields, {"from": "a test"}))


def any_series(rng, depth, size=12):
    if not depth:
        dtype, items = rng.choice(POLARS_LEAVES)
        return pl.Series("x", [rng.choice([None, *items, *items]) for _ in range(size)], dtype)
    shape = rng.choice(["struct", "list", "array"])
    if shape == "struct":
        series = pl.DataFrame({name: any_series(rng, rng.randrange(depth), size) for name in "ab"}).to_struct("x")
    else:
        pairs = pl.DataFrame({"x": any_series(rng, depth - 1, size * 2), "row": sorted([*range(size)] * 2)})
        series = pairs.group_by("row", maintain_order=True).agg("x")["x"]
        series = series.list.to_array(2) if shape == "array" else series.list.head(rng.randrange(3))
    return series.gather(pl.Series([rng.choice([None, at, at, at]) for at in range(size)], dtype=pl.UInt32))


def any_frame(rng):
    frame = pl.DataFrame({name: any_series(rng, rng.randrange(3)) for name in ("", "^a.*$")})
    return pl.concat([frame[rng.randrange(13) :], frame[: rng.randrange(13)]], rechunk=False)


def test_any_arrow_data_is_copied_exactly():
    rng = random.Random(1)
    for _ in range(300):
        table = any_table(rng)
        assert copy(table.schema).equals(table.schema, check_metadata=True)
        assert copy(table).schema.equals(table.schema, check_metadata=True)
        assert [len(chunk) for chunk in copy(table)[0].chunks] == [len(chunk) for chunk in table[0].chunks]
        for batch in table.to_batches():
            assert copy(batch).schema.equals(table.schema, check_metadata=True)
            assert repr(copy(batch)[0].to_pylist()) == repr(batch[0].to_pylist())
        for column in table[0], *table[0].chunks:
            result = copy(column)
            assert (type(result), result.type) == (type(column), column.type)
            assert repr(result.to_pylist()) == repr(column.to_pylist())
        assert repr(copy(table)[0].to_pylist()) == repr(table[0].to_pylist())
        assert dump(copy(table)) == dump(table)
        for scalar in table[0][:2]:
            assert repr(copy(scalar)) == repr(scalar)
            assert copy(scalar).type == scalar.type


def test_any_polars_data_is_copied_exactly():
    rng = random.Random(1)
    for _ in range(150):
        frame = any_frame(rng)
        result = copy(frame)
        assert result.schema == frame.schema == copy(frame.schema)
        assert repr(result.rows()) == repr(frame.rows())
        assert dump(result) == dump(frame)


def test_odd_tables_are_copied():
    no_columns = pa.table({"a": [1, 2]}, metadata={"k": "v"}).select([])
    for table in no_columns, no_columns.to_batches()[0], pa.table({}):
        assert (copy(table).shape, copy(table).schema.metadata) == (table.shape, table.schema.metadata)
    labels = pa.DictionaryArray.from_arrays([2, None, 1], ["unused", None, "b"])
    assert (copy(labels).indices, copy(labels).dictionary) == (labels.indices, labels.dictionary)
    no_labels = pa.array([None], pa.struct({"label": labels.type}))
    assert copy(no_labels) == no_labels
    assert_frame_equal(copy(pl.DataFrame()), pl.DataFrame())
    maps = pl.Series("m", pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())))
    assert_series_equal(copy(maps), maps)
    assert copy([pl.Int64, pl.List(pl.String), pl.Datetime]) == [pl.Int64, pl.List(pl.String), pl.Datetime]


def test_a_pandas_column_may_hold_any_arrow_type():
    rng = random.Random(1)
    for _ in range(50):
        column = any_table(rng)[0]
        series = copy(pd.Series(pd.arrays.ArrowExtensionArray(column)))
        assert series.dtype == pd.ArrowDtype(column.type)
        assert repr(series.array.__arrow_array__().to_pylist()) == repr(column.to_pylist())


def test_rows_outside_a_slice_and_values_under_nulls_stay_behind():
    words = ["a secret that is long enough", "shown", "a secret again, and as long"]
    slices = [pa.array(words, kind)[1:2] for kind in (pa.string(), pa.large_string(), pa.string_view())]
    slices += [pa.array([[word] for word in words])[1:2], pa.array([{"a": word} for word in words])[1:2]]
    slices += [pl.Series(words, dtype=dtype)[1:2] for dtype in (pl.String, pl.Categorical)]
    number = int.from_bytes(b"secret", sys.byteorder)
    masked = [pc.if_else([False], pa.array([number]), None), pl.Series([number, 1]).scatter(0, None)]
    for value in slices + masked:
        assert b"secret" not in dump(value)


class Mine(pl.DataFrame):
    pass


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        (pl.LazyFrame({"a": [1]}), r"\.collect\(\)"),
        (pl.col("a"), "the DataFrame or Series that it makes"),
        (pl.DataFrame({"a": [1]}).group_by("a"), "a plain polars DataFrame"),
        (Mine({"a": [1]}), "a plain polars DataFrame"),
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), r"\.to_list\(\)"),
        (pl.Series([1]).ext.to(pl.Extension("mine", pl.Int64)), r"\.storage\(\)"),
        (pa.table({"a": pa.array([bytes(16)], pa.uuid())}), r"\.storage"),
        (pa.chunked_array([], pa.list_(pa.uuid())), r"\.storage"),
        (pc.run_end_encode(pa.array([1, 1])), "run_end_decode"),
        (pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]), "members"),
        (pyarrow.dataset.dataset(pa.table({"a": [1]})), r"\.to_table\(\)"),
        (pa.table({"a": [1]}).to_reader(), r"\.read_all\(\)"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_copied_is_refused_with_the_remedy_and_not_lent(value, remedy):
    with pytest.raises(Untransferable, match=f"cannot be copied: .*{remedy}"):
        dump({"nested": [value]})


def offsets(*numbers):
    return b"".join(number.to_bytes(8, sys.byteorder, signed=True) for number in numbers)


HUGE = 10**12
ONE_NULL = [1, b"\0"]
NULL_KEY = [1, b"\1", offsets(0, 1), [1, b"\1", [1, b"\0", b"\0"], ONE_NULL]]
MALFORMED = {
    "rows that are not paid for": tag(83, wire(pa.null()), [HUGE, b""]),
    "rows without columns": tag(87, wire(pa.schema([])), [HUGE, b""]),
    "short buffer": tag(83, wire(pa.int64()), [8, b"\xff", b"a"]),
    "offsets past the end": tag(83, wire(pa.string_view()), [1, b"\1", offsets(0, HUGE), b"a"]),
    "overlapping views": tag(83, wire(pa.list_view(pa.null())), [3, b"\7", offsets(0, 1, 0, 1), ONE_NULL]),
    "offsets into nothing": tag(83, wire(pa.list_(pa.null())), [1, b"\1", offsets(9, 9), [0, b""]]),
    "not text": tag(83, wire(pa.string()), [1, b"\1", offsets(0, 1), b"\xff"]),
    "null key": tag(83, wire(pa.map_(pa.int8(), pa.null())), NULL_KEY),
    "dictionary index": tag(83, wire(pa.dictionary(pa.int8(), pa.null())), [1, b"\1", b"\x09", ONE_NULL]),
    "no dictionary": tag(83, wire(pa.dictionary(pa.int8(), pa.null())), [0, b"", b""]),
    "extension": tag(80, "extension<arrow.py_extension_type>"),
    "zone path": tag(80, "timestamp", "s", "../../secret"),
    "uneven table": tag(87, wire(pa.schema({"a": pa.null(), "b": pa.null()})), [ONE_NULL], []),
    "wide nulls": tag(93, "", wire(pl.Array(pl.Int64, 10**9)), [1, b"\0", [0, b"", b""]]),
    "unknown label": tag(93, "", wire(pl.Enum(["a"])), [1, b"\1", offsets(0, 1), b"b"]),
    "objects": tag(90, "Object"),
    "any attribute": tag(91, "read_csv"),
    "broadcast": tag(94, wire(pl.Series("a", [1])), wire(pl.Series("b", [1, 2]))),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_tables_are_refused(name):
    with pytest.raises(Malformed):
        load(msgpack.packb(MALFORMED[name]))


def mutated(rng, data, parts):
    """The same value with one field swapped for another, or one byte of a buffer changed."""
    lists = [[msgpack.unpackb(data)]]
    for items in lists:
        lists += [item for item in items if type(item) is list and item]
    target = rng.choice(lists)
    at = rng.randrange(len(target))
    if type(target[at]) is bytes and target[at]:
        changed = bytearray(target[at])
        changed[rng.randrange(len(changed))] = rng.choice([0, 1, 127, 255])
        target[at] = bytes(changed)
    else:
        target[at] = rng.choice(rng.choice([parts, rng.choice(lists), [0, 1, -1, HUGE, 2**31 - 1, None, b"", ""]]))
    return msgpack.packb(lists[0][0])


def test_mutated_tables_are_sound_or_malformed():
    rng = random.Random(1)
    seeds = [dump(make(rng)) for make in [any_table, any_frame] * 40]
    parts = [wire(kind) for kind in [*ARROW_LEAVES, *(dtype for dtype, _ in POLARS_LEAVES)]]
    accepted = 0
    for _ in range(3000):
        try:
            data = mutated(rng, rng.choice(seeds), parts)
        except ValueError:  # It was made to hold itself.
            continue
        with contextlib.suppress(Malformed):
            value = load(data)
            accepted += 1
            if isinstance(value, pa.Table):
                value.validate(full=True)
            assert len(dump(value)) < 2 * len(data) + 100
    assert 100 < accepted < 2000


@pytest.mark.parametrize("missing", ["polars", "pyarrow"])
def test_the_package_that_is_missing_is_named(missing):
    script = f"""
import sys
sys.modules[{missing!r}] = None
from invocant.values.codec import Malformed, Untransferable, decode, encode
try:
    decode({dump(pl.DataFrame({"a": [1]}))!r}, None)
except Malformed as error:
    print(error)
try:
    import polars
    encode(polars.Series([1]), None)
except (Untransferable, ImportError) as error:
    print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.count(f"pip install {missing}\n") == (2 if missing == "pyarrow" else 1)
