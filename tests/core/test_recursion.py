import io
import threading
import time
from itertools import count

import pytest
from rich.console import Console

from invocant import Budget, History, Limits, Progress, Run, invoke, invoke_many
from invocant.errors import GaveUp, LimitExceeded, ModelError
from invocant.testing import Scripted


def by_task(**replies):
    return Scripted(lambda request: replies[request.messages[-1]["content"].rpartition("Task: ")[2].split("\n")[0]])


def test_a_chain_of_hand_overs_holds_no_more_stack_threads_or_variables_than_one_call():
    step = """import inspect, threading, weakref
class Big: pass
big = Big()
seen.append((len(inspect.stack(0)), threading.active_count()))
alive.append(weakref.ref(big))
return invoke(task=task, seen=seen, alive=alive)"""
    last = "import gc\ngc.collect()\nreturn len(seen), len(set(seen)), sum(ref() is not None for ref in alive)"
    threads = []

    def policy(_):
        threads.append(threading.active_count())
        return step if len(threads) <= 300 else last

    assert invoke(Scripted(policy), Limits(depth=0), task="Go.", seen=[], alive=[]) == (300, 1, 0)
    assert threads[-1] <= threads[1]


def test_a_chain_keeps_its_return_type_and_shares_one_limit_on_turns():
    assert invoke(int, Scripted(["return invoke(task='b')", "return 'no'", "return '12'"]), task="a") == 12
    model = Scripted(lambda _: "return invoke(task='again')")
    with pytest.raises(LimitExceeded):
        invoke(model, Limits(turns=20), task="a")
    assert len(model.requests) == 20


def test_histories_are_joined_across_hand_overs_and_searched():
    leg = ["print('fact', len(before) * 111)", "return invoke(task=task, before=before + __history__)"]
    last = "hit = before.search('fact 222')[0]\nreturn len(before), hit.index, before[hit.index].repl_output"
    assert invoke(Scripted([*leg * 5, last]), task="Go.", before=[])[2] == "fact 222\n"


def test_a_history_handed_over_is_complete_after_a_restart(tmp_path):
    run = Run("r", store=tmp_path / "db")
    with pytest.raises(ModelError):
        invoke(Scripted(["print('walrus')", "return invoke(task='b', old=__history__)", "x = 1"]), run, task="a")
    last = "return len(old), len(__history__), old.search('walrus')[0].index"
    assert invoke(Scripted([last]), run, task="a") == (2, 1, 0)


def test_a_history_reaches_a_child_uncopied_and_can_be_returned():
    replies = ["print('a')", "same = invoke(task='b', old=__history__) is __history__", "return old"]
    same, history = invoke(Scripted([*replies, "return same, __history__"]), task="a")
    assert same
    assert isinstance(history, History)
    assert [entry.llm_response for entry in history] == replies[:2]


def test_a_parent_reads_the_history_of_a_child_that_failed():
    parent = "try:\n    invoke(task='b')\nexcept CallFailed as error:\n    return error.history.search('disk')[0].index"
    assert invoke(Scripted([parent, "x = 1", "print('disk full')", "raise GiveUp('no')"]), task="a") == 1


def test_a_child_uses_a_closure_of_its_parent():
    parent = """def make():
    calls = 0
    def helper(x):
        nonlocal calls
        calls += 1
        return double(x)
    return helper, lambda: calls
helper, calls = make()
return [invoke(task='child', helper=helper, x=x) for x in range(3)], calls()"""
    model = by_task(parent=parent, child="return helper(x)")
    assert invoke(model, task="parent", double=lambda x: 2 * x) == ([0, 2, 4], 3)


def test_a_thousand_sub_calls_in_flight_together_each_get_their_own_result():
    everyone, turns = threading.Barrier(1000, timeout=120), count()

    def policy(request):
        if not next(turns):
            return "return invoke_many([{'task': 'Echo.', 'x': x} for x in range(1000)], concurrency=1000)"
        everyone.wait()
        return f"return x, {request.call.batch[0]}"

    assert invoke(Scripted(policy), task="Go.") == [(x, x) for x in range(1000)]


@pytest.mark.parametrize("where", ["host", "repl"])
def test_concurrency_is_reached_and_not_passed(where):
    together, running, peaks = threading.Barrier(3, timeout=60), [], []

    def policy(request):
        if not request.call.batch:
            return "return invoke_many(jobs, concurrency=3)"
        running.append(1)
        together.wait()
        time.sleep(0.01)
        peaks.append(len(running))
        running.pop()
        return "return -x"

    jobs, model = [{"x": x} for x in range(12)], Scripted(policy)
    results = invoke_many(jobs, model, concurrency=3) if where == "host" else invoke(model, jobs=jobs)
    assert (results, max(peaks)) == ([-x for x in range(12)], 3)


def test_one_failure_in_a_batch_loses_no_other_result():
    child = "if x == 2:\n    raise GiveUp('two')\nreturn x"
    jobs = [{"task": "child", "x": x} for x in range(4)]
    with pytest.raises(GaveUp) as raised:
        invoke_many(jobs, by_task(child=child))
    assert raised.value.results == [0, 1, raised.value, 3]
    parent = "return [len(r.history) * 'failed' if isinstance(r, CallFailed) else r for r in invoke_many(jobs, **how)]"
    results = invoke(by_task(parent=parent, child=child), task="parent", jobs=jobs, how={"return_exceptions": True})
    assert results == [0, 1, "failed", 3]


def test_a_budget_on_a_batch_is_one_pool():
    parent = """results = invoke_many([{'task': 'child'}] * 40, Budget(calls=10), return_exceptions=True)
return results.count(1), sum(isinstance(result, BudgetExceeded) for result in results)"""
    assert invoke(by_task(parent=parent, child="return 1"), task="parent") == (10, 30)


def test_model_code_makes_sub_calls_from_ordinary_threads_and_nested_batches():
    parent = """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    return list(pool.map(lambda x: invoke(task='middle', x=x), range(16)))"""
    middle = "return sum(invoke_many([{'task': 'leaf', 'x': x, 'y': y} for y in range(4)]))"
    budget = Budget(calls=100)
    results = invoke(by_task(parent=parent, middle=middle, leaf="return x * y"), budget, task="parent")
    assert (results, budget.spent.calls) == ([6 * x for x in range(16)], 81)


def test_a_batch_is_one_progress_bar():
    screen = io.StringIO()
    model = by_task(parent="return invoke_many([{'task': 'child'}] * 30)", child="return 'quiet'")
    invoke(model, Progress(Console(file=screen, width=100)), task="parent")
    assert screen.getvalue().count("30/30") == 1
    assert "quiet" not in screen.getvalue()
