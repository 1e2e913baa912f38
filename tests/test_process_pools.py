"""Errors and budgets where the program has processes of its own. The models are scripted."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from support.failing_jobs import gives_up, gives_up_in_a_stored_run, one_of_many_fails, runs_out

from invocant import errors


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    ("job", "kind"),
    [(gives_up, errors.GaveUp), (gives_up_in_a_stored_run, errors.GaveUp), (runs_out, errors.BudgetExceeded)],
)
def test_an_error_arrives_from_a_pool_with_its_usage_and_history(pool, tmp_path, job, kind):
    error = pool.submit(job, tmp_path).exception()
    assert (type(error), error.usage.calls) == (kind, 2)
    assert error.history[0].repl_output == "seen\n"
    assert error.history.search("seen")[0].repl_output == "seen\n"


def test_the_results_of_a_fan_out_arrive_too(pool):
    error = pool.submit(one_of_many_fails).exception()
    assert error.results == [0, error, 2]
    assert (str(error), len(error.history)) == ("unclear", 1)


def test_an_error_keeps_its_own_fields():
    error = pickle.loads(pickle.dumps(errors.ContextOverflow("long", status=400, wait=2)))
    assert (type(error), str(error), error.status, error.wait) == (errors.ContextOverflow, "long", 400, 2)


FORKED = """
import multiprocessing
from invocant import Agent, Budget, errors, invoke
from invocant.testing import Scripted

model = Scripted(lambda request: "return 1")
capped, meter, agent = Budget(calls=2), Budget(), Agent(model)

def job(name):
    try:
        if name == "agent":
            return agent(task="Go")
        return invoke(model, {"capped": capped, "meter": meter, "own": Budget(calls=2)}[name], task="Go")
    except errors.UsageError as error:
        return f"{len(model.requests)} requests: {error}"

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(job, ["capped", "meter", "own", "agent"]), job("capped"), sep="\\n")
"""


def test_a_cap_is_refused_in_a_forked_child_before_any_request():
    refusal, *others = subprocess.check_output([sys.executable, "-c", FORKED], text=True, timeout=120).splitlines()
    assert refusal.startswith("0 requests: Budget(calls=2) was made before this process was forked")
    assert "Make one in each process" in refusal
    assert others == ["1"] * 4
