import datetime as dt
import enum
import gc
import itertools
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import numpy as np
import pandas as pd
import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, field_validator
from typing_extensions import TypeAliasType
from typing_extensions import TypedDict as ModernTypedDict

from invocant.values import returns
from invocant.values.returns import Mismatch, coerce, describe, is_type, named_types

T = TypeVar("T")
UserId = NewType("UserId", int)
Scores = TypeAliasType("Scores", dict[str, float])


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    label: str = "origin"
    tags: list[Colour] = field(default_factory=list, metadata={"description": "In order"})


@dataclass
class Point3(Point):
    z: int = 0


class Pair(NamedTuple):
    left: int
    right: Point | None = None


class Row(ModernTypedDict):
    n: Annotated[int, Field(ge=0)]
    pair: NotRequired[Pair]


class Plain(TypedDict, total=False):
    n: int


class Report(BaseModel):
    """What was found."""

    risk_score: float = Field(alias="riskScore", le=1, description="Chance of leaving")
    rows: list[Row] = []
    parts: list["Report"] = []
    _note: str = PrivateAttr("")


class Box(BaseModel, Generic[T]):
    item: T


@dataclass
class Table:
    frame: pd.DataFrame
    size: int = field(init=False, default=0)


class Cat(BaseModel):
    type: Literal["cat"]
    default: int = 0


class Dog(BaseModel):
    type: Literal["dog"]


Pet = Annotated[Cat | Dog, Field(discriminator="type")]


def test_types_are_told_from_other_arguments():
    assert all(map(is_type, [int, list[int], int | None, Literal[1], Annotated[int, "a"], Row, UserId, Scores, Any]))
    assert not any(map(is_type, ["int", None, 3, print, Point(1), [int], Colour.RED, np.zeros(2)]))


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (int, "5", 5),
        (float, 2, 2.0),
        (None, None, None),
        (int | str, "5", "5"),
        (float | int, 5, 5),
        (int | bool, True, True),
        (UserId, np.int64(3), 3),
        (float, np.float64(0.5), 0.5),
        (bool, np.bool_(True), True),
        (str, np.str_("a"), "a"),
        (Literal[1, 2], np.int8(2), 2),
        (Scores, {"a": np.float32(1)}, {"a": 1.0}),
        (dt.datetime, np.datetime64("2024-01-01", "ns"), dt.datetime(2024, 1, 1)),
        (list[list[int]], np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (list, np.arange(2), [0, 1]),
        (list, np.eye(1), [[1.0]]),
        (Sequence[int], np.arange(2), [0, 1]),
        (tuple[int, str], [1, "a"], (1, "a")),
        (list[int], pd.Series([1, 2]), [1, 2]),
        (Iterable[int], map(str, [1, 2]), [1, 2]),
        (list[int] | list[str], iter(["1", "a"]), ["1", "a"]),
        (deque[int], deque(["1"]), deque([1])),
        (Colour, "red", Colour.RED),
        (Point, {"x": "1", "tags": ["red"]}, Point(1, tags=[Colour.RED])),
        (Point, Point3("1", z=2), Point3(1, z=2)),
        (list[Row], [{"n": "1", "pair": [1]}], [{"n": 1, "pair": Pair(1)}]),
        (dict[str, Plain], {"a": {"n": "1"}, "b": {}}, {"a": {"n": 1}, "b": {}}),
        (Report, {"risk_score": 1}, Report(riskScore=1)),
        (Report, {"riskScore": 1, "parts": [Report(riskScore=0)]}, Report(riskScore=1, parts=[Report(riskScore=0)])),
        (Box[int], Box(item="1"), Box[int](item=1)),
        (Pet, {"type": "dog"}, Dog(type="dog")),
        (Pet, Cat(type="cat"), Cat(type="cat")),
    ],
)
def test_values_are_coerced(kind, value, expected):
    assert repr(coerce(kind, value)) == repr(expected)


def fail(_):
    raise KeyError("broken" * 1000)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, True),
        (int, np.bool_(True)),
        (int, 1.5),
        (int, None),
        (int, Decimal("1e999999999")),
        (Fraction, "1e999999999"),
        (str, 5),
        pytest.param(str, 10**5000, id="long-int"),
        (float, False),
        (Literal[1], True),
        (list[int], [1, True]),
        (list[str], "abc"),
        (list[str], pd.DataFrame({"a": [1]})),
        (list[int], ["word"] * 10_000),
        (list[int], range(10**15)),
        (list[list[int]], np.zeros((10**9, 0))),
        (Iterable[int], iter([1, "word"])),
        (Mapping[str, int], {"a": "x" * 10**6}),
        (dict[str, int], {"k" * 10**6: None}),
        (Point, Point("word")),
        (Point, Point3(1, z="word")),
        (Point, {"x": True}),
        (Report, Report.model_construct(risk_score=2)),
        (Report, {"riskScore": 0, "parts": [Report.model_construct(risk_score="word")]}),
        (Report, {"riskScore": 0, "rows": [{"n": -1}]}),
        (Pet, {"type": "cat", "default": True}),
        (Row, {}),
        (pd.DataFrame, {"a": [1]}),
        (Annotated[int, AfterValidator(fail)], 1),
        (Annotated[int, AfterValidator(sys.exit)], 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_wrong_value_gets_a_short_message(kind, value):
    with pytest.raises(Mismatch) as error:
        coerce(kind, value)
    assert len(str(error.value)) < 1000


def test_the_message_points_at_the_wrong_element():
    with pytest.raises(Mismatch, match=r"expected list\[int\]: value\[999\]: .*integer.*'word'"):
        coerce(list[int], [1] * 999 + ["word"])


def test_an_endless_iterator_is_a_mismatch(monkeypatch):
    monkeypatch.setattr(returns, "MAX_OBJECTS", 1000)
    with pytest.raises(Mismatch, match="more than 1,000 items"):
        coerce(list[int], itertools.count())


def test_revalidating_an_instance_loses_nothing():
    table, report = Table(pd.DataFrame()), Report(riskScore=0)
    table.size, report._note = 3, "kept"
    assert coerce(Table, table).frame is table.frame
    assert coerce(Table, table).size == 3
    assert coerce(Report, report)._note == "kept"


def test_a_validator_of_the_user_runs_on_an_edited_instance():
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def check(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    value = Even(n=2)
    value.n = 3
    with pytest.raises(Mismatch, match="must be even"):
        coerce(Even, value)


def test_a_description_defines_every_nested_type():
    assert describe(dict[UserId, Report | None]).splitlines() == [
        "dict[UserId, Report | None]",
        "UserId = int",
        "class Report:",
        '    """What was found."""',
        "    risk_score: float  # le=1, Chance of leaving",
        "    rows: list[Row] = []",
        "    parts: list[Report] = []",
        "class Row(TypedDict):",
        "    n: int  # ge=0",
        "    pair: NotRequired[Pair]",
        "class Pair(NamedTuple):",
        "    left: int",
        "    right: Point | None = None",
        "class Point:",
        "    x: int",
        "    label: str = 'origin'",
        "    tags: list[Colour] = []  # In order",
        "class Colour(Enum):",
        "    RED = 'red'",
        "return {<UserId>: Report(risk_score=<float>, "
        "rows=[{'n': <int>, 'pair': <Pair>}, ...], parts=<list[Report]>), ...}",
    ]


@pytest.mark.parametrize("kind", [Iterator[int], list["Missing"], make_dataclass("Odd", [("a", "Missing")])])  # noqa: F821
def test_a_type_that_cannot_be_checked_is_refused(kind):
    with pytest.raises(TypeError, match="cannot be checked"):
        describe(kind)


def test_named_types_are_found_however_deep():
    @dataclass
    class Node:
        children: list["Node"]
        colour: Literal[Colour.RED]

    assert named_types(list[Report]) == [Report, Pair, Point, Colour]
    assert named_types(Node) == [Node, Colour]
    assert coerce(Node, {"children": [Node([], Colour.RED)], "colour": Colour.RED}).children == [Node([], Colour.RED)]


def test_old_types_are_not_kept_alive():
    kinds = []
    for _ in range(200):
        kind = make_dataclass("Temporary", [("a", int)])
        coerce(kind, {"a": 1})
        kinds.append(weakref.ref(kind))
    gc.collect()
    assert kinds[0]() is None


def test_plain_types_need_no_heavy_import():
    script = """
import sys
from invocant.values.returns import coerce, describe
print(coerce(int, 1), describe(list[int]), coerce(list[int], [1]), {"pydantic", "numpy", "pandas"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1 list[int] [1] set()\n"
