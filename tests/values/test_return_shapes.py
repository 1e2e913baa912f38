import enum
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field, RootModel
from support.script import play, result_of

T = TypeVar("T")


@dataclass
class Mean:
    mean: float


class Answer(BaseModel):
    mean: float
    label: str


class Aliased(BaseModel):
    risk: float = Field(alias="riskScore", le=1)


class Counts(BaseModel):
    counts: dict[str, int] = {}


class Names(NamedTuple):
    names: list[str]


class Total(TypedDict):
    total: int


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    colour: Colour
    children: list["Tree"]
    size: int = field(init=False, default=0)


class Box(BaseModel, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("kind", "code", "expected"),
    [
        (Mean, "return 0.97", Mean(0.97)),
        (Mean, "return np.float32(0.5)", Mean(0.5)),
        (Mean, "return {'mean': np.int64(2)}", Mean(2.0)),
        (Mean | None, "return 1", Mean(1.0)),
        (Mean | None, "return None", None),
        (Aliased, "return 0.5", Aliased(riskScore=0.5)),
        (Aliased, "return {'riskScore': 0.5}", Aliased(riskScore=0.5)),
        (Counts, "return {'a': 1}", Counts(counts={"a": 1})),
        (Counts, "return {'counts': {'a': 1}}", Counts(counts={"a": 1})),
        (Names, "return ['a', 'b']", Names(["a", "b"])),
        (Total, "return 3", {"total": 3}),
        (Answer, "return pd.Series({'label': 'a', 'mean': 1.5})", Answer(mean=1.5, label="a")),
    ],
)
def test_a_near_miss_that_can_mean_one_thing_is_accepted(kind, code, expected):
    assert repr(result_of(code, kind)) == repr(expected)


@pytest.mark.parametrize(
    "inner", ["return 0.5", "import dataclasses\n@dataclasses.dataclass\nclass Mean: mean: float\nreturn Mean(0.5)"]
)
def test_a_sub_call_takes_near_misses_too(inner):
    assert play(["return invoke('Average.', Mean)", inner], Mean)[0] == Mean(0.5)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("return 0.97", "another shape (got 0.97)"),
        ("return 0.97, 'a'", "another shape"),
        ("return {'mean': 1}", "value['label'] is missing"),
        ("return Answer(mean=1)", "value['label'] is missing"),
        ("return Answer(mean='high', label='a')", "'high'"),
        ("return Answer(average=1, label='a')", "'average'"),
    ],
)
def test_a_wrong_shape_is_answered_with_the_right_one(code, problem):
    _, (_, told) = play([code, "return Answer(mean=1, label='a')"], Answer)
    assert problem in told
    assert "return Answer(mean=<float>, label=<str>)" in told
    assert "dictionary" not in told


@pytest.mark.parametrize("code", ["return 2", "return {'other': 0.5}", "return None", "return True", "return [0.5]"])
def test_a_bare_value_is_checked_like_any_other(code):
    assert play([code, "return 0.25"], Aliased)[0] == Aliased(riskScore=0.25)


@pytest.mark.parametrize(
    ("kind", "shape", "code"),
    [
        (Answer, "Answer(mean=<float>, label=<str>)", "Answer(mean=1.0, label='a')"),
        (list[Mean], "[Mean(mean=<float>), ...]", "[Mean(mean=1.0)]"),
        (Total, "{'total': <int>}", "{'total': 1}"),
        (tuple[int, Annotated[str, "a name"]], "(<int>, <str>)", "(1, 'a')"),
        (Tree, "Tree(colour=Colour.<member>, children=<list[Tree]>)", "Tree(colour=Colour.RED, children=[])"),
        (Box[int], "{'item': <int>}", "{'item': 1}"),
        (RootModel[list[Mean]], "[Mean(mean=<float>), ...]", "[Mean(mean=1.0)]"),
    ],
)
def test_the_task_shows_a_shape_that_works_when_filled_in(kind, shape, code):
    _, (task,) = play([f"return {code}"], kind, task="Answer.")
    assert f"return {shape}" in task


WIDE = make_dataclass("Wide", [(f"column_{n}", int, 0) for n in range(50)])


@pytest.mark.parametrize(
    ("kind", "code"), [(int, "1"), (list[str], "[]"), (Literal["a"], "'a'"), (Mean | Answer, "Mean(1)"), (WIDE, "{}")]
)
def test_no_shape_is_shown_where_it_adds_nothing(kind, code):
    _, (task,) = play([f"return {code}"], kind, task="Answer.")
    assert "=<" not in task
    assert "return <" not in task
