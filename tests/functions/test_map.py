import io
import itertools
import random
from dataclasses import dataclass
from decimal import Decimal

import pandas as pd
import pytest
from rich.console import Console

from invocant import Budget, File, Progress, Run, Sandbox, function, scope
from invocant.errors import BudgetExceeded, GaveUp, ModelError, OtherInputs, UsageError
from invocant.testing import Scripted


def asking(answer, *options):
    @function(model := Scripted(answer), *options)
    def add(a: int, b: int = 0) -> int:
        """Add them."""

    return add, model


def test_with_no_body_the_rows_come_back_in_order():
    add, _ = asking(lambda _: "return a + b")
    assert add.map(iter(range(20)), itertools.repeat(1), concurrency=1) == list(range(1, 21))
    assert add.map([]) == []


def test_the_finished_rows_are_kept_when_some_fail():
    add, _ = asking(lambda _: "if a % 2: raise GiveUp('odd')\nreturn a")
    with pytest.raises(GaveUp) as caught:
        add.map(range(4))
    assert caught.value.results[::2] == [0, 2]
    assert "2 of 4 rows failed" in caught.value.__notes__[0]
    assert [type(each) for each in add.map(range(2), return_exceptions=True)] == [int, GaveUp]
    rows = add.imap(range(4))
    assert next(rows) == 0
    with pytest.raises(GaveUp):
        next(rows)


def test_an_error_that_would_befall_every_row_stops_the_map_and_loses_nothing():
    add, model = asking(["return a", "return a", ModelError("bad key")])
    with pytest.raises(ModelError) as caught:
        add.map(itertools.count(), concurrency=1)
    assert (caught.value.results[:3], len(model.requests)) == ([0, 1, caught.value], 3)


def test_an_endless_iterable_is_read_only_a_little_ahead(kept):
    double, _ = kept()
    source = itertools.count()
    assert list(itertools.islice(double.imap(source), 100_000)) == list(range(0, 200_000, 2))
    assert next(source) < 250_000


def test_imap_keeps_the_options_of_its_block():
    add, _ = asking(lambda _: "return a")
    with Budget(calls=0):
        rows = add.imap([1])
    with pytest.raises(BudgetExceeded):
        next(rows)


@pytest.mark.parametrize(
    "line",
    ["while True: pass", "sum(range(10**13))", "os._exit(1)", "return 'x'", "return lambda: 0", "raise StopIteration"],
)
def test_a_row_that_hangs_crashes_or_is_wrong_costs_only_that_row(kept, line):
    double, model = kept(f"print('\\n' * 9, n)\nif n == 700:\n    {line}", Sandbox(timeout=1))
    assert double.map(range(2_000)) == [-1 if n == 700 else 2 * n for n in range(2_000)]
    assert len(model.requests) == 1


def test_any_mix_of_bad_rows_leaves_the_others_right_and_each_effect_made_once(kept):
    rng, sent = random.Random(0), []
    fates = {n: rng.choice(["crash", "raise", "wrong", "send"]) for n in [0, 63, 64, 299, *rng.sample(range(300), 12)]}
    lines = f"""fate = {fates}.get(n)
if fate == 'crash': os._exit(1)
if fate == 'raise': raise SystemExit
if fate == 'wrong': return [n]
try: fate == 'send' and send(n)
except: return 0"""
    double, _ = kept(lines, scope(send=sent.append))
    assert double.map(range(300)) == [2 * n if fates.get(n, "send") == "send" else -1 for n in range(300)]
    assert sorted(sent) == sorted(n for n, fate in fates.items() if fate == "send")


def test_the_timeout_is_for_each_row_and_not_for_their_sum(kept):
    double, model = kept("import time\nif n > 0: time.sleep(0.1)", Sandbox(timeout=1))
    assert (double.map(range(13)), model.requests) == (list(range(0, 26, 2)), [])


def test_a_body_that_writes_files_writes_each_row_once_despite_a_crash(kept, tmp_path):
    lines = f"if n >= 0:\n    with open({str(tmp_path / 'log')!r}, 'a') as f: f.write(str(n))\nif n == 2: os._exit(1)"
    double, _ = kept(lines, Sandbox(write=tmp_path))
    assert double.map(range(4)) == [0, 2, -1, 6]
    assert sorted((tmp_path / "log").read_text()) == list("0123")


def test_rows_that_write_a_file_of_one_name_each_get_their_own():
    @function(Scripted(["open('out.txt', 'w').write(text)\nreturn 'out.txt'"]))
    def saved(text: str) -> File:
        """As a file."""

    assert saved.learn([((text,), File("out.txt", text.encode())) for text in "ab"]).kept
    assert [file.data for file in saved.map("cd")] == [b"c", b"d"]


@pytest.mark.parametrize("as_block", [True, False])
def test_a_map_resumes_inside_a_run(as_block, tmp_path):
    def attempt(replies):
        run = Run("r", store=tmp_path / "s.db")
        add, _ = asking(replies, *([] if as_block else [run]))
        with run if as_block else Budget():
            return add.map((n % 7 for n in range(40)), concurrency=1)

    with pytest.raises(ModelError):
        attempt(["return a"] * 20)
    assert attempt(["return a + 100"] * 20) == [n % 7 + 100 * (n >= 20) for n in range(40)]


def test_a_map_with_a_body_resumes_inside_a_run(kept, tmp_path):
    def attempt(calls):
        double, model = kept("assert n < 0 or n % 40\nif n % 70 == 1: send(n)", scope(send=sent.append))
        with Run("r", store=tmp_path / "s.db"), Budget(calls=calls):
            return double.map(range(200), return_exceptions=True), len(model.requests)

    sent = []
    assert attempt(3)[1] == 3
    assert attempt(9) == ([2 * n if n % 40 else -1 for n in range(200)], 2)
    assert sorted(sent) == [1, 71, 141]


@pytest.mark.parametrize("use", [lambda double: double.map([1, 2]), lambda double: [double(1), double(2)]])
def test_a_run_does_not_pass_off_the_results_of_a_body_that_has_since_changed(kept, tmp_path, use):
    def attempt(lines, **options):
        double, _ = kept(lines)
        with Run("r", store=tmp_path / "s.db", **options):
            return use(double)

    assert attempt("pass") == attempt("pass") == [2, 4]
    with pytest.raises(OtherInputs, match="another version of this function's kept body"):
        attempt("if n == 2: return 0")
    assert attempt("if n == 2: return 0", same_inputs=True) == [2, 4]


def test_progress_is_one_line_for_the_whole_map(kept):
    double, _ = kept("assert n != 70")
    with Progress(Console(file=(screen := io.StringIO()), width=200)):
        double.map(range(100))
    (line,) = screen.getvalue().splitlines()
    assert "100/100, 1 to the model · 1 model call" in line


def test_columns_of_different_lengths_are_refused_before_any_row_runs():
    add, model = asking([])
    with pytest.raises(UsageError, match="differ in length"):
        add.map([1, 2, 3], [1, 2])
    assert not model.requests


@pytest.mark.parametrize(
    "body",
    [
        "seen = []\ndef count(n):\n    seen.append(n)\n    return len(seen) + n",
        "calls = 0\ndef count(n):\n    global calls\n    calls += 1\n    return calls + n",
        "def count(n, seen=[]):\n    seen.append(n)\n    return len(seen) + n",
        "def count(n):\n    count.calls = getattr(count, 'calls', 0) + 1\n    return count.calls + n",
        "ids = itertools.count(1)\ndef count(n):\n    return next(ids) + n",
        "from decimal import getcontext as now\ndef count(n):\n    now().prec += 1\n    return now().prec - 28 + n",
        "def count(n):\n    with open('seen', 'a') as file:\n        file.write('x')\n        return file.tell() + n",
        "def count(n):\n    log.append(n)\n    return len(log) + n",
    ],
)
def test_a_row_remembers_nothing_of_the_rows_before_it(body):
    @function(Scripted([body]), scope(log=[], tool=print))
    def count(n: int) -> int:
        """One more."""

    assert count.learn([((n,), n + 1) for n in range(5)], attempts=1).kept
    assert count.map([7] * 100) == [count(7)] * 100 == [8] * 100


def test_a_row_that_changes_an_input_changes_it_for_no_other_row():
    @dataclass
    class Till:
        fees: list[Decimal]

        @function(Scripted(["if n > 9:\n    table['v'] *= -1\nreturn table.v[0] * self.fees[0]"]))
        def due(self, n: int, table: pd.DataFrame) -> int:
            """What is due."""

    till, table = Till([Decimal(2), Decimal(3)]), pd.DataFrame({"v": [1]})
    assert till.due.learn([((n, table), 2) for n in range(5)], attempts=1).kept
    assert till.due.map([10, 10, 1, 1], itertools.repeat(table)) == [-2, -2, 2, 2]
    assert till.due.map([1, 10, 1], itertools.repeat(table)) == [2, -2, 2]


def test_rows_that_share_a_record_each_get_it_unchanged():
    @dataclass
    class Basket:
        items: list[str]

    @function(Scripted(["basket.items.append(item)\nreturn basket"]))
    def added(item: str, basket: Basket) -> Basket:
        """With one more."""

    assert added.learn([((item, Basket([])), Basket([item])) for item in "abc"]).kept
    assert added.map("xy", [Basket(["a"])] * 2) == [Basket(["a", "x"]), Basket(["a", "y"])]
