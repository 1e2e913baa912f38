from dataclasses import dataclass
from typing import Literal

import pandas as pd
import pydantic
import pytest
from support.script import feedback_on, play, result_of

from invocant import Budget, Limits, Model, NoSandbox, Sandbox, errors, invoke, scope
from invocant.testing import Reply, Scripted

FENCE = "`" * 3


@pytest.fixture(params=[Sandbox, NoSandbox])
def where(request):
    return request.param()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f'{FENCE}python\ns = """a\n{FENCE}\nb"""\nreturn s.count("\\n")\n{FENCE}', 2),
        (f"<think>\n{FENCE}python\nreturn 1\n{FENCE}\n</think>\nreturn 8", 8),
        ('print("x")\nreturn 1', 1),
        ("try:\n    return 1\nexcept BaseException:\n    return 2", 1),
        ("for i in range(9):\n    if i == 3:\n        return i", 3),
        ("x: int = 2\ndef f():\n    global x\n    x += 1\nf()\nreturn [x + i for i in range(2)]", [3, 4]),
        ("from math import *\nreturn floor(pi)", 3),
        ("a = 1\nexec('b = a + 1')\nreturn 'a' in locals(), 'a' in dir(), eval('b')", (True, True, 2)),
        ("if __name__ == '__main__':\n    return 5", 5),
        ("from __future__ import annotations\ndef f(a: Missing): return a\nreturn f(1)", 1),
        ("import asyncio\nasync def f():\n    await asyncio.sleep(0)\n    return 4\nreturn await f()", 4),
        ("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: 'int'\nreturn P(3).x", 3),
        ("match {'a': [1, 2]}:\n    case {'a': [x, *rest]}:\n        return (lambda: (x, rest))()", (1, [2])),
        ("return", None),
    ],
)
def test_a_reply_runs_as_top_level_python(reply, expected, where):
    assert result_of(reply, where) == expected


def test_variables_last_and_a_last_expression_is_echoed(where):
    result, seen = play(["x = 20\n[y := 1 for _ in 'a']\n'echo'", "return x + y"], where)
    assert result == 21
    assert "'echo'" in seen[1]


def test_a_common_import_may_be_left_out_but_never_replaces_a_variable(where):
    assert result_of("def f():\n    return math.isqrt(Counter('aaaa')['a'])\nreturn f()", where) == 2
    assert play(["csv = 'a,b'", "return csv.split(',')"], where)[0] == ["a", "b"]


def test_the_common_names_of_scipy_and_scikit_learn_need_no_import():
    pytest.importorskip("sklearn")
    code = "return round(LinearRegression().fit([[1], [2]], [2, 4]).coef_[0] + stats.pearsonr([1, 2], [1, 2])[0])"
    assert play([code])[0] == 3


def test_a_traceback_has_only_the_models_lines(where):
    feedback = feedback_on("import json\ndef f():\n    json.loads('{')\nf()", where)
    assert "line 4: f()\nline 3 in f: json.loads('{')\nJSONDecodeError" in feedback
    assert ".py" not in feedback


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("x = (1,\nreturn 2", "SyntaxError"),
        ("yield 1", "'yield' outside function"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("class E(Exception):\n    def __str__(self): 1 / 0\nraise E", "could not be printed"),
        ("print('\\ud800')\n1 / 0", "ZeroDivisionError"),
        ("input()", "EOFError"),
    ],
)
def test_an_error_is_feedback(code, told):
    assert told in feedback_on(code)


def test_a_reply_cut_off_at_the_token_limit_never_runs():
    ran = []
    result, seen = play([Reply("tool()\nreturn 12", truncated=True), "return 123"], tool=lambda: ran.append(1))
    assert (result, ran) == (123, [])
    assert "cut off" in seen[1]


def test_empty_replies_are_counted_and_cannot_go_on_for_ever():
    with Budget(calls=9) as budget:
        assert play([None, "", "return 5"])[0] == 5
    assert budget.spent.calls == 3
    with pytest.raises(errors.LimitExceeded, match="no code"):
        invoke(Scripted(lambda _: ""))


def test_a_call_that_only_fails_or_repeats_itself_is_stopped():
    with pytest.raises(errors.LimitExceeded, match="failed turns") as failing:
        invoke(Scripted(f"{n} / 0" for n in range(100)))
    assert len(failing.value.history) == failing.value.usage.calls == 12
    with pytest.raises(errors.LimitExceeded, match="same turn"):
        invoke(Scripted(lambda _: "print(1)"))
    assert play(["n = 0", *["n += 1\nn"] * 20, "return n"])[0] == 20


def test_the_same_code_is_progress_as_long_as_its_tools_give_something_new():
    assert play([*["done = take()"] * 20, "return done"], take=iter(range(99)).__next__)[0] == 19
    with pytest.raises(errors.LimitExceeded, match="same turn"):
        play(["done = take()"] * 20, take=lambda: 0)


def test_a_tree_stops_at_2000_model_calls_unless_it_has_a_budget():
    with pytest.raises(errors.BudgetExceeded) as caught:
        invoke(Scripted(f"x = {n}" for n in range(3000)))
    assert caught.value.usage.calls == 2000


def test_giving_up_fails_the_call_with_its_history():
    with pytest.raises(errors.GaveUp, match=r"^no GiveUp: data$") as caught:
        invoke(Scripted(["print('looked')", "raise GiveUp('no GiveUp: data')"]))
    assert [entry.repl_output for entry in caught.value.history] == ["looked\n", ""]


def test_the_turn_limit_ends_a_call():
    assert play(["1", "return 2"], Limits(turns=2))[0] == 2
    with pytest.raises(errors.LimitExceeded, match="2 turns"):
        play(["1", "2", "return 3"], Limits(turns=2))


def test_dates_and_pandas_work_by_default():
    code = "import pandas, datetime as d\nreturn d.datetime.strptime('2020', '%Y').year, d.date.today().year > 2020"
    assert result_of(code) == (2020, True)


def test_model_code_sees_its_inputs_and_history(where):
    replies = [
        "print('a')\n1 / 0",
        "h = __history__[0]\nreturn __inputs__, h.llm_response, h.repl_output, h.repl_exception",
    ]
    with scope(shared=1):
        inputs, response, output, exception = play(replies, "Do it", where, x=2)[0]
    assert inputs == {"shared": 1, "task": "Do it", "x": 2}
    assert (response, output) == (replies[0], "a\n")
    assert "ZeroDivisionError" in exception


def test_no_keyword_is_reserved():
    assert result_of("return self, model, returns, options", self=1, model=2, returns=3, options=4) == (1, 2, 3, 4)


def test_the_prompt_has_a_preview_of_a_table():
    result, seen = play(["return int(t.n.sum())"], t=pd.DataFrame({"n": [2, 5] + [0] * 5000}))
    assert result == 7
    assert len(seen[0]) < 1500


@pytest.mark.parametrize("make", [lambda: "x" * 100_000_000, lambda: pd], ids=["100 MB", "module"])
def test_a_large_input_barely_grows_the_prompt(make):
    result, seen = play(["return type(data).__name__"], task="Go", data=make())
    assert result in ("str", "module")
    assert len(seen[0]) - len(play(["return 1"], task="Go")[1][0]) < 1500


def test_every_element_of_a_typed_result_is_checked_every_time():
    replies = [f"xs = list(range(1000))\nxs[{at}] = 'word'\nreturn xs" for at in (0, 500, 999)]
    result, seen = play([*replies, "return ['1', 2]"], list[int])
    assert result == [1, 2]
    assert [f"value[{at}]" in text for at, text in zip((0, 500, 999), seen[1:], strict=True)] == [True] * 3


@dataclass
class Line:
    cents: int

    def __post_init__(self):
        self.cents *= 100


class Report(pydantic.BaseModel):
    grade: Literal["a", "b"] = pydantic.Field(description="How good it is")
    lines: list[Line] = []

    def total(self):
        return sum(line.cents for line in self.lines)


@pytest.mark.parametrize(
    "code",
    [
        "r = Report(grade='a')\nr.lines.append(Line(2))\nreturn r",
        "return {'grade': 'a', 'lines': [{'cents': 2}]}",
        "import dataclasses\nMine = dataclasses.make_dataclass('Mine', ['cents'])\nreturn Report('a', [Mine(2)])",
    ],
)
def test_a_declared_record_is_built_and_validated_once(code):
    result, seen = play(["return Report(grade='z')", code], Report)
    assert type(result) is Report
    assert result.total() == 200
    assert "How good it is" in seen[0]
    assert "'a' or 'b'" in seen[1]


def test_what_is_not_data_cannot_be_returned():
    assert "Give data instead" in feedback_on("return lambda: 1")


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ((), {"not valid": 1}, "'not valid' is not a Python identifier"),
        ((), {"class": 1}, "'class' is not a Python identifier"),
        (("a",), {"task": "b"}, "given twice"),
        (([1, 2],), {}, "pass inputs by keyword"),
        ((int, str), {}, "two return types"),
        ((NoSandbox,), {}, r"pass NoSandbox\("),
        ((), {"budget": Budget(calls=1)}, "`budget`.*pass it positionally"),
        ((), {"code": compile("1", "", "eval")}, "`code` cannot cross"),
        ((), {"module": pytest.importorskip("support.script")}, "`module` cannot be loaded"),
    ],
)
def test_bad_input_is_named_before_any_model_call(options, inputs, message):
    model = Scripted([])
    with pytest.raises(errors.UsageError, match=message):
        invoke(model, *options, **inputs)
    assert not model.requests


def test_a_missing_file_a_cycle_and_an_unknown_model_are_named(tmp_path):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(errors.UsageError, match=r"nothing\.csv, but there is no such file"):
        invoke(Scripted([]), table=tmp_path / "nothing.csv")
    with pytest.raises(errors.UsageError, match="`cycle` cannot cross"):
        invoke(Scripted([]), cycle=cycle)
    with pytest.raises(errors.UsageError, match="nosuch"):
        invoke(Model("nosuch/model"))


def test_a_script_that_runs_out_is_an_error_even_in_a_child_that_is_caught():
    with pytest.raises(errors.ModelError, match="ran out"):
        result_of("try:\n    invoke('a')\nexcept BaseException:\n    return 'invented'")
