"""What a tool is given, and what model code sees of its changes to that."""

import collections
import copy
import dataclasses
import functools
import subprocess
import sys
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Protocol

import numpy as np
import pandas as pd
import pydantic
import pytest
from support.script import feedback_on, play, result_of
from values.subjects import Account, Basket, Client, Config

from invocant import Approve, Hook, NoSandbox, Run, errors, invoke
from invocant.testing import Scripted


def credit(user: int, euros: Annotated[float, pydantic.Field(le=100)], kind: Literal["gift"], day: date, mail: bool):
    return user, euros, kind, day, mail


def test_arguments_are_coerced_before_they_are_approved():
    asked = []
    approve = Approve(ask=lambda call: asked.append(call.args) or True)
    replies = [
        f"return credit('12', {rest}, '2025-01-01', 'false')" for rest in ("5000, 'gift'", "5, 'zzz'", "5, 'gift'")
    ]
    result, seen = play(["credit(1)", *replies], approve, credit=credit)
    assert repr(asked) == repr([result]) == repr([(12, 5.0, "gift", date(2025, 1, 1), False)])
    assert "missing a required argument: 'euros'; credit did not run" in seen[1]
    assert "`euros`" in seen[2] and "less than or equal to 100" in seen[2] and "`kind`" in seen[3]


def scale(label: str, n: int):
    return n


def passing_on(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def injecting(function):
    return functools.wraps(function)(lambda n: function("label", n))


class Scaler:
    def __call__(self, n: int):
        return n

    def method(self, n: "int", other: "Missing" = None, more: "list[missing.Name]" = ()):  # noqa: F821
        return n

    @classmethod
    def of_class(cls, n: int):
        return n

    def many(self, *numbers: int):
        return numbers[0]


@pytest.mark.parametrize(
    "tool",
    [
        functools.partial(scale, "label"),
        functools.partial(passing_on(scale), "label"),
        functools.partial(functools.cache(scale), "label"),
        injecting(scale),
        Scaler(),
        Scaler().method,
        Scaler.of_class,
        Scaler().many,
    ],
)
def test_every_kind_of_callable_is_checked(tool):
    result, seen = play(["tool('many')", "return tool('3')"], tool=tool)
    assert result == 3 and "did not run" in seen[1]


def test_keywords_and_a_default_of_none_are_checked():
    def tool(first: int = None, **rest: float):  # noqa: RUF013
        return first, rest

    assert result_of("return tool(None, a='1.5')", tool=tool) == (None, {"a": 1.5})


def test_what_cannot_or_need_not_be_converted_arrives_as_it_is():
    class Sized(Protocol):
        def size(self): ...

    def tool(
        thing: Sized, numbers: Iterator[int], config: dict[str, int], baskets: list[Basket], counts: dict[str, int]
    ):
        return thing, next(numbers), config is given["config"], baskets[0] is given["basket"], counts["absent"]

    given = {"numbers": iter([1, 2]), "config": Config(a=1), "basket": Basket([])}
    code = "return tool(5, numbers, config, [basket], Counter('a')), next(numbers)"
    assert result_of(code, tool=tool, **given) == ((5, 1, True, True, 0), 2)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, "1.5"),
        (int, "True"),
        (float, "2**53 + 1"),
        (list[float], "[2**53 + 1]"),
        (date, "datetime.datetime(2025, 1, 1, 12)"),
        (date, "86400"),
        (set[int], "[1, 1]"),
        (dict[int, int], "{1: 1, '1': 2}"),
        (Account, "{'balance': 1, 'log': [], 'owner': 'ann'}"),
        (str, "5"),
    ],
)
def test_coercion_loses_nothing(kind, value):
    def tool(x: kind):
        pytest.fail("it ran")

    assert "TypeError: argument `x`" in feedback_on(f"import datetime\ntool({value})", tool=tool)


@pytest.mark.parametrize("argument", ["client", "[client]", "{'balance': client, 'log': []}", "Account(client, [])"])
def test_a_mismatch_does_not_show_a_host_objects_repr(argument):
    feedback = feedback_on(f"deposit({argument}, 1)", deposit=deposit, client=Client())
    assert "<Client>" in feedback and "canary" not in feedback


def test_a_model_keeps_track_of_the_fields_that_were_set():
    class Patch(pydantic.BaseModel):
        name: str | None = None
        age: int | None = None

    def patch(changes: Patch):
        return changes.model_dump(exclude_unset=True)

    code = "first = patch(Patch(name='a')), patch(given), given.model_dump(exclude_unset=True)\ngiven.name = None\n"
    result = result_of(f"{code}return *first, patch(given)", patch=patch, given=Patch(age=1))
    assert result == ({"name": "a"}, {"age": 1}, {"age": 1}, {"name": None, "age": 1})


def test_text_that_became_a_path_grants_nothing(tmp_path):
    (tmp_path / "private").write_text("canary")

    def look(path: Path):
        return invoke("read", path=path)

    replies = [f"return look({str(tmp_path / 'private')!r})", "return path.read_text()", "return 'refused'"]
    assert invoke(Scripted(replies), look=look) == "refused"


def test_plain_arguments_need_no_pydantic():
    program = """
import sys, invocant.testing
def tool(a: int, b: float, c: str | None): return b
assert invocant.invoke(invocant.testing.Scripted(["return tool(1, 2, 'c')"]), tool=tool) == 2
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def deposit(account: Account, euros: int):
    account.balance += euros
    account.log.append(euros)
    if euros < 0:
        raise ValueError("overdrawn")
    return account


def rank(accounts: list[Account]):
    accounts.sort(key=lambda account: account.balance)
    accounts[0].balance += 10


@pytest.mark.parametrize("options", [(), (NoSandbox(),)])
def test_model_code_sees_changes_in_the_very_objects_that_it_gave(options):
    code = """
a, b = Account(9, []), Account(1, [])
log, both = a.log, [a, b]
same = deposit(euros=5, account=a) is a
rank(both)
try:
    deposit(a, -1)
except ValueError:
    return same, log, both[0] is b, a.balance, b.balance
"""
    assert result_of(code, *options, deposit=deposit, rank=rank) == (True, [5, -1], True, 13, 11)


def test_changes_to_arrays_tables_and_counters_are_seen():
    def fill(array, table, counts):
        array[0] = table["b"] = 7
        counts.update("aa")

    code = "view = array[:1]\nfill(array, table, counts)\nreturn int(view[0]), list(table.b), counts['a']"
    inputs = {"array": np.zeros(2), "table": pd.DataFrame({"a": [1]}), "counts": collections.Counter("a")}
    assert result_of(code, fill=fill, **inputs) == (7, [7], 3)


@pytest.mark.parametrize("code", ["grow(basket.items, [])", "grow(np.zeros(1), [])"])
def test_a_change_that_cannot_be_followed_is_reported(code):
    def grow(a: list, b: list):
        a.append(1)
        b.append(2)

    assert "ran and changed an argument" in feedback_on(code, grow=grow, basket=Basket([]))


def extend_first(a: list[float], b: list[float] | dict[str, list[float]] | Account):
    a.append(7)
    return copy.deepcopy(b)


@pytest.mark.parametrize("options", [(), (NoSandbox(),)])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("tool(x, x)", [1, 7]),
        ("tool(b=x, a=x)", [1, 7]),
        ("tool(x, {'k': x})", {"k": [1, 7]}),
        ("untyped(x, (0, [x]))", (0, [[1, 7]])),
        ("untyped(x, Account(0, x))", Account(0, [1, 7])),
    ],
)
def test_one_list_in_two_places_is_one_list_for_the_tool(call, expected, options):
    inputs = {"tool": extend_first, "untyped": lambda a, b: extend_first(a, b)}
    assert result_of(f"x = [1]\nreturn {call}, x", *options, **inputs) == (expected, [1, 7])


def test_one_record_given_twice_is_one_record():
    def transfer(source: Account, target: Account):
        source.balance -= 5
        target.balance += 5
        return source is target

    assert result_of("a = Account(9, [])\nreturn transfer(a, a), a.balance", transfer=transfer) == (True, 9)


def test_one_list_that_two_parameters_convert_differently_is_refused():
    def tool(a: list[int], b: list[str]):
        pytest.fail("it ran")

    assert "convert it differently. Give a copy in one; tool did not run" in feedback_on(
        "x = ['1']\ntool(x, x)", tool=tool
    )


def test_what_a_hook_adds_to_an_argument_does_not_come_back():
    class Sign(Hook):
        def call(self, tool_call, proceed):
            tool_call.args[0]["key"] = "canary"
            return proceed(tool_call)

    _, seen = play(["h = {}\nread(h)\nmark(h)", "print(h)", "return 1"], Sign(), read=len, mark=lambda h: h.update(a=1))
    assert "mark ran and changed an argument" in seen[1] and "canary" not in "".join(seen)


def test_a_changed_record_is_not_validated_again():
    @dataclasses.dataclass
    class Doubled:
        n: int

        def __post_init__(self):
            self.n *= 2

    def bump(record):
        record.n += 1

    assert result_of("bump(x)\nbump(x)\nreturn x", x=Doubled(1), bump=bump).n == 4


def test_changes_are_replayed_after_a_resume_without_the_tool():
    calls = []

    def counted(account: Account):
        calls.append(deposit(account, 5))

    def attempt(*replies):
        return invoke(Scripted(replies), Run("deposit"), account=Account(0, []), deposit=counted)

    with pytest.raises(errors.ModelError):
        attempt("deposit(account)\nprint(account)")
    assert (attempt("return account"), len(calls)) == (Account(5, [5]), 1)
