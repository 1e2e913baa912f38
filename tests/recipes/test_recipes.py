import asyncio
import json
from collections import Counter

import numpy as np
import pytest

from invocant import Budget, Children, Limits, Run
from invocant.errors import GaveUp, ModelError, StoreError, UsageError
from invocant.recipes import Queue, long_horizon, self_improve, solve
from invocant.testing import Scripted

STEP = "print(complete(next_task().upper()), remaining())"
HELPER = '''def price(item):
    """The price in euros."""
    counters[item] += 1
    return shop.cents(item) // 100
import inspect
run_batch(prompt='Prices are in euros.', helpers=inspect.getsource(price))
print(counters)'''


class Shop:
    def __init__(self, cents=300):
        self._cents = cents

    def cents(self, item):
        return self._cents


def last(request):
    return request.messages[-1]["content"]


def shopping(count, **options):
    return Queue([f"Price of tea, {n}?" for n in range(count)], lambda _, answer: answer == 3, **options)


def shoppers():
    return Scripted(lambda r: "return price('tea')" if "`price` is a" in last(r) else "return shop.cents('tea')")


def test_a_queue_gives_each_task_until_it_is_completed_once():
    queue = Queue(["a", "b"], lambda index, answer: f"{index}{answer}")
    assert [queue.next_task(), queue.next_task(), queue.complete("x"), queue.remaining()] == ["a", "a", "0x", 1]
    with pytest.raises(ValueError, match="next_task"):
        queue.complete("x")
    assert [queue.next_task(), queue.complete("y"), queue.next_task(), queue.remaining()] == ["b", "1y", None, 0]


def test_a_queue_with_a_path_keeps_its_position_and_results(tmp_path):
    tasks, path = ["a", {"b": (1, 2)}, "c"], tmp_path / "queue.db"
    queue = Queue(tasks, lambda *_: {"score": 1}, path=path)
    queue.next_task()
    with pytest.raises(TypeError, match="only data"):
        queue.complete(object())
    queue.complete({1, 2})
    queue.next_task()
    again = Queue([*tasks, "d"], path=path)
    again.complete("second")
    assert again.results == [("a", {1, 2}, {"score": 1}), (tasks[1], "second", None)]
    assert again.next_task() == "c"
    with pytest.raises(UsageError, match="other tasks"):
        Queue(["z", *tasks], path=path)


def test_a_file_that_is_not_a_queue_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt"):
        Queue(["a"], path=path)
    assert path.read_text() == "my notes " * 100


def test_one_agent_works_through_the_queue_and_cannot_leave_early():
    queue = Queue(["a", "b"])
    model = Scripted([STEP, "return 'done'", "return invoke(task='Go on.')", STEP, "return 'done'"])
    assert long_horizon(queue, model) == "done"
    assert [result.answer for result in queue.results] == ["A", "B"]
    assert all("Tasks remain: 1" in last(request) for request in model.requests[2:4])


def test_the_agent_may_give_up_and_its_sub_calls_may_return():
    model = Scripted(["print(invoke(task='Help.'))", "return 'helped'", "raise GiveUp('stuck')"])
    with pytest.raises(GaveUp) as raised:
        long_horizon(Queue(["a"]), model)
    assert raised.value.history[0].repl_output == "helped\n"


def test_a_restarted_agent_has_its_history_and_does_no_task_twice(tmp_path):
    graded = Counter()

    def run(*replies):
        queue = Queue(["a", "b", "c"], lambda index, _: graded.update([index]), path=tmp_path / "queue.db")
        return long_horizon(queue, Scripted(replies), Run("r", store=tmp_path / "db"))

    with pytest.raises(ModelError):
        run(STEP, STEP)
    assert run(STEP, "return [entry.repl_output for entry in __history__]") == ["None 2\n", "None 1\n", "None 0\n"]
    assert graded == {0: 1, 1: 1, 2: 1}


def test_a_helper_with_counters_and_a_host_object_is_used_by_solvers_and_survives_save_and_load(tmp_path):
    queue, solvers = shopping(4), shoppers()
    meta = Scripted(["run_batch()", HELPER, "return dict(counters)"])
    assert self_improve(queue, tmp_path, meta, Children(solvers), batch=2, shop=Shop()) == {"tea": 2}
    assert [result.answer for result in queue.results] == [300, 300, 3, 3]
    assert "The price in euros." in last(solvers.requests[-1])
    assert "Prices are in euros." in last(solvers.requests[-1])
    assert (tmp_path / "prompt.txt").read_text() == "Prices are in euros."
    assert (tmp_path / "helpers.py.txt").read_text() == HELPER.partition("import")[0]

    later = Scripted(["run_batch()", "return [trial.answer for trial in trials]"])
    assert self_improve(shopping(1), tmp_path, later, Children(shoppers()), shop=Shop(700)) == [7]
    assert solve("Price of tea?", tmp_path, shoppers(), shop=Shop(900)) == 9
    assert json.loads((tmp_path / "counters.json").read_text()) == {"tea": 3}


@pytest.mark.parametrize(
    ("tasks", "before", "after", "kept"),
    [
        (4, ["return 0"] * 2, ["return 3", "return 0"], True),
        (4, ["return 3"] * 2, ["return 3", "return 0"], False),
        (4, ["return 3"] * 2, ["return 3"] * 2, False),
        (4, ["x = 1", "return 3", "return 3"], ["return 3"] * 2, True),
        (3, ["return 0"] * 2, ["return 3"], False),
    ],
    ids=["better", "worse", "the same", "quicker", "too few"],
)
def test_a_change_is_kept_only_if_its_batch_supports_it(tmp_path, tasks, before, after, kept):
    meta = Scripted(["run_batch()", "run_batch(prompt='New.')", "return kept['prompt']"])
    prompt = self_improve(shopping(tasks), tmp_path, meta, Children(Scripted(before + after)), batch=2)
    assert prompt == (tmp_path / "prompt.txt").read_text() == "New." * kept


def test_the_meta_agent_reads_the_histories_of_solvers_that_passed_or_failed(tmp_path):
    solvers = Scripted(["print('fine')", "return 3", "print('lost')", "raise GiveUp('no')", "1 / 0", "1 / 0"])
    meta = Scripted(["return [(t.score, t.error, [e.repl_output for e in t.history]) for t in run_batch()]"])
    passed, gave_up, stopped = self_improve(shopping(3), tmp_path, meta, Children(solvers, Limits(turns=2)))
    assert passed == (True, None, ["fine\n", ""])
    assert gave_up == (False, "GaveUp: no", ["lost\n", ""])
    assert (stopped[1].startswith("LimitExceeded"), len(stopped[2])) == (True, 2)


def test_solvers_are_not_given_the_queue(tmp_path):
    queue = shopping(1)
    meta, solvers = Scripted(["run_batch()", "return 0"]), Scripted(["return sorted(__inputs__)"])
    self_improve(queue, tmp_path, meta, Children(solvers), shop=Shop())
    assert queue.results[0].answer == ["shop", "task"]


def test_broken_helpers_and_an_empty_budget_cost_no_task(tmp_path):
    queue = shopping(3)
    meta = Scripted(["run_batch()", "run_batch(helpers='def f(:')", "run_batch()", "raise GiveUp('no money')"])
    with pytest.raises(GaveUp):
        self_improve(queue, tmp_path, meta, Children(shoppers(), Budget(calls=1)), batch=1, shop=Shop())
    assert "SyntaxError" in last(meta.requests[2])
    assert "BudgetExceeded" in last(meta.requests[3])
    assert queue.remaining() == 2


def test_self_improvement_goes_on_after_a_restart_in_the_middle_of_a_batch(tmp_path):
    def run(meta, solvers):
        queue, options = shopping(6, path=tmp_path / "queue.db"), (Scripted(meta), Children(Scripted(solvers)))
        return self_improve(queue, tmp_path / "out", *options, Run("r", store=tmp_path / "db"), batch=2, shop=Shop())

    with pytest.raises(ModelError):
        run(["run_batch()", HELPER, "run_batch()"], ["return 0"] * 2 + ["return price('tea')"] * 3)
    report = "return [(t.answer, len(t.history)) for t in trials], dict(counters)"
    assert run([report], ["return price('tea')"]) == ([(0, 1)] * 2 + [(3, 1)] * 4, {"tea": 4})


def test_saved_source_runs_only_in_the_sandbox(tmp_path):
    (tmp_path / "helpers.py.txt").write_text(f"open({str(tmp_path / 'canary')!r}, 'w')")
    with pytest.raises(GaveUp, match="PermissionError"):
        solve("Go.", tmp_path, Scripted([]))
    assert not (tmp_path / "canary").exists()


def test_files_that_a_person_edited_load(tmp_path):
    (tmp_path / "helpers.py.txt").write_text("def café():\r\n    return 'é'\r\n", "utf-8-sig")
    assert solve("Go.", tmp_path, Scripted(["return café()"])) == "é"


def test_mistakes_are_named_before_a_model_is_asked(tmp_path):
    (tmp_path / "counters.json").write_text("{")
    for message, attempt in {
        "next_task": lambda: long_horizon(["a"]),
        "`complete`": lambda: long_horizon(shopping(1), complete=print),
        "`counters`": lambda: self_improve(shopping(1), tmp_path / "new", counters=[]),
        "batch": lambda: self_improve(shopping(1), tmp_path, batch=0),
        "counters.json": lambda: self_improve(shopping(1), tmp_path),
        "holds nothing": lambda: solve("Go.", tmp_path / "missing"),
        "list of tasks": lambda: Queue("one task"),
    }.items():
        with Scripted([]), pytest.raises(UsageError, match=message):
            attempt()


def test_a_queue_without_scores_stops_self_improvement(tmp_path):
    with pytest.raises(GaveUp, match="score"):
        self_improve(Queue(["a", "b"], lambda *_: "good"), tmp_path, Scripted(["run_batch()", "return 1"]))


def test_a_queue_with_no_grade_is_refused_before_a_task_is_used(tmp_path):
    queue = Queue(["a", "b"])
    with pytest.raises(UsageError, match="grade"):
        self_improve(queue, tmp_path, Scripted(["run_batch()", "return 1"]))
    assert queue.remaining() == 2


@pytest.mark.parametrize("stored", [False, True])
def test_numpy_scalars_are_scores(tmp_path, stored):
    feedback = [np.isclose(3, 3), np.int64(2), {"score": np.float32(0.5)}, np.float64(0.25)]
    path = tmp_path / "queue.db" if stored else None
    meta, solvers = Scripted(["return [t.score for t in run_batch()]"]), Children(Scripted(["return 3"] * 4))
    assert self_improve(Queue(range(4), lambda i, _: feedback[i], path=path), tmp_path, meta, solvers) == [
        1,
        2,
        0.5,
        0.25,
    ]
    assert [result.feedback for result in Queue(range(4), path=path).results] == feedback * stored


@pytest.mark.parametrize("improving", [False, True])
def test_a_finished_run_does_not_report_success_when_the_queue_has_grown(tmp_path, improving):
    def work(count, id):
        queue, run = shopping(count, path=tmp_path / "queue.db"), Run(id, store=tmp_path / "db")
        if improving:
            return self_improve(queue, tmp_path, Scripted(["run_batch()\nreturn 'done'", "return 3"]), run)
        return long_horizon(queue, Scripted([f"{STEP}\nreturn 'done'"]), run)

    assert work(1, "first") == work(1, "first") == "done"
    with pytest.raises(UsageError, match=r"tasks remain: 1.*new id"):
        work(2, "first")
    assert work(2, "second") == "done"


def test_a_queue_may_have_async_methods(tmp_path):
    class Remote:
        left = 1

        async def next_task(self):
            return "a" if self.left else None

        async def complete(self, answer):
            self.left -= 1

        async def remaining(self):
            return await asyncio.sleep(0, self.left)

    queue, model = Remote(), Scripted(["return 'early'", STEP, "return 'done'"])
    for _ in range(2):
        assert long_horizon(queue, model, Run("r", store=tmp_path / "db")) == "done"
    assert "Tasks remain: 1" in last(model.requests[1]) and not queue.left
