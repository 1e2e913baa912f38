import datetime as dt
import json
from collections import defaultdict
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from invocant import invoke
from invocant.errors import UsageError
from invocant.plain import plain
from invocant.testing import Scripted

SALES = {"region": ["N", "S", "N"], "euros": [1.5, 9.0, 2.5], "tags": [["a"], None, []]}
TABLES = [pl.DataFrame(SALES), pa.table(SALES), pa.record_batch(SALES)]
COLUMNS = [pl.Series("euros", [1.5, None]), pa.array([1.5, None]), pa.chunked_array([[1.5], [None]], pa.float64())]


def told(model, request):
    return model.requests[request].messages[-1]["content"]


def test_operators_on_a_polars_table_mean_what_they_mean_in_the_host():
    model = Scripted(["return t.filter(t['region'] == 'N')['euros'].sum()"])
    assert invoke(model, task="Sum", t=pl.DataFrame(SALES)) == 4.0


@pytest.mark.parametrize("value", TABLES + COLUMNS, ids=lambda value: type(value).__name__)
def test_a_table_is_copied_as_input_argument_tool_result_and_result(value):
    seen = []

    def tail(table):
        seen.append(table)
        return table[1:]

    result = invoke(Scripted(["return tail(t)"]), type(value), task="Cut", t=value, tail=tail)
    assert seen[0] is not value
    assert seen[0].equals(value)
    assert result.equals(value[1:])


def test_a_lazy_frame_is_refused_both_ways():
    with pytest.raises(UsageError, match=r"\.collect\(\)"):
        invoke(Scripted(["return 1"]), task="Sum", t=pl.LazyFrame(SALES))
    model = Scripted(["return t.lazy()", "return t.lazy().collect()"])
    assert invoke(model, task="Copy", t=TABLES[0]).equals(TABLES[0])
    assert ".collect()" in told(model, 1)


@pytest.mark.parametrize("table", TABLES, ids=lambda value: type(value).__name__)
def test_the_model_is_shown_the_library_and_the_columns(table):
    model = Scripted(["return 1"])
    invoke(model, task="Look", t=table, by_year={2026: table}, euros=table["euros"])
    kind = f"{type(table).__module__.partition('.')[0]} {type(table).__name__}"
    assert f"{kind} of 3 rows and 3 columns:" in told(model, 0)
    assert "): 1.5, 9.0, 2.5\n" in told(model, 0)
    assert f"{{2026: <{kind} of 3 rows, columns ['region', 'euros', 'tags']>}}" in told(model, 0)
    assert ": [1.5, 9.0, 2.5]" in told(model, 0)


def test_tables_become_json_data():
    for table in TABLES:
        assert plain(table[:2]) == [
            {"region": "N", "euros": 1.5, "tags": ["a"]},
            {"region": "S", "euros": 9.0, "tags": None},
        ]
    assert plain(COLUMNS) == [[1.5, None]] * 3
    odd = pl.DataFrame({"s": [{"day": dt.date(2026, 1, 2), "sum": Decimal("1.50"), "x": float("nan")}]})
    assert plain(odd) == plain(odd.to_arrow()) == [{"s": {"day": "2026-01-02", "sum": "1.50", "x": None}}]
    assert plain(pl.Series([1], dtype=pl.Datetime("ns"))) == ["1970-01-01T00:00:00.000000001"]
    assert plain(pa.table([[1], [2]], ["a", "a"])) == [[["a", 1], ["a", 2]]]
    described = [pa.scalar(1), pa.schema({"a": pa.int8()}), pl.Schema({"a": pl.Int8})]
    assert json.dumps(plain(described)) == '[1, {"a": "int8"}, {"a": "Int8"}]'


def test_a_defaultdict_keeps_its_default_both_ways():
    model = Scripted(["counts = defaultdict(lambda: 0, tea=stock['tea'])\nreturn counts"])
    counts = invoke(model, task="Count", stock=defaultdict(lambda: 5))
    assert (counts["tea"], counts["rice"]) == (5, 0)


def test_a_result_whose_factory_cannot_leave_is_asked_for_as_a_dict():
    model = Scripted(["start = 1\ncounts = defaultdict(lambda: start, tea=2)\nreturn counts", "return dict(counts)"])
    assert invoke(model, task="Count") == {"tea": 2}
    assert "give dict(it)" in told(model, 1)
