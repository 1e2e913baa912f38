"""Work that a `with` block starts is covered by its options or refused, and other work is left alone."""

import asyncio
import multiprocessing
import multiprocessing.pool
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool

import joblib
import pytest
from support.jobs import refused_in_this_process, try_to_send
from support.script import feedback_on, result_of

from invocant import Agent, Approve, Budget, MessageId, Run, errors, invoke, scope
from invocant.testing import Scripted


def refusing():
    return Approve("send", ask=lambda call: False)


def in_thread(job, make=lambda job: threading.Thread(target=job)):
    results = []
    thread = make(lambda: results.append(job()))
    thread.start()
    thread.join()
    return results[0]


def in_subclass(job):
    return in_thread(job, lambda work: type("Worker", (threading.Thread,), {"run": lambda self: work()})())


def in_executor(job):
    with ThreadPoolExecutor(2) as pool:
        return pool.submit(job).result()


def in_thread_pool(job, how):
    with ThreadPool(2) as pool:
        return how(pool, job)


async def from_a_loop(job):
    return await asyncio.get_running_loop().run_in_executor(None, job)


WAYS = {
    "thread": in_thread,
    "subclass": in_subclass,
    "timer": lambda job: in_thread(job, partial(threading.Timer, 0)),
    "nested": lambda job: in_thread(partial(in_executor, job)),
    "executor": in_executor,
    "apply": lambda job: in_thread_pool(job, lambda pool, job: pool.apply(job)),
    "map": lambda job: in_thread_pool(job, lambda pool, job: pool.map(func=lambda _: job(), iterable=[1])[0]),
    "imap": lambda job: in_thread_pool(job, lambda pool, job: next(pool.imap(lambda _: job(), [1]))),
    "run_in_executor": lambda job: asyncio.run(from_a_loop(job)),
    "joblib": lambda job: joblib.Parallel(2, prefer="threads")([joblib.delayed(job)()])[0],
}


@pytest.mark.parametrize("start", WAYS.values(), ids=WAYS)
def test_a_block_covers_the_threads_that_it_starts(start):
    def handler():
        with refusing(), Budget(calls=5) as budget:
            return start(try_to_send), budget.spent.calls

    assert handler() == in_executor(handler) == ("refused", 1)
    assert start(try_to_send) == "sent"


@pytest.mark.parametrize("start", WAYS.values(), ids=WAYS)
def test_positional_guards_cover_a_tool_that_fans_out(start):
    budget = Budget(calls=5)
    assert result_of("return fan()", refusing(), budget, fan=lambda: start(try_to_send), send=print) == "refused"
    assert budget.spent.calls == 2


@pytest.mark.parametrize("started_inside", [False, True])
def test_a_pools_thread_has_the_options_of_each_item_and_keeps_none(started_inside):
    with ThreadPoolExecutor(1) as pool:
        if not started_inside:
            pool.submit(int).result()
        with refusing():
            assert pool.submit(try_to_send).result() == "refused"
        assert pool.submit(try_to_send).result() == "sent"


def test_what_an_older_pool_runs_on_its_own_threads_is_covered():
    results = []
    with multiprocessing.pool.ThreadPool(1) as pool, refusing():
        pool.apply_async(int, callback=lambda _: results.append(try_to_send())).wait()
        pool.map_async(int, ["x"], None, None, lambda _: results.append(try_to_send())).wait()
        results += pool.imap(str, (try_to_send() for _ in range(2)))
    assert results == ["refused"] * 4


def test_an_unrelated_thread_is_untouched_and_one_that_outlasts_its_block_stays_covered(recwarn):
    go, results = threading.Event(), {}

    def later(name):
        go.wait()
        results[name] = try_to_send()

    before = threading.Thread(target=later, args=["before"])
    before.start()
    with refusing():
        inside = threading.Thread(target=later, args=["inside"])
        inside.start()
    with Budget(calls=0):
        go.set()
        before.join()
        inside.join()
    assert results == {"before": "sent", "inside": "refused"}
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_a_run_covers_a_pool_even_if_that_outlasts_it(tmp_path):
    def program(model):
        with ThreadPoolExecutor(1) as pool, Run("r", store=tmp_path / "s.db"), model:
            futures = [pool.submit(invoke, x=x) for x in (1, 1, 2)]
        return [future.result() for future in futures]

    assert program(Scripted(["return x", "return x * 10", "return x"])) == program(Scripted([])) == [1, 10, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_call_in_a_process_that_a_guard_cannot_reach_is_refused(method):
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(1, context) as executor, context.Pool(1) as pool:
        assert executor.submit(abs, -1).result() == 1
        with refusing():
            assert executor.submit(abs, -2).result() == 2
            assert "another process than Approve" in executor.submit(refused_in_this_process).result()
            assert "another process than Approve" in pool.apply(refused_in_this_process)
        with Scripted([]), scope(x=1):
            assert executor.submit(try_to_send).result() == "sent"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pool_forked_in_the_block_has_its_hooks():
    with refusing(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(try_to_send) == "refused"


def test_a_spawned_process_is_refused():
    with refusing():
        process = multiprocessing.get_context("spawn").Process(target=try_to_send)
        process.start()
    process.join()
    assert process.exitcode == 1


@pytest.mark.parametrize("name, option", [("model", Scripted([])), ("budget", Budget(calls=1)), ("run", Run("r"))])
def test_an_option_given_by_keyword_is_refused(name, option):
    for use in (partial(invoke, Scripted([]), "Go"), scope, lambda **given: Agent(Scripted([]), **given)("Go")):
        with pytest.raises(errors.UsageError, match="pass it positionally"):
            use(**{name: option})


def test_model_code_is_told_to_pass_an_option_positionally():
    assert "pass it positionally" in feedback_on("invoke('Go', budget=Budget(calls=1))")


def test_an_option_that_would_not_apply_is_refused(tmp_path):
    model, store = Scripted([]), tmp_path / "s.db"
    with pytest.raises(errors.UsageError, match=r"positionally to session\.send"):
        invoke(model, MessageId("a"), "Go")
    with pytest.raises(errors.UsageError, match="names one message"):
        Agent(model, MessageId("a")).session("s", store=store).send("Go")
    with pytest.raises(errors.UsageError, match="takes no Run"):
        Agent(model).session("s", store=store).send("Go", Run("r"))
