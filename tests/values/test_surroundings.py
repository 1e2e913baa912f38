"""What code takes for granted around its values: the settings of `decimal`, `vars`, and libraries that tell rows."""

import decimal
import types

import polars as pl
import pytest
from support.script import feedback_on, play, result_of
from values.subjects import Account, Client, Greeter, Money, Pay, Span, alchemy_row

from invocant import Agent, Approve, NoSandbox, Run, Sandbox, errors, invoke
from invocant.testing import Scripted

PRICE = decimal.Decimal("2.665")
UP = decimal.Decimal("2.67")
EVEN = decimal.Decimal("2.66")


@pytest.mark.parametrize("backend", [Sandbox, NoSandbox])
def test_model_code_and_its_sub_calls_round_as_the_caller_does(backend):
    replies = ["return round(x, 2), invoke('Round', x=x)", "return round(x, 2)"]
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert play(replies, backend(), x=PRICE)[0] == (UP, UP)


def test_decimal_settings_that_model_code_makes_last_and_stay_its_own(tmp_path):
    model = Scripted(["import decimal\ndecimal.getcontext().prec = 2\nreturn 1", "return +x"])
    chat = Agent(model, x=PRICE).session(store=tmp_path / "store.db")
    assert [chat.send("set"), chat.send("use"), decimal.getcontext().prec] == [1, decimal.Decimal("2.7"), 28]


def test_a_replayed_cell_rounds_as_it_first_did():
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP), pytest.raises(errors.ModelError):
        invoke(Scripted(["first = round(x, 2)"]), Run("rounding"), x=PRICE)
    assert invoke(Scripted(["return first, round(x, 2)"]), Run("rounding"), x=PRICE) == (UP, EVEN)


@pytest.mark.parametrize(
    "make",
    [alchemy_row, lambda n: Span(n, 7), Money, lambda n: Greeter(name=str(n))],
    ids=lambda make: make(0).__class__.__name__,
)
def test_polars_takes_references_to_rows_as_rows(make):
    rows = [make(1), make(2), make(3)]
    assert result_of("return pl.DataFrame(rows)", rows=rows).equals(pl.DataFrame(rows))


def test_vars_gives_the_attributes_of_a_reference_or_a_record():
    code = "return vars(x), x.__dict__, json.dumps(x, default=vars), vars(account), vars(pay), vars(tool)"
    inputs = {"x": types.SimpleNamespace(a=1), "account": Account(1, []), "pay": Pay(cents=1), "tool": lambda: 1}
    expected = {"a": 1}, {"a": 1}, '{"a": 1}', {"balance": 1, "log": []}, {"cents": 100, "note": ""}, {}
    assert result_of(code, **inputs) == expected


def test_vars_shows_nothing_that_an_attribute_would_not():
    assert "private to the host" in feedback_on("vars(x)", x=Client())
    guard = Approve("x.salary", ask=lambda _: False)
    assert "not approved" in feedback_on("vars(x)", guard, x=types.SimpleNamespace(salary=1))
    assert "would not reach it" in feedback_on("vars(x)['a'] = 2", x=types.SimpleNamespace(a=1))
