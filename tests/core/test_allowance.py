import re

import pytest
from support.script import play

from invocant import Agent, Budget, Limits, Price, Prompt, Run, invoke
from invocant.errors import LimitExceeded, ModelError
from invocant.testing import Scripted


def last(request):
    return request.messages[-1]["content"]


def until_told(request):
    """A model that would go on for ever."""
    return "return 'in time'" if "last turn" in last(request) else f"print({request.call.turns}, 'x' * 300)"


@pytest.mark.parametrize("wording", ["standard", "small"])
@pytest.mark.parametrize(
    "cap",
    [
        lambda: Limits(turns=1),
        lambda: Limits(turns=6),
        lambda: Budget(calls=1),
        lambda: Budget(calls=6),
        lambda: Budget(tokens=9_000),
        lambda: Budget(tokens=200_000),
        lambda: Budget(usd=0.05),
    ],
)
def test_the_model_is_told_of_its_last_turn_in_time_to_answer(wording, cap):
    model = Scripted(until_told, price=Price(input=3, output=15))
    assert invoke(model, Prompt(wording), cap(), task="Go.") == "in time"
    assert "Go on" not in last(model.requests[-1])


def test_turns_are_counted_down_only_near_the_end():
    seen = play(["1", "2", "1 / 0", "4", "return 1"], Limits(turns=5), task="Go.")[1]
    counts = [re.findall(r"(\d) turns left|(last) turn", message) for message in seen]
    assert counts == [[], [], [("3", "")], [("2", "")], [("", "last")]]


def test_the_last_turn_is_announced_in_a_fresh_window_too():
    model = Scripted(["print(1)\n" + "# padding\n" * 3_000, "return 1"], context_window=3_000)
    invoke(model, Limits(turns=2), task="Go.")
    assert "out of view" in last(model.requests[1])
    assert last(model.requests[1]).count("last turn") == 1


def test_a_budget_is_not_given_up_while_most_of_it_is_left():
    budget = Budget(tokens=200_000)
    invoke(Scripted(until_told), budget, task="Go.")
    assert budget.spent.tokens > 180_000


def test_what_sub_calls_spent_counts():
    seen = play(["invoke_many([{}] * 4)", *["return 1"] * 5], Budget(calls=6), task="Go.")[1]
    assert "last turn" not in seen[0]
    assert "last turn" in seen[-1]


def test_a_sub_call_leaves_its_caller_a_turn_to_answer_in():
    def policy(request):
        if request.call.depth:
            return until_told(request)
        return "return found" if request.call.turns else "found = invoke(task='Search.')"

    assert invoke(Scripted(policy), Budget(calls=8), task="Go.") == "in time"


def test_the_time_that_is_left_is_told_when_few_more_turns_would_fit():
    budget = Budget(seconds=600)
    budget.seconds_left = lambda: 1e-9
    assert "s are left" in play(["1", "return 1"], budget, task="Go.")[1][1]
    assert "s are left" not in play(["1", "return 1"], Budget(seconds=6_000), task="Go.")[1][1]


def test_each_message_of_a_conversation_has_its_own_turns(tmp_path):
    model = Scripted(["return 1", "return 2"])
    session = Agent(model, Limits(turns=2)).session(store=tmp_path / "db")
    session.send("One.")
    session.send("Two.")
    assert [last(request).count("2 turns left") for request in model.requests] == [1, 1]


def test_a_resumed_call_is_told_once(tmp_path):
    models = Scripted([ModelError("down")]), Scripted(["return 1"])
    with pytest.raises(ModelError):
        invoke(models[0], Run("r", store=tmp_path / "db"), Limits(turns=1), task="Go.")
    invoke(models[1], Run("r", store=tmp_path / "db"), Limits(turns=1), task="Go.")
    assert models[0].requests[0].messages == models[1].requests[0].messages


def test_a_call_that_goes_on_under_a_higher_limit_is_not_told_to_stop(tmp_path):
    with pytest.raises(LimitExceeded):
        invoke(Scripted(["1", "2"]), Run("r", store=tmp_path / "db"), Limits(turns=2), task="Go.")
    assert "last turn" not in play(["return 1"], Run("r", store=tmp_path / "db"), Limits(turns=9), task="Go.")[1][0]
