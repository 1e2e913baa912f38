"""Budgets and limits, through `invoke` and the real sandbox. The models are scripted."""

import copy
import os
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from invocant import Budget, Children, Hook, Limits, Model, Price, Run, invoke, invoke_many
from invocant.errors import BudgetExceeded, LimitExceeded, ModelError, UsageError
from invocant.hooks import Reply, Request, Usage
from invocant.testing import Scripted

PRICE = Price(input=2, output=10, cached=0.5, cache_write=2.5)
FAN_OUT = "r = invoke_many([{'task': '@child'}] * %d, concurrency=1000, return_exceptions=True)\n"
SORTED = "return sorted(type(x).__name__ for x in r)"
CAUGHT = "try:\n    r = %s\nexcept CallFailed as error:\n    r = type(error).__name__\nreturn r"


class Provider:
    """Keeps its own bill. It fails, hides usage and counts up to a token a byte, as its seed decides."""

    def __init__(self, seed):
        self.random, self.lock, self.bill = random.Random(seed), threading.Lock(), Usage()
        self.bytes_a_token = {}

    def complete(self, request):
        size = sum(len(message["content"].encode()) for message in request.messages)
        with self.lock:
            fate, pause = self.random.random(), self.random.random() / 500
            prompt = size // self.bytes_a_token.setdefault(request.call.id, self.random.choice([1, 4]))
            limit = request.max_tokens or 99
            cached, written = self.random.choice([(0, 0), (prompt // 2, 0), (0, prompt)])
            output = self.random.choice([1, limit // 2, limit])
            usage = Usage(1, prompt - cached - written, cached, written, output)
            self.bill += Usage(1) if fate < 0.1 else usage
        time.sleep(pause)
        if fate < 0.2:  # refused, or billed and then lost
            raise ModelError("failed", status=500 if fate < 0.1 else None, retry=True)
        text = FAN_OUT % 200 + "return 1" if not request.call.depth else "" if fate < 0.35 else "return 1"
        return Reply(text, None if fate > 0.85 else usage)


class Together(Hook):
    """All the children make their first request at once."""

    sees_values = False

    def __init__(self, count):
        self.barrier = threading.Barrier(count)

    def query(self, request, proceed):
        if not request.call.turns:
            self.barrier.wait(240)
        return proceed(request)


@pytest.mark.parametrize("seed", range(100 if os.environ.get("CI") else 12))
def test_200_parallel_children_never_pass_a_cap(seed):
    draw = random.Random(seed)
    caps = {"calls": draw.randint(8, 60), "tokens": draw.randint(40_000, 200_000), "usd": draw.uniform(0.2, 1)}
    caps = dict([*([cap] for cap in caps.items()), caps.items()][seed % 4])
    provider, budget = Provider(seed), Budget(**caps)
    with pytest.raises(BudgetExceeded):
        invoke(Model(provider, price=PRICE), budget, Children(Together(200)), task="Fan out")
    billed = {"calls": provider.bill.calls, "tokens": provider.bill.tokens, "usd": PRICE.of(provider.bill)}
    for name, cap in caps.items():
        assert billed[name] - 1e-9 <= getattr(budget.spent, name) <= cap
    assert budget.spent.calls == provider.bill.calls > 3
    assert max(getattr(budget.spent, name) / cap for name, cap in caps.items()) > 0.9  # it did not give up early


def test_three_calls_are_three_requests_whatever_the_code_catches(actor):
    code = """
from concurrent.futures import ThreadPoolExecutor
def attempt(n):
    try:
        return invoke('@child', n=n)
    except BaseException:
        return 0
return list(ThreadPoolExecutor(50).map(attempt, range(50)))"""
    model = actor(root=code, child="return 1")
    with pytest.raises(BudgetExceeded, match="model calls") as caught:
        invoke(model, Budget(calls=3), "@root")
    assert len(model.requests) == caught.value.usage.calls == 3


def test_a_thousand_children_wait_for_reservations_and_all_finish(actor):
    budget = Budget(tokens=900_000)  # enough for what they use, and a fraction of what they reserve
    model = actor(root=FAN_OUT % 1000 + "return sum(r)", child="return 1")
    assert invoke(model, budget, Children(Together(1000)), "@root") == 1000
    assert budget.spent.calls == 1001


def test_a_budget_of_exactly_enough_is_enough(actor):
    assert invoke(actor(root=FAN_OUT % 20 + "return sum(r)", child="return 1"), Budget(calls=21), "@root") == 20


def test_code_above_a_budget_can_catch_it_and_every_pool_is_charged(actor):
    outer, inner = Budget(calls=10), Budget(calls=2)
    result = invoke(actor(root=FAN_OUT % 3 + SORTED, child="return 1"), outer, Children(inner), "@root")
    assert result == ["BudgetExceeded", "int", "int"]
    assert (outer.spent.calls, inner.spent.calls) == (3, 2)


def test_model_code_can_tighten(actor):
    model = actor(root=CAUGHT % "invoke('@child', Budget(calls=2))", child=["1", "2", "return 3"])
    assert invoke(model, "@root") == "BudgetExceeded"
    assert len(model.requests) == 3


@pytest.mark.parametrize("option", ["Budget(calls=1000)", "Budget()", "Limits(turns=1000)"])
def test_model_code_cannot_loosen(actor, option):
    model = actor(root=CAUGHT % f"invoke('@child', {option})", child=["1", "2", "3", "return 4"])
    with pytest.raises(BudgetExceeded):
        invoke(model, Budget(calls=3), "@root")
    assert invoke(model, Limits(turns=2), "@root") == "LimitExceeded"
    assert len(model.requests) == 6


@pytest.mark.parametrize(
    "option", ["Budget(calls=-1)", "Budget(seconds=10**400)", "Limits(depth='9')", "Budget(usd=1)"]
)
def test_a_cap_that_model_code_gets_wrong_is_feedback(actor, option):
    assert invoke(actor(root=[f"x = invoke('@child', {option})", "return 2"], child="return 1"), "@root") == 2


def test_budgets_given_in_opposite_orders_do_not_deadlock():
    a, b = Budget(tokens=10**6), Budget(tokens=10**6)

    def slow(request):
        time.sleep(0.002)
        return "return 1"

    model = Scripted(slow, max_tokens=600_000)  # one request at a time fits
    orders = [(a, b), (b, a)] * 10
    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(lambda order: invoke(model, Budget(seconds=60), *order, "Go"), orders)) == 20


def test_a_host_tool_that_calls_invoke_spends_from_the_same_pool(actor):
    def research():
        with suppress(BudgetExceeded):
            invoke("@child", Budget(calls=100))

    model = actor(root="research()\nreturn 1", child=["1", "2", "3", "return 4"])
    with pytest.raises(BudgetExceeded):
        invoke(model, Budget(calls=3), "@root", research=research)
    assert len(model.requests) == 3


def test_a_reused_budget_is_one_pool():
    model = Scripted(lambda request: "return 1")
    with Budget(calls=4) as budget:
        assert invoke(model, "One") == 1
        results = invoke_many([{"task": "More"}] * 5, model, return_exceptions=True)
    assert results.count(1) == 3 and sum(isinstance(result, BudgetExceeded) for result in results) == 2
    budget.calls += 1
    assert invoke(model, budget, "Topped up") == 1


def test_a_resumed_run_keeps_what_it_spent(tmp_path):
    model, store = Scripted(["1", "2", "3", "return 4"]), tmp_path / "runs.db"
    for calls in (2, 2, 3):
        with pytest.raises(BudgetExceeded):
            invoke(model, Run("r", store=store), Budget(calls=calls), "Go")
        assert len(model.requests) == calls


def test_spending_is_reported_by_model():
    class Small:
        def complete(self, request):
            return Reply("return 1", Usage(1, 100, 1000, 0, 10))

    budget = Budget()
    big = Scripted([Reply("return invoke('a') + invoke('b')", Usage(1, 1000, output_tokens=100))], price=PRICE)
    invoke(big, budget, Children(Model(Small(), price=Price(1, 2, cached=0.1))), "Go")
    assert budget.by_model == {
        "scripted": Usage(1, 1000, 0, 0, 100, pytest.approx(0.003)),
        "Small": Usage(2, 200, 2000, 0, 20, pytest.approx(0.00044)),
    }


def test_an_output_limit_is_sent_only_under_a_token_or_dollar_cap():
    model = Scripted(lambda request: "return 1")
    for budget in (Budget(calls=5, seconds=60), Budget(tokens=1e6), Budget(tokens=4_000)):
        invoke(model, budget, "Go")
    free, roomy, tight = (request.max_tokens for request in model.requests)
    assert (free, roomy) == (None, 4_096) and 16 <= tight < 4_000


@pytest.mark.parametrize(
    ("budget", "settings", "says"),
    [
        ({"tokens": 200}, {}, r"next request could take \d\d\d"),
        ({"usd": 0.0001}, {"price": PRICE}, r"next request could cost \$0\.00"),
        ({"tokens": 8_000}, {"thinking": {"budget_tokens": 8_000}}, "tokens"),
        ({"calls": 0}, {}, "model calls"),
        ({"seconds": 0}, {}, "time"),
    ],
)
def test_a_budget_too_small_to_start_says_so_and_spends_nothing(budget, settings, says):
    model = Scripted(["return 1"], **settings)
    with pytest.raises(BudgetExceeded, match=says):
        invoke(model, Budget(**budget), "Go")
    assert not model.requests


def test_a_hook_that_grows_the_prompt_and_asks_again_is_within_the_cap():
    class Again(Hook):
        def query(self, request, proceed):
            proceed(request)
            request.messages.append({"role": "user", "content": "word " * 20_000})
            return proceed(request)

    budget = Budget(tokens=20_000)
    with pytest.raises(BudgetExceeded):
        invoke(Scripted(["return 1"] * 2), Again(), budget, "Go")
    assert budget.spent.calls == 1


def test_a_request_that_a_hook_builds_is_budgeted():
    class Own(Hook):
        def query(self, request, proceed):
            return proceed(Request(request.model, [{"role": "user", "content": "Go"}]))

    budget = Budget(tokens=1_000)
    assert invoke(Scripted(["return 1"]), Own(), budget, "Go") == 1
    assert budget.spent.calls == 1


def test_a_hook_that_retries_a_call_does_not_revive_its_budget():
    class Stubborn(Hook):
        def invoke(self, call, proceed):
            with suppress(BudgetExceeded):
                return proceed(call)
            return proceed(call)

    model = Scripted(["1", "return 2"])
    with pytest.raises(BudgetExceeded):
        invoke(model, Stubborn(), Budget(calls=1), "Go")
    assert len(model.requests) == 1


@pytest.mark.timeout(100)  # before the cell's own timeout would end it
@pytest.mark.parametrize(
    "code",
    [
        "import time\ntime.sleep(3600)",
        "sum(range(10**12))",
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        FAN_OUT % 3,
        lambda request: request.stop.sleep(3600),
    ],
    ids=["sleep", "C", "catching", "children", "model"],
)
def test_time_runs_out_whatever_is_running(actor, code):
    model = Scripted(code) if callable(code) else actor(root=code, child="import time\ntime.sleep(3600)")
    with pytest.raises(BudgetExceeded, match="time"):
        invoke(model, Budget(seconds=0.3), "@root")


@pytest.mark.timeout(100)
def test_a_parent_outlives_its_childs_time(actor):
    model = actor(root=CAUGHT % "invoke('@child', Budget(seconds=0.2))", child="while True: pass")
    assert invoke(model, "@root") == "BudgetExceeded"


def test_the_clock_runs_only_during_calls(monkeypatch):
    real, skipped = time.monotonic, []
    monkeypatch.setattr("invocant.hooks.budget.time", type("Clock", (), {"monotonic": lambda: real() + sum(skipped)}))
    budget = Budget(seconds=100)
    for _ in range(2):
        assert invoke(Scripted(["skip(60)\nreturn 1"]), budget, "Go", skip=skipped.append) == 1
        skipped.append(3600)
    with pytest.raises(BudgetExceeded, match="time"):
        invoke(Scripted([]), budget, "Go")


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_copy_cannot_double_the_pool(duplicate):
    with pytest.raises(UsageError, match="cannot be copied"):
        duplicate(Budget(usd=1))


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "5", True, 2.5, [1]])
def test_a_bad_cap_is_refused(value):
    with pytest.raises(UsageError, match="tokens must be a whole number"):
        Budget(tokens=value)


def test_caps_may_be_any_kind_of_number():
    assert repr(Budget(usd=Decimal("0.5"), tokens=1e6)) == "Budget(usd=0.5, tokens=1000000)"


def test_with_no_budget_a_tree_stops_at_2000_calls(actor):
    model = actor(root="while True:\n    invoke('@child', Budget(calls=10**6))", child="return 1")
    with pytest.raises(BudgetExceeded):
        invoke(model, "@root")
    assert len(model.requests) == 2_000


@pytest.mark.parametrize(("options", "deepest"), [((Limits(depth=0),), 0), ((Limits(depth=2),), 2), ((), 16)])
def test_depth_is_limited_whatever_model_code_asks_for(actor, options, deepest):
    code = "try:\n    return 1 + invoke('@root', Limits(depth=99))\nexcept LimitExceeded:\n    return 0"
    assert invoke(actor(root=code), *options, "@root") == deepest


def test_a_chain_of_hand_overs_shares_its_turns():
    model = Scripted(lambda request: "return invoke('Go on')")
    with pytest.raises(LimitExceeded, match="3 turns"):
        invoke(model, Limits(turns=3), "Go")
    assert len(model.requests) == 3


def test_supplied_replies_count_as_turns():
    class Supply(Hook):
        def query(self, request, proceed):
            return f"print({request.call.turns})"

    with pytest.raises(LimitExceeded) as caught:
        invoke(Scripted([]), Supply(), Limits(turns=2), "Go")
    assert len(caught.value.history) == 2
