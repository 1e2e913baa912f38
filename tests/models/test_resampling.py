"""The embedded model's sampling, with a scripted server in the place of llama.cpp."""

import pytest
from support.model_server import ModelServer

from invocant import Budget, Hook, Model, invoke
from invocant.models import embedded
from invocant.models.chat import Chat


@pytest.fixture
def play(monkeypatch):
    def play(replies, *options):
        with ModelServer(*replies) as server:
            monkeypatch.setattr(embedded._servers, "get", lambda *_: Chat("local", server.url, "key", timeout=None))
            with Model("local"):
                answer = invoke(int, *options, task="Go.")
        return answer, [request.body for request in server.requests]

    return play


def temperatures(bodies):
    return [body["temperature"] for body in bodies]


def test_a_copy_of_a_failed_reply_costs_no_turn_and_its_tokens_are_counted(play):
    failing = "return 1 // 0  # " + "x" * 400
    with Budget(tokens=100_000) as budget:
        answer, bodies = play([failing, failing, "return 2"])
    assert (answer, budget.spent.calls) == (2, 2)
    assert temperatures(bodies) == [0, 0, 0.8]
    assert budget.spent.output_tokens > 200
    assert bodies[2]["max_tokens"] < bodies[1]["max_tokens"] - 100


def test_a_copy_without_its_imports_and_comments_is_still_a_copy(play):
    _, bodies = play(["import math\n# Divide\n1 // 0", "```python\n1 // 0\n```", "return 2"])
    assert temperatures(bodies) == [0, 0, 0.8]


@pytest.mark.parametrize(
    "replies", [["print(1)", "print(1)"], ["1 // 0", "2 // 0"], ["sqrt(4)", "from math import sqrt\nsqrt(4)"]]
)
def test_other_replies_stay_greedy(play, replies):
    assert temperatures(play([*replies, "return 2"])[1]) == [0, 0, 0]


def test_the_reply_to_a_failure_is_begun_for_the_model(play):
    _, bodies = play(["1 // 0", "print(1)", "return 2"])
    assert [body["messages"][-1]["role"] for body in bodies] == ["user", "assistant", "user"]
    assert bodies[1]["messages"][-1]["content"].startswith("# ")


def test_a_temperature_that_the_user_chose_is_kept(play):
    with Budget() as budget:
        _, bodies = play(["1 // 0", "1 // 0", "return 2"], Model("local", temperature=0))
    assert (temperatures(bodies), budget.spent.calls) == ([0, 0, 0], 3)


def test_a_dropped_copy_is_never_streamed(play):
    pieces = []

    class Listen(Hook):
        def query(self, request, proceed):
            request.on_text = pieces.append
            return proceed(request)

    play(["1 // 0", "1 // 0", "2 // 0", "return 2"], Listen())
    assert "".join(pieces) == "1 // 02 // 0return 2"
