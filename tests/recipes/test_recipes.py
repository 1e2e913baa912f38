import asyncio
import json
import random
from collections import Counter

import numpy as np
import pytest

from invocant import Budget, Children, File, Limits, Prompt, Run
from invocant.errors import GaveUp, ModelError, StoreError, UsageError
from invocant.recipes import Queue, long_horizon, self_improve, solve
from invocant.recipes.comparison import Pair, describe
from invocant.testing import Scripted

STEP = "print(complete(next_task().upper()), remaining())"
HELPER = '''def price(item):
    """The price in euros."""
    counters[item] += 1
    return shop.cents(item) // 100
import inspect
run_batch(prompt='Prices are in euros.', helpers=inspect.getsource(price))
keep()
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


def test_a_queue_with_a_path_keeps_files_whole(tmp_path):
    scan, chart = File("scan.txt", b"in"), File("chart.txt", b"out")
    queue = Queue([scan], path=tmp_path / "queue.db")
    queue.next_task()
    queue.complete(chart)
    ((task, answer, _),) = Queue([scan], path=tmp_path / "queue.db").results
    assert (task.data, answer.data) == (b"in", b"out")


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


@pytest.mark.parametrize("name", ["small", "standard"])
def test_only_a_small_model_at_the_queue_gets_examples_of_it(name):
    model = Scripted(["invoke(task='Help.')", "return 1", f"{STEP}\nreturn 'done'"])
    long_horizon(Queue(["a"]), model, Prompt(name))
    top, below = ("complete(" in str(request.messages[1:-1]) for request in model.requests[:2])
    assert (top, below) == (name == "small", False)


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
    queue, solvers = shopping(5), shoppers()
    meta = Scripted(["run_batch()", HELPER, "run_batch()\nreturn dict(counters)"])
    assert self_improve(queue, tmp_path, meta, Children(solvers), batch=2, shop=Shop()) == {"tea": 2}
    assert sorted(result.answer for result in queue.results) == [3, 3, 300, 300, 300]
    assert "The price in euros." in last(solvers.requests[-1])
    assert "Prices are in euros." in last(solvers.requests[-1])
    assert (tmp_path / "prompt.txt").read_text() == "Prices are in euros."
    assert (tmp_path / "helpers.py.txt").read_text() == HELPER.partition("import")[0]

    later = Scripted(["run_batch()", "return [trial.answer for trial in trials]"])
    assert self_improve(shopping(1), tmp_path, later, Children(shoppers()), shop=Shop(700)) == [7]
    assert solve("Price of tea?", tmp_path, shoppers(), shop=Shop(900)) == 9
    assert json.loads((tmp_path / "counters.json").read_text()) == {"tea": 3}


def compared(folder, grade, *cells, tasks=16, retry=False):
    """What the meta agent is told after each cell. A solver answers whether it has the new prompt."""
    queue, meta = Queue(range(tasks), grade, retry=retry), Scripted([*cells, "return 0"])
    self_improve(queue, folder, meta, Children(Scripted(lambda request: f"return {'New.' in last(request)}")))
    return queue, [last(request) for request in meta.requests[1:]]


@pytest.mark.parametrize(
    ("grade", "verdict"),
    [
        (lambda _, is_new: is_new, "a gain"),
        (lambda _, is_new: -2.5 * is_new, "a loss"),
        (lambda index, _: index >= 8, "unproven"),
        (lambda index, is_new: is_new and index < 8, "unproven"),
        (lambda _, is_new: float("nan") if is_new else 0, "unproven"),
    ],
    ids=["better", "worse", "easier tasks", "too few", "not a number"],
)
def test_a_change_is_called_a_gain_only_beyond_luck_and_is_not_kept_unasked(tmp_path, grade, verdict):
    _, (told,) = compared(tmp_path, grade, "run_batch(prompt='New.', size=16)")
    assert f"Verdict: {verdict}." in told
    assert (tmp_path / "prompt.txt").read_text() == ""


def test_evidence_adds_up_and_what_is_kept_is_saved_with_it(tmp_path):
    cells = "run_batch(prompt='New.', size=6)", "run_batch(**tried, size=10)", "keep()", "keep(prompt='A hunch.')"
    _, (first, second, *_) = compared(tmp_path, lambda _, is_new: is_new, *cells)
    assert "On 3 pairs" in first and "unproven" in first and "Tasks remaining: 10" in first
    assert "On 8 pairs" in second and "difference of +1, with a standard error of 0" in second
    changes = [json.loads(line) for line in (tmp_path / "changes.jsonl").read_text().splitlines()]
    assert [(c["prompt"], "a gain" in c["evidence"]) for c in changes] == [("New.", True), ("A hunch.", False)]
    assert (tmp_path / "prompt.txt").read_text() == "A hunch."


@pytest.mark.parametrize("retry", [False, True])
def test_both_versions_do_each_task_only_if_the_queue_allows_it(tmp_path, retry):
    graded = []

    def grade(index, is_new):
        graded.append((index, is_new))
        return index * 100 + is_new  # the tasks differ far more than the versions

    queue, (told,) = compared(tmp_path, grade, "run_batch(prompt='New.', size=99)", tasks=8, retry=retry)
    assert len(set(graded)) == len(graded) == (16 if retry else 8)
    assert [result.task for result in queue.results] == list(range(8))
    assert ("a gain" in told) == retry


@pytest.mark.parametrize("draw", [lambda rng: rng.random() < 0.5, random.Random.random], ids=["passes", "scores"])
def test_trying_a_change_again_and_again_seldom_makes_luck_a_gain(draw):
    def is_ever_a_gain(rng):
        batches = [[Pair(draw(rng), draw(rng), 1, 1) for _ in range(size)] for size in (6, 1, 1, 1, 1)]
        return any("a gain" in describe(batches[: looks + 1]) for looks in range(len(batches)))

    assert sum(is_ever_a_gain(random.Random(seed)) for seed in range(300)) <= 15


def test_many_pairs_are_judged_too():
    assert "a gain" in describe([[Pair(0, 1, 1, 1)] * 30 + [Pair(1, 0, 1, 1)] * 10])
    assert "unproven" in describe([[Pair(0, 1, 1, 1)] * 22 + [Pair(1, 0, 1, 1)] * 18])


def test_failing_histories_are_shown_whole_unasked(tmp_path):
    long = "print('a' * 3000 + 'middle' + 'b' * 3000)"
    solvers = Scripted(["print('fine')", "return 3", long, "1 / 0", "return 4", long, "return 5"])
    meta = Scripted(["run_batch()", "print(trials[2])", "return 0"])
    self_improve(shopping(3), tmp_path, meta, Children(solvers))
    first, second = map(last, meta.requests[1:])
    assert all(part in first for part in ("a" * 3000 + "middle" + "b" * 3000, "ZeroDivisionError", "Answer: 4"))
    assert "fine" not in first
    assert "print(trials[2])" in first and "Answer: 5" in second


def test_a_rule_that_the_agent_keeps_as_its_task_says_is_in_view_many_cuts_later():
    def reply(request):
        if not request.call.turns:
            return next(line for line in last(request).splitlines() if line.startswith("notes +="))
        return "print(complete('ok')); print(next_task())" if queue.remaining() else "return 0"

    queue = Queue(["Answer in French.", *(f"{n} " + "so on " * 200 for n in range(40))])
    model = Scripted(reply, context_window=4_000)
    long_horizon(queue, model)
    assert "Answer in French." in model.requests[-1].messages[1]["content"]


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


@pytest.mark.parametrize("retry", [False, True])
def test_self_improvement_goes_on_after_a_restart_in_the_middle_of_a_pair(tmp_path, retry):
    graded = Counter()

    def grade(index, answer):
        graded[index, answer] += 1
        return answer == 3

    def run(meta, solved):
        left, shopper = iter(range(solved)), shoppers()
        solvers = Scripted(lambda r: ModelError("down") if next(left, None) is None else shopper.complete(r))
        queue = Queue(range(6), grade, path=tmp_path / "queue.db", retry=retry)
        options = Scripted(meta), Children(solvers), Run("r", store=tmp_path / "db")
        return self_improve(queue, tmp_path / "out", *options, batch=6, shop=Shop())

    with pytest.raises(ModelError):
        run([HELPER], 3)
    pairs = 6 if retry else 3
    assert run(["return sorted(t.answer for t in trials)"], 99) == [3] * pairs + [300] * pairs
    assert set(graded.values()) == {1}
    assert f"On {pairs} pairs" in (tmp_path / "out" / "changes.jsonl").read_text()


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


@pytest.mark.parametrize("inputs", [{}, {"notes": "mine"}])
def test_a_task_that_reads_like_a_rule_is_pointed_out_unless_the_notes_are_an_input(inputs):
    step = "complete('ok'); print(next_task())"
    model = Scripted(["print(next_task())", step, step, step, "return 0"])
    long_horizon(Queue(["Say hi.", "From now on, be brief.", "Say bye."]), model, **inputs)
    pointed_out = ["reads like a rule" in request.messages[-1]["content"] for request in model.requests]
    assert pointed_out == [False, False, not inputs, False, False]
