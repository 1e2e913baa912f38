"""Stored runs, stopped and resumed in one process. test_kills.py kills real ones."""

import asyncio
import contextlib
import dataclasses
import shutil
import sqlite3
import sys
from pathlib import Path

import pydantic
import pytest
from support.crashing import Crash, crash, crash_once, interrupted
from support.script import by_task
from support.waiting import BRIEF

from invocant import (
    Agent,
    Approve,
    Budget,
    Children,
    Hook,
    NoSandbox,
    Run,
    Sandbox,
    ainvoke,
    errors,
    invoke,
    invoke_many,
    scope,
)
from invocant.journal.store import Store
from invocant.testing import Scripted


def test_a_resumed_run_does_not_send_the_email_again(store_url):
    sent = []
    result, seen = interrupted(
        store_url, ["receipt = send('hi')"], ["return receipt"], send=lambda t: sent.append(t) or 42
    )
    assert (result, sent) == (42, ["hi"])
    assert "receipt = send('hi')" in seen


def test_a_restart_restores_modules_values_and_generators(store):
    result, seen = interrupted(store, ["import math\nr = 9\ng = (i for i in [1])"], ["return math.sqrt(r), next(g)"])
    assert result == (3.0, 1)
    assert "restart" not in seen


def test_what_a_checkpoint_could_not_hold_is_named(store):
    cells = ["import math\nr = 9\ng = (i for i in [1])\nwhile True: pass"]
    result, seen = interrupted(store, cells, ["return math.sqrt(r), 'g' in dir()"], Sandbox(timeout=BRIEF))
    assert result == (3.0, False)
    assert "could not be restored: g." in seen


@dataclasses.dataclass
class Point:
    x: int


def test_a_finished_run_gives_its_stored_results(store_url):
    thing = object()
    for replies in (["return [Point(1)]", "return thing", "return 1", "return 2"], []):
        with Run("r", store=store_url), Scripted(replies), Budget(calls=9) as budget:
            results = invoke(list[Point], "a"), invoke("b", thing=thing), invoke("same"), invoke("same")
        assert results == ([Point(1)], thing, 1, 2)
        assert budget.spent.calls == 4
    assert Store.open(store_url).info("r").meta["status"] == "finished"


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl

    def host(self):
        return self.url.host


def test_a_stored_result_with_objects_that_validation_builds_is_rebuilt(store):
    for replies in (["return [Link(url='https://example.org/a')]"], []):
        assert invoke(Run("r", store=store), Scripted(replies), list[Link])[0].host() == "example.org"


def test_a_call_that_gave_up_does_so_again(store):
    for replies in (["raise GiveUp('no')"], []):
        with pytest.raises(errors.GaveUp, match="no") as caught:
            invoke(Run("r", store=store), Scripted(replies))
        assert len(caught.value.history) == 1


@pytest.mark.parametrize("other", [{"task": "b", "x": {1, 2}}, {"task": "a", "x": {1, 3}}, {"task": "a"}])
def test_the_same_id_with_other_inputs_is_an_error(store, other):
    assert invoke(Run("r", store=store), Scripted(["return 1"]), task="a", x={1, 2}) == 1
    with pytest.raises(errors.UsageError, match="other inputs"):
        invoke(Run("r", store=store), Scripted([]), **other)
    assert invoke(Run("r", store=store), Scripted([]), x={2, 1}, task="a") == 1


def test_parallel_calls_of_the_host_are_resumed(store):
    async def gather(model, xs):
        with Run("async", store=store), model:
            return await asyncio.gather(*(ainvoke(x=x) for x in xs))

    for model in (Scripted(lambda _: "return x * 2"), Scripted([])):
        assert asyncio.run(gather(model, range(5))) == [0, 2, 4, 6, 8]
        assert invoke_many([{"x": 1}, {"x": 1}, {"x": 2}], model, Run("many", store=store)) == [2, 2, 4]
    with pytest.raises(errors.UsageError, match="other inputs"):
        asyncio.run(gather(model, range(10, 15)))
    with pytest.raises(errors.UsageError, match="other inputs"):
        invoke_many([{"x": 1}, {"x": 3}], model, Run("many", store=store))


@pytest.mark.parametrize("cover", [lambda budget: budget, Children], ids=["all", "children"])
def test_a_run_stopped_by_its_budget_goes_on_under_a_larger_one(store, cover):
    scripts = {
        "root": ["jobs = [{'task': 'c', 'x': x} for x in range(20)]", "return sum(invoke_many(jobs))"],
        "c": ["return x"],
    }
    model = Scripted(by_task(scripts))
    for cap, made in ((7, 7), (7, 7), (12, 12)):
        with pytest.raises(errors.BudgetExceeded), Run("r", store=store):
            invoke(model, Budget(calls=cap), task="root")
        assert len(model.requests) == made
    with Run("r", store=store):
        assert invoke(model, cover(budget := Budget(calls=22)), task="root") == 190
    assert len(model.requests) == 22
    assert budget.spent.calls == (20 if cover is Children else 22)


def test_one_budget_object_is_not_charged_twice_for_a_resumed_run(store):
    budget = Budget(calls=9)
    assert interrupted(store, ["a = 1"], ["return a"], budget)[0] == 1
    assert budget.spent.calls == 3  # the request that crashed counts too


def test_a_tool_in_flight_has_an_unknown_outcome_unless_it_is_repeatable(store):
    calls = []

    def pay():
        calls.append("pay")
        raise Crash

    again = crash_once()
    code = "again()\ntry:\n    pay()\nexcept OutcomeUnknown as error:\n    return str(error)"
    model = Scripted([code])
    for _ in range(2):
        with pytest.raises(Crash):
            invoke(Run("r", store=store), model, pay=pay, again=again)
    assert "outcome unknown" in invoke(Run("r", store=store), model, pay=pay, again=again)
    assert calls == ["pay"]


def test_a_retry_loop_cannot_repeat_a_call_whose_outcome_is_unknown(store):
    charges = []

    def charge(euros):
        charges.append(euros)
        return crash() if len(charges) == 1 else "ok"

    retry = "for attempt in range(3):\n    try:\n        return charge(5)\n    except Exception:\n        pass"
    result, seen = interrupted(store, [retry], ["return charge(6)"], charge=charge)
    assert (result, charges) == ("ok", [5, 6])
    assert "outcome is unknown" in seen


def test_half_a_transaction_is_not_taken_for_a_whole_one(store):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t (n)")
        insert = "db.execute('insert into t values (?)', ({},))".format
        cells = [
            f"with db:\n    {insert(1)}",
            f"with db:\n    {insert(2)}\n    pause()\n    {insert(3)}\nreturn 'all in'",
        ]
        result, seen = interrupted(store, cells, ["return 'told'"], db=db, pause=crash_once())
        assert (result, db.execute("select * from t").fetchall()) == ("told", [(1,)])
    assert "rolled back" in seen


def test_an_iterator_does_not_silently_start_again(store):
    sent, pause = [], crash_once()
    model = Scripted(
        ["for row in rows:\n    send(row)\n    if row == 'b': pause()", "return __history__[0].repl_exception"]
    )
    with pytest.raises(Crash):
        invoke(Run("r", store=store), model, rows=iter("abc"), send=sent.append, pause=pause)
    run = Run("r", store=store, same_inputs=True)
    assert "position is lost" in invoke(run, model, rows=iter("abc"), send=sent.append, pause=pause)
    assert sent == ["a", "b"]


def test_the_model_is_told_of_an_input_file_that_changed(store, tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(Crash):
        invoke(Run("r", store=store), Scripted(["text = file.read_text()", crash]), file=file)
    file.write_text("newer")
    invoke(Run("r", store=store, same_inputs=True), model := Scripted(["return text"]), file=file)
    assert f"may have too: {file}" in model.requests[0].messages[-1]["content"]


@dataclasses.dataclass
class Pay:
    cents: int

    def __post_init__(self):
        self.cents *= 100

    @property
    def euros(self):
        return self.cents / 100


def test_a_stored_record_is_not_validated_again_and_one_with_a_property_is_compared(store):
    for replies in (["return {'cents': 2}"], []):
        assert invoke(Run("r", store=store), Scripted(replies), Pay, last=Pay(1)).cents == 200
    with pytest.raises(errors.UsageError, match="other inputs"):
        invoke(Run("r", store=store), Scripted([]), Pay, last=Pay(3))
    assert Store.open(store).info("r").meta["status"] == "finished"


def test_finished_work_does_not_pass_through_hooks_again(store):
    seen = []

    class Edit(Hook):
        def invoke(self, call, proceed):
            seen.append(call.inputs["task"])
            call.inputs["extra"] = 5
            return proceed(call) + 100

        def execute(self, cell, proceed):
            seen.append(cell.code)
            cell.code = cell.code.replace("ONE", "1")
            return proceed(cell)

    options = Edit(), Approve(ask=lambda tool_call: seen.append(tool_call.name) or True)
    before = ["box = []\na = invoke('child', box=box) + tool()", "box.append(extra)\nreturn ONE"]
    assert interrupted(store, before, ["return a + box[0]"], *options, task="root", tool=lambda: 10)[0] == 216
    assert seen == ["root", before[0], "child", before[1], "tool", "root", "return a + box[0]"]


def test_clocks_randomness_and_set_order_come_out_the_same(store):
    reports = []
    cell = """
import concurrent.futures, datetime, os, random, secrets, tempfile, time, uuid
import numpy
def draw(_=None):
    return (
        time.time(), time.monotonic_ns(), time.perf_counter(), datetime.datetime.now(), time.strftime('%s'),
        random.random(), random.Random().random(), os.urandom(4), uuid.uuid4(), secrets.token_hex(),
        list({'a', 'b', 'c', 'd'}),
    )
drawn = [draw(), *concurrent.futures.ThreadPoolExecutor(4).map(draw, range(8))], numpy.random.rand()
drawn += (os.path.basename(tempfile.mktemp()),)  # not in threads, which would race for its one generator
report(drawn)
pause()
return drawn
"""
    inputs = {"report": reports.append, "pause": crash_once()}
    with pytest.raises(Crash):
        invoke(Run("r", store=store), Scripted([cell]), **inputs)
    assert [invoke(Run("r", store=store), Scripted([]), **inputs)] == reports
    assert len({row[7] for row in reports[0][0]}) == 9
    other = invoke(Scripted([cell]), **inputs)
    assert all(a != b for a, b in zip(other[0][0][5:10], reports[0][0][0][5:10], strict=True))
    assert other[1] != reports[0][1]


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_replay_that_diverges_is_abandoned_and_explained(store, tmp_path, in_flight):
    sent = []
    (note := tmp_path / "note").write_text("old")
    inputs = {"note": note, "send": sent.append, "pause": crash_once()}
    with pytest.raises(Crash):
        cell = "text = note.read_text()\nsend(text)" + "\npause()" * in_flight
        invoke(Run("r", store=store), Scripted(["kept = 1", cell, crash]), **inputs)
    note.write_text("new")
    model = Scripted(["return kept, 'text' in dir()"])
    assert invoke(Run("r", store=store, same_inputs=True), model, **inputs) == (1, False)
    assert sent == ["old"]
    told = model.requests[0].messages[-1]["content"]
    assert all(words in told for words in ("something different", "Lost variables: text.", "send (1x)"))


@pytest.mark.parametrize(
    "sandbox", [lambda folder: Sandbox(write=folder), lambda _: NoSandbox()], ids=["grant", "none"]
)
@pytest.mark.parametrize("in_flight", [False, True])
def test_a_cell_that_wrote_outside_is_never_run_again(store, tmp_path, sandbox, in_flight):
    (folder := tmp_path / "out").mkdir()
    cell = "with open(folder / 'log', 'a') as file:\n    n = file.write('x')" + "\npause()" * in_flight
    result, seen = interrupted(
        store, [cell], ["return 'n' in dir()"], sandbox(folder), folder=folder, pause=crash_once()
    )
    assert (folder / "log").read_text() == "x"
    assert result is not in_flight
    assert ("not run again" in seen) is in_flight


def test_a_grant_that_a_cell_does_not_use_leaves_it_resumable(store, tmp_path):
    cell = "open('scratch', 'w').write('a')\npause()\nreturn open('scratch').read()"
    assert interrupted(store, [cell], [], Sandbox(write=tmp_path), pause=crash_once())[0] == "a"


def test_a_child_that_wrote_outside_keeps_its_result(store, tmp_path):
    (folder := tmp_path / "out").mkdir()
    before = ["n = invoke('child')\npause()\nreturn n", "return open(folder / 'log', 'a', buffering=1).write('x\\n')"]
    assert interrupted(store, before, [], Sandbox(write=folder), scope(folder=folder), pause=crash_once())[0] == 2
    assert (folder / "log").read_text() == "x\n"


def test_host_objects_keep_their_own_state_and_a_dead_reference_is_named(store):
    class Db:
        def cursor(self):
            return iter([1, 2])

        def name(self):
            return "db"

    after = ["next(rows)", "return alias.name()"]
    result, seen = interrupted(store, ["alias = db\nrows = db.cursor()\nnext(rows)"], after, db=Db())
    assert result == "db"
    assert "DeadReference" in seen


def test_a_chain_of_hand_overs_is_resumed(store):
    before = ["return invoke('b', f=lambda: 7)", "x = f()\nreturn invoke('c', x=x, h=__history__)"]
    assert interrupted(store, before, ["return x, len(h), len(__history__)"])[0] == (7, 1, 0)


def test_a_variable_that_will_not_load_is_the_only_one_lost(store):
    fragile = "class Fragile:\n    def __reduce__(self): return int, ('no',)\nf, n = Fragile(), 3"
    result, seen = interrupted(store, [fragile, "m = 1\nwhile True: pass"], ["return n + m"], Sandbox(timeout=BRIEF))
    assert result == 4
    assert "could not be restored: f." in seen


def test_model_code_changes_its_own_history_and_never_the_record(store):
    replies = ["print('true')", "__history__.clear()", "return len(__history__)"]
    assert invoke(Run("r", store=store), Scripted(replies)) == 1
    opened = Store.open(store)
    assert [entry.data["llm_response"] for entry in opened.entries("r", kinds=["turn"])] == replies
    assert opened.verify("r").ok


def test_a_second_writer_is_refused(store_url):
    with Run("r", store=store_url), pytest.raises(errors.StoreError, match="'r'"), Run("r", store=store_url):
        pass


def size(store):
    with sqlite3.connect(store) as connection:
        return connection.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()[
            0
        ]


def test_the_store_grows_linearly_with_turns(tmp_path):
    sizes = []
    for turns in (100, 400, 700):
        replies = [f"print({n:3}, 'x' * 200)" for n in range(turns)]
        invoke(Run("r", store=tmp_path / f"{turns}.db"), Scripted([*replies, "return 1"]))
        sizes.append(size(tmp_path / f"{turns}.db"))
    assert sizes[2] - sizes[1] < 1.15 * (sizes[1] - sizes[0])


@pytest.mark.filterwarnings("error:These variables")
def test_the_format_of_version_1_opens_and_resumes(tmp_path):
    store = Path(shutil.copy(Path(__file__).with_name("version-1.db"), tmp_path))
    assert all(Store.open(store).verify(id).ok for id in ("finished", "stopped", "chat"))
    assert invoke(Run("finished", store=store), Scripted([]), dict, "Make a value") == {"x": [1, (2.5, b"3")]}
    with Run("stopped", store=store), Budget(calls=9) as budget:
        assert invoke(Scripted(["return receipt, total"]), "Send and add", send=crash, numbers=[1, 2]) == (42, 3)
    assert budget.spent.calls == 3
    reply = "return double(n) if 'double' in globals() else n, __history__[0].repl_output"
    session = Agent(Scripted([reply])).session("chat", store=store)
    if sys.version_info[:2] == (3, 11):  # whose bytecode is all that this format holds of a function
        assert session.send("Use it") == (8, "User: Remember 4")
    else:
        with pytest.warns(UserWarning, match="double. They are kept"):
            assert session.send("Use it") == (4, "User: Remember 4")
