import contextlib
import datetime as dt
import enum
import random
import subprocess
import sys
import tracemalloc
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil.tz import tzoffset, tzstr

from invocant.values import codec
from invocant.values.codec import MAX_OBJECTS, Malformed, Untransferable, decode, encode


def refuse(obj):
    raise Untransferable(f"{type(obj).__name__} is not data")


def dump(value):
    return encode(value, refuse)


def load(data):
    return decode(data, lambda payload: ("reference", payload))


def copy(value):
    return load(dump(value))


def tag(code, *fields):
    return [msgpack.ExtType(code, b""), *fields]


def wire(value):
    return msgpack.unpackb(dump(value))


def big(number):
    return msgpack.ExtType(0, number.to_bytes(number.bit_length() // 8 + 1, signed=True))


def nest(depth, wrap, value=1):
    for _ in range(depth):
        value = wrap(value)
    return value


def exact(value):
    """Something that is equal only for values of the same types all the way down."""
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), [exact(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [exact(item) for item in value]
    return type(value), repr(value)


# fmt: off
DATA = [
    None, True, 0, -(2**63) - 1, 2**64, 10**400, float("nan"), float("-inf"), -0.0, complex(-0.0, float("inf")), ...,
    "\ud800 \ud83d\ude00 \x00", {"\udfff": 1}, b"\xff", bytearray(b"a"), (), [()], {}, {2: 1, "a": 0, (1,): b""},
    {b"a": 1}, {1, "a", frozenset({(2,)})}, range(5, 10**30, 2), slice(1, "a", None), OrderedDict(b=1, a=2),
    Counter({"a": -1, (1, 2): 0.5}), defaultdict(list, a=[1]), defaultdict(None, a=1), deque([1, (2,)], 3), dt.date.min,
    dt.time(1, 2, 3, 4, dt.UTC, fold=1), dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    dt.datetime.max, dt.timezone(dt.timedelta(seconds=-90), "Odd"), dt.timedelta.min, Decimal("-0.10"), Decimal("sNaN"),
    Fraction(-1, 3), uuid.UUID(int=7), Path("a/b"), PurePosixPath("/a"), PureWindowsPath("C:/a"),
    [1] * 20 + [bytearray(b"a")], [{"a": 1}] * 20 + [{1: 1}], [[1]] * 20 + [[(1,)]], [(1, 2)] * 20, [[2**70]] * 20,
    dict.fromkeys(range(300)), dict.fromkeys(map(str, range(300))), OrderedDict.fromkeys(range(300, 0, -1)),
    np.float32(1.5), np.bool_(True), np.uint64(2**63), np.str_(""), np.str_("a\0"), np.bytes_(b"a\0"),
    np.datetime64("2024-01-01T00:00:00.000000001"), np.timedelta64(3, "D"), np.zeros(1, "i4,f8")[0],
    pd.NA, pd.NaT, pd.Timestamp("2024-10-27 00:30:00.000000001", tz="UTC").tz_convert("Europe/Paris"),
    pd.Timestamp("2024-01-01"), pd.Timedelta(1), pd.Period("2024Q1"), pd.Interval(0, 1.5, "left"),
]
ARRAYS = [
    np.arange(6).reshape(2, 3).T, np.arange(9.0)[::2], np.array(3), np.zeros((0, 3)), np.array([1], ">i2"),
    np.array(["é", "bc"]), np.array([b"a"]), np.array(["2024-01-01", "NaT"], "M8[D]"), np.array([1j]),
    np.ones(2, np.dtype([("a", "u1"), ("b", [("c", "U2")]), ("d", "f8", (2,))], align=True)),
    np.array([[1, "a"], [None, Decimal(1)]], object), np.fromiter([[1], [2]], object), np.array(["a", "bc"], "T"),
]
DAYS = pd.date_range("2024-03-30", periods=3)
COLUMNS = {
    "int": [1, 2, 3], "float": np.array([1, np.nan, -0.0], "f4"), "bool": [True, False, True], "complex": [1j, 2, 3],
    "text": ["a", None, "é"], "mixed": pd.Series([1, "a", (2.5, None)], dtype=object), "day": DAYS,
    "object": pd.Series(["a", None, np.nan], dtype=object), "zoned": DAYS.tz_localize("Europe/Paris"),
    "span": DAYS - DAYS[0], "period": DAYS.to_period("M"), "cut": pd.cut([1, 5, 9], 2),
    "category": pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True), "interval": pd.interval_range(0, 3),
    **{kind: pd.array([1, None, 0], kind) for kind in ("Int8", "UInt64", "Float64", "boolean", "int32[pyarrow]")},
    **{kind: pd.array(["a", None, ""], kind) for kind in ("string[python]", "string[pyarrow]")},
    **{str(array.type): pd.arrays.ArrowExtensionArray(array) for array in [
        pa.array([None] * 3), pa.array([True, None, False]), pa.array([Decimal("1.50"), None, 2]),
        pa.array([1, None, 2], pa.timestamp("ms", "UTC")), pa.array([dt.date(2024, 1, 1), None, None]),
        pa.array([b"a", None, b""]), pa.array([b"ab", None, b"cd"], pa.binary(2))]},
}
FRAME = pd.DataFrame(COLUMNS)
FRAMES = [
    FRAME, FRAME.iloc[1:], FRAME.iloc[:0], FRAME[[]], pd.DataFrame(), FRAME.set_index(["text", "zoned", "category"]),
    pd.DataFrame([[1, 2.0, "a"]], columns=["a", "a", 3]), pd.DataFrame(np.eye(3), index=DAYS.rename("day")),
    pd.DataFrame([[1, 2], [3, 4]], index=[7, 7]), FRAME.groupby("bool")[["int"]].agg(["min", "max"]),
    pd.concat([FRAME, FRAME]),
]
# fmt: on


@pytest.mark.parametrize("value", DATA, ids=lambda value: type(value).__name__)
def test_data_is_copied_exactly(value):
    assert exact(copy(value)) == exact(value)


def test_an_int_of_any_size_is_copied():
    assert copy({-(7**200_000): Decimal(1)}) == {-(7**200_000): Decimal(1)}


def any_key(rng, depth):
    if depth and rng.random() < 0.3:
        return rng.choice([tuple, frozenset])(any_key(rng, depth - 1) for _ in range(rng.randrange(4)))
    number = rng.choice([1, -1]) * 2 ** rng.randrange(130) + rng.randint(-1, 1)
    text = "".join(chr(rng.randrange(rng.choice([128, 0xE000, 0x110000]))) for _ in range(rng.randrange(40)))
    moment = dt.datetime.min + dt.timedelta(days=rng.randrange(9, 3_000_000), microseconds=rng.getrandbits(36))
    moment = moment.replace(tzinfo=rng.choice([None, dt.UTC, ZoneInfo("Asia/Kathmandu")]), fold=rng.randrange(2))
    numbers = [number, number / 7, complex(number, -0.0), Fraction(number, 7), Decimal(f"{number}e-9")]
    return rng.choice([None, False, *numbers, text, text, rng.randbytes(3), moment, moment.date(), moment.timetz()])


def any_value(rng, depth):
    if not depth:
        return any_key(rng, rng.randrange(3))
    items = [any_value(rng, rng.randrange(depth)) for _ in range(rng.randrange(4))] * rng.choice([1, 1, 17])
    kind = rng.choice([list, list, tuple, deque, dict, dict, OrderedDict, set])
    if kind in (list, tuple, deque):
        return kind(items)
    key = rng.choice([str, lambda _: any_key(rng, 1)])
    return kind({key(at): item for at, item in enumerate(items)})


def test_any_data_survives_and_encodes_the_same_again():
    rng = random.Random(1)
    for _ in range(400):
        value = any_value(rng, 3)
        result = copy(value)
        assert exact(result) == exact(value)
        assert dump(result) == dump(value)


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
def test_arrays_arrive_equal_and_writable(array):
    result = copy(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


@pytest.mark.parametrize("frame", FRAMES)
def test_frames_keep_their_labels_and_dtypes(frame):
    result = copy(frame)
    pd.testing.assert_frame_equal(result, frame, check_exact=True, check_index_type=True, check_column_type=True)
    assert dump(result) == dump(frame)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_kind_of_column_works_as_a_series_and_an_index(name):
    series = copy(FRAME[name])
    pd.testing.assert_series_equal(series, FRAME[name], check_exact=True)
    assert exact(series.tolist()) == exact(FRAME[name].tolist())
    series.iloc[0] = series.iloc[2]
    pd.testing.assert_index_equal(copy(pd.Index(FRAME[name])), pd.Index(FRAME[name]), exact=True)


def test_a_slice_carries_nothing_of_the_rest():
    assert b"secret" not in dump(pd.Series(["secret", "shown", "secret"]).iloc[1:2])
    padded = np.frombuffer(b"\x01secret!" + bytes(8), np.dtype("u1,f8", align=True))
    assert b"secret" not in dump(padded)


class Seasonal(dt.tzinfo):
    def utcoffset(self, moment):
        return dt.timedelta(hours=2 if moment and 3 < moment.month < 11 else 1)


def with_attribute(mapping):
    mapping.unit = "m"
    return mapping


@pytest.mark.parametrize(
    "value",
    [
        pd.Series([0, 1], dtype="Sparse[int]"),
        np.zeros(1, np.dtype("f8", metadata={"unit": "m"})),
        dt.datetime(2024, 7, 1, tzinfo=Seasonal()),
        dt.datetime(2024, 1, 1, tzinfo=Seasonal()),
        with_attribute(OrderedDict(a=1)),
        with_attribute(Counter(a=1)),
        pd.date_range("2024-01-01", periods=2, freq=pd.offsets.CustomBusinessDay(holidays=["2024-01-02"])),
        pd.date_range("2024-01-01", periods=2, freq=pd.DateOffset(months=2)),
        np.zeros(1, "O,i4"),
        Fraction(1, 2**300_000),
        dt.datetime(2024, 1, 1, tzinfo=tzstr("EST5EDT")),
    ],
)
def test_what_cannot_be_exact_is_refused(value):
    with pytest.raises(Untransferable, match="cannot be copied"):
        encode(value, lambda obj: "a reference")


def test_a_time_parsed_by_pydantic_is_copied():
    from pydantic import TypeAdapter

    moment = TypeAdapter(dt.datetime).validate_python("2024-01-01T00:00+02:00")
    assert copy(moment).isoformat() == moment.isoformat()


def test_a_fixed_offset_keeps_its_name():
    assert copy(dt.datetime(2024, 1, 1, tzinfo=tzoffset("EST", -18000))).strftime("%Z %z") == "EST -0500"


def test_a_table_that_forbids_duplicate_labels_still_does():
    frame = pd.DataFrame({"a": [1, 2]}).set_flags(allows_duplicate_labels=False)
    for table in copy(frame), copy(frame["a"]):
        with pytest.raises(pd.errors.DuplicateLabelError):
            table.iloc[[0, 0]]


FACTORIES = [
    Counter,
    deque,
    Decimal,
    lambda: 5,
    lambda: None,
    lambda: float("inf"),
    lambda: {"n": 0, "seen": set()},
    lambda: defaultdict(int),
    partial(defaultdict, list),
]


@pytest.mark.parametrize("factory", FACTORIES)
def test_a_defaultdict_keeps_its_factory(factory):
    result = copy(copy(defaultdict(factory, a=2)))
    assert result == {"a": 2}
    assert exact(result["missing"]) == exact(factory())


def test_a_copied_factory_makes_a_new_value_each_time():
    result = copy(defaultdict(lambda: defaultdict(lambda: [0])))
    result["a"]["b"].append(1)
    assert result["a"]["c"] == result["d"]["b"] == [0]


def test_a_factory_that_depends_on_something_is_refused_and_never_called():
    calls = []
    for factory in lambda: calls.append(1), lambda: random.random(), lambda: DATA, lambda x=calls: x, calls.clear:
        with pytest.raises(Untransferable, match=r"give dict\(it\)"):
            encode(defaultdict(factory), lambda obj: "a reference")
    assert calls == []


def test_subclasses_and_other_objects_are_referred():
    others = [enum.IntEnum("Level", "LOW").LOW, namedtuple("Pair", "a")(1), print, object(), memoryview(b"")]
    others += [msgpack.ExtType(2, b""), msgpack.Timestamp(1), np.ma.array([1]), type("date", (), {})(), int]
    places = {id(other): at for at, other in enumerate(others)}
    result = decode(encode([*others, *[0] * 20], lambda obj: places[id(obj)]), others.__getitem__)
    assert all(a is b for a, b in zip(result, others, strict=False))


def test_a_payload_may_hold_references():
    data = encode({print}, lambda obj: ("outer", len) if obj is print else "inner")
    assert load(data) == {("reference", ("outer", ("reference", "inner")))}


def test_errors_of_resolve_reach_the_caller():
    with pytest.raises(KeyError):
        decode(encode({(print,)}, id), {}.__getitem__)


def test_on_path_sees_concrete_paths_only():
    data = encode([Path("a"), PurePosixPath("b")], refuse, on_path=lambda path: path / "out")
    assert decode(data, refuse, on_path=lambda path: path / "in") == [Path("a/out/in"), PurePosixPath("b")]


def test_equal_sets_encode_the_same():
    first, second = {0, 8, 16}, {16, 8, 0}
    second.clear(), second.update([8, 16, 0])
    assert list(first) != list(second)
    assert dump(first) == dump(second)


def test_version_1_gives_the_bytes_that_the_first_release_gave():
    value = [pa.table({"a": [1]}), pl.LazyFrame(), defaultdict(lambda: 5, a=1), defaultdict(Counter), defaultdict(list)]
    value += [with_attribute(OrderedDict(a=1)), dt.datetime(2024, 1, 1, tzinfo=tzoffset("EST", -18000))]
    value += [np.zeros(1, np.dtype("<f8", metadata={"unit": "m"}))]
    value += [pd.Series([1]).set_flags(allows_duplicate_labels=False)]
    stored = (
        "9992c70001a55461626c6592c70001a94c617a794672616d6594c7000da0a1610192c7000da092c7000da46c69737493c7000ba161019a"
        "c7001100cd07e801010000000092c7001394c70012ffce00010b300094c70028a33c663892c7000201c408000000000000000095c70033"
        "c093c70034c094c7000800010194c70028a33c693892c7000201c408010000000000000080"
    )
    assert encode(value, lambda obj: type(obj).__name__, version=1).hex() == stored
    assert exact(load(bytes.fromhex(stored))[2]) == exact({"a": 1})


def test_stored_bytes_stay_readable():
    value = [(1,), {"a": 2**64}, {3: {4}}, dt.date(2024, 1, 2), Decimal("1.0")]
    stored = "9592c700020181a161c7090001000000000000000093c700030392c700040494c7000fcd07e8010292c70015a3312e30"
    assert dump(value).hex() == stored
    assert load(bytes.fromhex(stored)) == value


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {"a": v}, lambda v: {1: v}])
@pytest.mark.parametrize("core", [[2**70], {}, [[1]] * 17, [{"a": 1}] * 17])
def test_both_sides_allow_one_hundred_levels(wrap, core):
    value = nest(99 if len(core) < 17 else 98, wrap, core)
    assert copy(value) == value
    with pytest.raises(Untransferable, match="100 levels"):
        dump([value])
    with pytest.raises(Malformed, match="100 levels"):
        load(b"\x91" + dump(value))


def test_cycles_and_blow_ups_are_refused(monkeypatch):
    monkeypatch.setattr(codec, "MAX_BYTES", 10**7)
    monkeypatch.setattr(codec, "MAX_OBJECTS", 10**5)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(Untransferable, match="contains itself"):
        dump(cycle)
    for value in ["x" * 10**6] * 50_000, [1 << 8_000_000] * 50_000, [[[0] * 100] * 10_000] * 10_000:
        with pytest.raises(Untransferable, match="over the limit"):
            dump(value)


HUGE = 10**12
HOSTILE = {
    "empty": b"",
    "trailing": b"\x01\x01",
    "claimed lengths": b"\xdd\x00\x01\x00\x00" * 1000 + bytes(70_000),
    "deep": b"\x91" * 100_000,
    "stray tag": [1, msgpack.ExtType(2, b"")],
    "unknown tag": tag(127),
    "timestamp": msgpack.Timestamp(1),
    "bytearray": tag(7, HUGE),
    "deque": tag(14, wire(range(HUGE))),
    "defaultdict": tag(13, "eval"),
    "reference as a factory": tag(13, tag(1, "refund")),
    "range from a factory": tag(13, [wire(range(HUGE))]),
    "index as a factory": tag(13, wire(pd.RangeIndex(10**7))),
    "pickled datetime": tag(17, 0, b"\x07\xe8\x01\xff\xff\xff\xff\xff\xff\xff"),
    "zone path": tag(20, "../../secret"),
    "fraction": tag(22, big(3**300_000), 7),
    "fraction text": tag(22, "1e999999999"),
    "slow keys": tag(4, wire(Decimal(1)), big(1 + (2**61 - 1) * 2**300_000)),
    "pointers": tag(40, "|O8", wire((1,)), b"A" * 8),
    "pointer field": tag(40, [8, wire(("a", "|O", 0))], wire((1,)), b"A" * 8),
    "empty items": tag(40, "|V0", wire((10**9,)), b""),
    "zero unit": tag(40, "<M8[0s]", wire((1,)), bytes(8)),
    "shape": tag(40, "<f8", wire((10**9, 10**9, 0)), b""),
    "not unicode": tag(40, "<U1", wire((1,)), b"\xff" * 4),
    "range as a column": tag(51, None, wire(pd.RangeIndex(HUGE)), wire(range(HUGE)), {}),
    "broadcast": tag(51, None, wire(pd.RangeIndex(HUGE)), wire(np.zeros(1)), {}),
    "category code": tag(73, wire(np.array([9], "i1")), wire(np.array([1])), None, False),
    "level code": tag(53, [None], [wire(np.array([1]))], [wire(np.array([9]))]),
    "arrow offsets": tag(79, "string", wire(np.array([True])), np.array([0, 10**9], "i4").tobytes(), b"a"),
    "arrow text": tag(79, "string", wire(np.array([True])), np.array([0, 1], "i4").tobytes(), b"\xff"),
    "arrow extension": tag(79, "extension<arrow.py_extension_type>", wire(np.array([True])), b""),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_bytes_are_refused_in_little_memory(name):
    data = HOSTILE[name] if isinstance(HOSTILE[name], bytes) else msgpack.packb(HOSTILE[name])
    tracemalloc.start()
    try:
        with pytest.raises(Malformed):
            load(data)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_too_many_objects_are_refused_but_long_text_is_not():
    with pytest.raises(Malformed, match="over the limit"):
        load(b"\xdd" + MAX_OBJECTS.to_bytes(4) + b"\x80" * MAX_OBJECTS)
    value = [{"a": "x" * MAX_OBJECTS}, (1,)]
    assert copy(value) == value


def test_colliding_keys_are_refused():
    with pytest.raises(Malformed, match="colliding"):
        load(msgpack.packb(tag(4, *(big(n * (2**61 - 1)) for n in range(200_000)))))


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(data)


def mutate_fields(rng, data, parts):
    """Valid MessagePack with one field swapped, which gets further than changed bytes do."""
    lists = [[msgpack.unpackb(data, unicode_errors="surrogatepass")]]
    for items in lists:
        lists += [item for item in items if type(item) is list and item]
    target = rng.choice(lists)
    target[rng.randrange(len(target))] = rng.choice(parts)
    return msgpack.packb(lists[0][0], unicode_errors="surrogatepass")


@pytest.mark.filterwarnings("ignore")
def test_random_and_mutated_bytes_give_a_value_or_malformed():
    rng = random.Random(1)
    seeds = [dump(value) for value in [*DATA, *ARRAYS, *FRAMES[4:10], *(FRAME[name] for name in FRAME)]]
    parts = [msgpack.unpackb(seed, unicode_errors="surrogatepass") for seed in seeds]
    parts += [HUGE, -1, wire(range(HUGE)), wire(pd.RangeIndex(HUGE))] * 10
    accepted = 0
    for _ in range(3000):
        seed = rng.choice(seeds)
        for data in rng.randbytes(rng.randrange(40)), mutate_bytes(rng, seed), mutate_fields(rng, seed, parts):
            with contextlib.suppress(Malformed):
                load(data)
                accepted += 1
    assert 1000 < accepted < 6000


def run(script, *args):
    return subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, check=True).stdout


def test_plain_data_needs_no_heavy_import_and_little_stack():
    script = """
import sys, threading
from invocant.values.codec import Malformed, decode, encode
def work():
    value = frozenset()
    for _ in range(99):
        value = frozenset({value})
    print(decode(encode(value, None), None) == value)
    try:
        decode(b"\\x91" * 1000 + b"\\x01", None)
    except Malformed:
        print(sorted({"numpy", "pandas", "pydantic", "decimal"} & set(sys.modules)))
threading.stack_size(128 * 1024)
threading.Thread(target=work).start()
"""
    assert run(script) == "True\n[]\n"


def test_a_missing_package_is_named():
    script = """
import sys
sys.modules["pyarrow"] = None
from invocant.values.codec import Malformed, decode
try:
    decode(bytes.fromhex(sys.argv[1]), None)
except Malformed as error:
    print(error)
"""
    assert "pip install pyarrow" in run(script, dump(FRAME["string[pyarrow]"]).hex())
