"""What the small wording does for a model that copies whatever it sees."""

import math
from dataclasses import dataclass

import pytest
from support.script import play

from invocant import Limits, Prompt, invoke
from invocant.testing import Scripted

SMALL = Prompt("small")


@dataclass
class Summary:
    mean: float
    count: int


class Shop:
    def stock(self) -> int:
        return 1


def examples(request):
    return "\n".join(message["content"] for message in request.messages[:-1])


def examples_for(**inputs):
    model = Scripted(["return 1"])
    invoke(model, SMALL, task="Go.", **inputs)
    return examples(model.requests[0])


def test_examples_of_tools_and_tables_go_only_to_calls_that_have_them(tmp_path):
    pd = pytest.importorskip("pandas")
    file = tmp_path / "table.csv"
    file.write_text("a,b\n1,2\n")
    shown = [examples_for(x=x) for x in ("text", lambda: 1, Shop(), file, pd.DataFrame({"a": [1]}))]
    assert ["is a function" in text for text in shown] == [False, True, True, False, False]
    assert ["read_csv" in text for text in shown] == [False, False, False, True, True]


def test_a_hand_over_gets_the_examples_of_its_own_inputs():
    model = Scripted(["return invoke(task='Next.', n=1)", "return 1"])
    invoke(model, SMALL, task="Go.", tool=lambda: 1)
    assert ["is a function" in examples(request) for request in model.requests] == [True, False]


@pytest.mark.parametrize("inputs", [{}, {"pay": lambda: None}])
def test_the_lines_before_a_failure_are_shown_only_where_they_may_have_acted(inputs):
    told = play(["first = 1\nreturn first / 0", "return 1"], SMALL, task="Go.", **inputs)[1][1]
    assert "return first / 0" in told
    assert ("first = 1" in told) == bool(inputs)


@pytest.mark.parametrize(("kind", "slip"), [(float, "math.nan"), (Summary, "Summary(math.nan, 0)")])
def test_nan_is_sent_back_once(kind, slip):
    model = Scripted([f"return {slip}"] * 2)
    result = invoke(kind, model, SMALL, task="Go.")
    assert math.isnan(getattr(result, "mean", result))
    assert f"NaN for {'its value' if kind is float else 'mean'}." in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(
    ("task", "is_sent_back"),
    [("Round to two decimal places.", True), ("To 1 decimal, or 3 decimals if small.", False), ("Go.", False)],
)
def test_a_result_that_is_not_rounded_as_asked_is_sent_back_once(task, is_sent_back):
    model = Scripted(["return Summary(0.125, 0)"] * 2)
    assert invoke(Summary, model, SMALL, task=task).mean == 0.125
    assert len(model.requests) == 1 + is_sent_back


def test_a_doubtful_result_is_taken_on_the_last_turn():
    assert math.isnan(invoke(float, Scripted(["print(1)", "return math.nan"]), SMALL, Limits(turns=2), task="Go."))


@pytest.mark.parametrize("printing", ["pass", "print('a clue')"])
def test_warnings_alone_are_not_shown_with_a_failure(printing):
    code = f"import warnings\nwarnings.warn('old news')\n{printing}\nreturn 1 / 0"
    told = play([code, "return 1"], SMALL, task="Go.")[1][1]
    assert ("old news" in told) == ("clue" in printing)


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("mean_squared_error([1], [2], squared=False)", "** 0.5"),
        ("from sklearn.preprocessing import OneHotEncoder\nOneHotEncoder(sparse=False)", "sparse_output"),
        ("pd.Series([1]).fillna(method='ffill')", ".ffill()"),
        ("pd.DataFrame().append({})", "pd.concat"),
        ("pd.DataFrame().applymap(str)", "called map"),
        ("pd.Series([1]).iteritems()", "called items"),
    ],
)
def test_code_for_an_older_library_is_told_what_has_changed(code, hint):
    pytest.importorskip("sklearn")
    assert hint in play([code, "return 1"], task="Go.")[1][1]


def test_the_standard_wording_takes_nan_at_once():
    assert math.isnan(invoke(float, Scripted(["return math.nan"]), task="Go."))
