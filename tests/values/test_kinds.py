"""What the model is told about a value agrees with how that value crosses."""

import dataclasses
import subprocess
import sys
import typing

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.script import feedback_on, play
from values.subjects import Account, Point, Span, User, Visitor


@dataclasses.dataclass
class Box:
    side: int

    @property
    def area(self):
        return self.side**2


@dataclasses.dataclass
class Guarded:
    name: str
    _held: int = 0


@pytest.mark.parametrize(
    ("value", "is_copied"),
    [
        *((value, True) for value in (Account(1, []), User(id=1), Point(1, 2), Visitor(id=1))),
        *((value, False) for value in (Box(2), Span(1, 2), Guarded("a"))),
    ],
)
def test_a_record_is_previewed_as_data_only_if_it_is_copied(value, is_copied):
    result, (task,) = play(["return given"], given=value)
    name = type(value).__name__
    assert (result is not value, f"{name}: {name}(" in task, f"{name} object" not in task) == (is_copied,) * 3


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        (pd.DataFrame({"a": [1, 2]}), ".to_dict("),
        (pl.DataFrame({"a": [1, 2]}), ".to_dicts()"),
        (pa.table({"a": [1, 2]}), ".to_pylist()"),
        (pa.record_batch({"a": [1, 2]}), ".to_pylist()"),
    ],
)
def test_a_table_is_not_taken_for_a_list(table, remedy):
    result, seen = play(["return table", "return [[1], [2]]"], list[list[int]], table=table)
    assert result == [[1], [2]] and remedy in seen[1]


def test_the_model_is_told_whose_table_to_return_and_needs_no_import_for_it():
    result, seen = play(["return pd.DataFrame({'a': [1]})", "return pl.DataFrame({'a': [1]})"], pl.DataFrame)
    assert result.equals(pl.DataFrame({"a": [1]}))
    assert "polars.DataFrame" in seen[0] and "expected polars.DataFrame" in seen[1]


@pytest.mark.parametrize("length", [20_000, 300_000])
def test_a_long_error_keeps_both_ends(length):
    def tool():
        raise RuntimeError("the start " + "x" * length + " the cause")

    feedback = feedback_on("tool()", tool=tool)
    assert "RuntimeError: the start" in feedback and "the cause" in feedback


T = typing.TypeVar("T")


class Node(typing.TypedDict):
    n: int
    below: typing.NotRequired["list[Node]"]


class Page(typing.TypedDict, typing.Generic[T], total=False):
    items: list[T]


@dataclasses.dataclass(frozen=True, slots=True)
class Tree:
    top: Node
    others: "list[Tree]" = dataclasses.field(default_factory=list)


class Rooted(typing.NamedTuple):
    top: Node | None = None


@pytest.mark.parametrize(
    ("kind", "code", "expected"),
    [
        (Node, "{'n': '1', 'below': [{'n': N}]}", {"n": 1, "below": [{"n": 2}]}),
        (Page[int], "{'items': [N]}", {"items": [2]}),
        (dict[str, Page[Node]], "{'a': {}, 'b': {'items': [{'n': N}]}}", {"a": {}, "b": {"items": [{"n": 2}]}}),
        (Tree, "Tree({'n': 1}, [{'top': {'n': N}}])", Tree({"n": 1}, [Tree({"n": 2})])),
        (Rooted, "Rooted({'n': N})", Rooted({"n": 2})),
        (typing.NewType("Top", Node), "{'n': N}", {"n": 2}),
        (typing.Annotated[list[Node], "nodes"], "[{'n': N}]", [{"n": 2}]),
    ],
)
def test_a_typed_dict_of_the_standard_library_is_checked_wherever_it_is(kind, code, expected):
    result, seen = play([f"N = 'many'\nreturn {code}", f"N = '2'\nreturn {code}"], kind)
    assert (result, type(result)) == (expected, type(expected))
    assert "valid integer" in seen[1]


def test_a_typed_dict_that_model_code_declares_is_checked():
    code = "import typing\nclass Row(typing.TypedDict):\n    n: int\nreturn [invoke('Count', Row)]"
    assert play([code, "return {'n': '2'}"])[0] == [{"n": 2}]


def test_deciding_a_kind_imports_no_library():
    program = """
import sys, invocant.testing
assert invocant.invoke(invocant.testing.Scripted(["return data"]), data=[{1: 2.0}], thing=object()) == [{1: 2.0}]
assert not {"numpy", "pandas", "polars", "pyarrow", "pydantic"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
