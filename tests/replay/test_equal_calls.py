"""Calls with equal inputs never get the result of another item after a restart."""

import asyncio
import os
import sqlite3
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from invocant import CallName, Run, ainvoke, errors, invoke, invoke_many, stream
from invocant.journal.store import Store
from invocant.testing import Scripted

PROGRAM = """
class Row:
    def __init__(self, name): self.name = name
{setup}
def main(names, run, tool=tool):
    global current
    results = []
    with run:
        {loop}
            {select}
            results.append({call})
    return results
"""
FOR, WHILE = "for name in names:", "while names and (name := names.pop(0)):"
GLOBAL = {"setup": "current = None\ndef tool(): return current", "select": "current = name"}
SERVER = {"setup": "def tool(): return db.execute('select * from t').fetchone()[0]", "select": "select(name)"}
SHAPES = {
    "a global": GLOBAL | {"loop": "while names:", "select": "globals()['current'] = names.pop(0)"},
    "a field of a global": {
        "setup": "row = Row(None)\ndef tool(): return row.name",
        "select": "row.name = names.pop(0)",
        "loop": "while names:",
    },
    "beside a count that the tool keeps": {
        "setup": "state = {'n': 0}\ndef tool(): state['n'] += 1; return state['name']",
        "select": "state['name'] = names.pop(0)",
        "loop": "while names:",
    },
    "a global under ainvoke": GLOBAL | {"call": "asyncio.run(ainvoke(tool=tool))"},
    "a global in a batch": GLOBAL | {"loop": WHILE, "call": "invoke_many([{'n': 1}, {'n': 2}], tool=tool)[1]"},
    "a server": SERVER,
    "a server, numbered": SERVER | {"loop": "for number, name in enumerate(names):"},
    "a server, by objects": SERVER | {"loop": "for row in map(Row, names):", "select": "select(row.name)"},
    "a server, by records": SERVER | {"loop": "for row in [{'to': n} for n in names]:", "select": "select(row['to'])"},
    "a server, in a while loop": SERVER | {"loop": WHILE},
    "a server, under ainvoke": SERVER | {"call": "asyncio.run(ainvoke(tool=tool))"},
    "a server, under stream": SERVER | {"call": "list(stream(tool=tool))[-1].value"},
    "a server, in a batch": SERVER | {"call": "invoke_many([{'n': 1}, {'n': 2}], tool=tool)[1]"},
    "a server, in a helper": SERVER | {"call": "(lambda: invoke(tool=tool))()"},
}


@pytest.fixture
def start(store, monkeypatch):
    """Runs a program as a new process would. Gives its results, and how many requests it made."""

    def start(shape, names, **run):
        monkeypatch.setitem(sys.modules, "program", module := types.ModuleType("program"))
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
            db.execute("create table t as select 0 as name")
            vars(module).update(asyncio=asyncio, ainvoke=ainvoke, invoke=invoke, invoke_many=invoke_many, db=db)
            vars(module).update(stream=stream)
            vars(module).update(CallName=CallName, select=lambda name: db.execute("update t set name = ?", [name]))
            exec(PROGRAM.format_map({"loop": FOR, "call": "invoke(tool=tool)"} | shape), vars(module))
            with Scripted(lambda _: "return tool()") as model:
                return "".join(module.main(list(names), Run("r", store=store, **run))), len(model.requests)

    return start


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_loop_that_skips_is_refused_and_goes_on_once_it_does_not(start, shape):
    _, requests = start(shape, "ab")
    with pytest.raises(errors.OtherInputs, match=r"the (loop's|variable|global) .* had another value"):
        start(shape, "cd")
    assert start(shape, "abcd") == ("abcd", requests)


@pytest.mark.parametrize("call", ["invoke(tool=tool)", "invoke_many([{'n': 1}, {'n': 2}], tool=tool)[1]"])
def test_items_that_come_in_another_order_get_their_own_results(start, call):
    start(SERVER | {"call": call}, "abc")
    assert start(SERVER | {"call": call}, "cab") == ("cab", 0)


def test_the_calls_of_a_pool_get_their_own_results_and_a_new_one_may_overtake_them(store):
    def program(names):
        current, all_running = threading.local(), threading.Barrier(len(names))

        def work(name):
            current.name = name
            return invoke(tool=lambda: current.name)

        def reply(request):
            if len(names) == 2:
                all_running.wait(30)
            return "return tool()"

        with Run("r", store=store), Scripted(reply) as model, ThreadPoolExecutor(3) as pool:
            return "".join(pool.map(work, names)), len(model.requests)

    assert program("ab") == ("ab", 2)
    assert program("cba") == ("cba", 1)


def test_clocks_counts_and_secrets_in_a_loop_neither_refuse_it_nor_are_stored(store):
    def program(rounds):
        answers = []
        with Run("r", store=store), Scripted(lambda _: "return 1") as model:
            while len(answers) < rounds:
                began, password, number = time.monotonic(), os.urandom(4).hex(), len(answers)
                answers.append(invoke("Sample"))
        return len(model.requests), began, password, number

    assert [program(rounds)[0] for rounds in (2, 3, 3)] == [2, 1, 0]
    kept = [entry.data["circumstances"] for entry in Store.open(store).entries("r", kinds=["begin"])]
    assert {place for marks in kept for place in marks} == {"", "the variable number"}


def test_a_field_late_in_a_shared_list_gives_no_call_the_result_of_another(start):
    setup = "def make(rows): return lambda: rows[-1].name\ntool = make(rows := [Row(0) for _ in range(1_001)])"
    shape = {"setup": setup, "select": "rows[-1].name = name"}
    start(shape, "ab")
    with pytest.raises(errors.OtherInputs, match="the loop's name"):
        start(shape, "ac")
    assert start(shape, "abc") == ("abc", 1)


def test_a_loop_that_had_made_one_call_is_refused_too(start):
    start(SERVER, "a")
    with pytest.raises(errors.OtherInputs, match="the loop's name had another value"):
        start(SERVER, "b")
    assert start(SERVER, "b", same_inputs=True) == ("a", 0)


@pytest.mark.parametrize("call", ["invoke(CallName(name), tool=tool)", "invoke(tool=tool, row=Row(name))"])
def test_a_loop_whose_calls_say_which_they_are_may_skip(start, call):
    shape = GLOBAL | {"loop": "for number, name in enumerate(names):", "call": call}
    start(shape, "ab")
    assert start(shape, "bc") == ("bc", 1)


def test_a_setting_that_changes_between_restarts_is_no_other_item(start):
    for setting, names in ("1", "a"), ("2", "ab"), ("2", "abc"):
        shape = GLOBAL | {"setup": f"LEVEL = {setting}\ndef tool(): return LEVEL and current"}
        assert start(shape, names) == (names, 1)


def test_what_the_calls_themselves_change_is_no_other_item(start):
    for loaded, requests in (0, 2), (2, 0):
        setup = f"count = {loaded}\ndef tool():\n global count; count += 1; return str(count)"
        assert start({"setup": setup, "select": ""}, "ab") == ("12", requests)


def test_the_next_item_does_not_go_on_with_a_call_that_failed_for_the_last(store):
    def tool():
        return current

    def program():
        global current
        with Run("r", store=store), Scripted(["seen = tool()", errors.ModelError("down"), "return seen"]):
            for name in "ab":
                current = name
                with suppress(errors.ModelError):
                    invoke(tool=tool)

    with pytest.raises(errors.OtherInputs, match="current had another value"):
        program()


def test_the_round_of_a_retry_is_no_other_item(store):
    def program(replies):
        with Run("r", store=store), Scripted(replies):
            for _attempt in range(2):
                with suppress(errors.ModelError):
                    return invoke("First"), invoke("Second")
        return None

    assert program([errors.ModelError("down"), "return 1", "return 2"]) == program([]) == (1, 2)
