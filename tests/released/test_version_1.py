"""What release 0.1.0 stored goes on where it stopped. version-1/version_1.py has the programs that stored it."""

import importlib.util
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import tomllib
from contextlib import closing
from pathlib import Path

import openai
import pytest
from support.model_server import ModelServer
from support.serving import in_thread

from invocant import Budget, errors
from invocant.hooks.pending import answer, pending
from invocant.journal.store import Store

FOLDER = Path(__file__).with_name("version-1")
SERVED = tomllib.loads((FOLDER / "served.toml").read_text())
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the checkpoint holds Python 3.11's bytecode")


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The programs, in a folder with copies of what they stored. Every journal must verify afterwards."""
    spec = importlib.util.spec_from_file_location("version_1", FOLDER / "version_1.py")
    programs = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "version_1", programs)
    spec.loader.exec_module(programs)
    (tmp_path / "out").mkdir()
    for name in programs.FILES:
        shutil.copy(FOLDER / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    yield programs
    for name in "store.db", "out/research.db":
        store = Store.open(tmp_path / name)
        assert {store.verify(info.id).ok for info in store.list()} == {True}


def resume(program):
    """The result, and the model calls of the whole run, those before the kill included."""
    with Budget(calls=100) as budget:
        return program(), budget.spent.calls


def test_a_run_killed_in_a_nested_fan_out_goes_on(old):
    assert resume(old.fan_out) == ([["paid N1", "unknown"], ["paid S1", "paid S2"]], 12)
    assert old.effects == []


def test_what_was_spent_before_the_kill_still_counts(old):
    with pytest.raises(errors.BudgetExceeded), Budget(calls=9) as budget:
        old.fan_out()
    assert budget.spent.calls == 9


def test_a_loop_over_host_objects_goes_on(old):
    refunds = ["refunded 1", "refunded 2", "refunded 3", "refunded 4"]
    assert resume(old.loop) == (refunds, 8)
    assert resume(old.loop) == (refunds, 8)
    assert old.effects == [4]


@same_python
def test_a_run_goes_on_from_its_checkpoint(old):
    assert resume(old.checkpointed) == (("paid before", "paid after", 42), 3)
    assert old.effects == []
    assert os.listdir("granted") == []


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        ("pandas", 750),
        ("path", "tea,300\n"),
        ("arrow", [300, 450]),
        ("defaultdict", 300),
    ],
)
def test_a_run_is_recognised_by_its_inputs_and_can_still_use_them(old, kind, read):
    assert resume(getattr(old, f"{kind}_input")) == ((read, read, f"paid {kind}"), 2)
    assert old.effects == []


def test_a_finished_batch_gives_its_stored_results(old):
    assert resume(old.batch) == (["paid tea", "paid jam", "paid tea"], 3)
    assert old.effects == []


def test_the_command_line_resumes_its_run(old):
    with ModelServer("return [total, city, log]") as server:
        command = [sys.executable, "-m", "invocant", "resume", "command", "--store", "store.db", "--json"]
        command += ["--base-url", server.url]
        options = {"capture_output": True, "text": True, "env": os.environ | {"OPENAI_API_KEY": "none"}}
        assert subprocess.run(command, **options).returncode == 3  # Its cap of one call is kept, and spent.
        done = subprocess.run([*command, "--calls", "2"], **options)
    assert json.loads(done.stdout) == [7, "Oslo", "four"], done.stderr
    assert len(server.requests) == 1


@pytest.mark.parametrize("approve", [True, False])
def test_a_pending_approval_can_be_answered(old, approve):
    store = Store.open("store.db")
    (question,) = pending(store)
    assert (question.subject, question.tool, question.call) == ("approval", "charge", "charge('approved')")
    assert answer(store, question.id, approve, "too dear")
    assert resume(old.approval) == (("paid approved", 1) if approve else ("refused", 2))
    assert old.effects == ["approved"] * approve
    assert pending(store) == []


def test_a_queue_and_its_agent_keep_their_place(old):
    (report, results), calls = resume(old.queued)
    assert report == "['one', {'two': (2,)}, 'three']"
    assert [(result.task, result.answer, result.feedback) for result in results] == [
        ("one", "a", "paid a"),
        ({"two": (2,)}, "b", "paid b"),
        ("three", "c", "paid c"),
    ]
    assert (old.effects, calls) == (["b", "c"], 2)


def test_a_research_run_goes_on(old):
    result = old.improve([20])
    trials = [(trial.score, trial.outcome) for trial in result.trials]
    assert trials == [(12, "improved"), (11, "not_improved"), (15, "improved"), (20, "improved")]
    assert (result.usage["advisor"].calls, result.usage["worker"].calls) == (2, 4)
    assert Path("out/best/value.txt").read_text() == "20\n"


def evaluate(session, expected):
    """What each of these expressions gives in the session."""
    return session.send("return {" + ", ".join(f"{code!r}: {code}" for code in expected) + "}")


@same_python
def test_a_session_keeps_its_references_and_records(old):
    chat = old.session("variables")
    tea = old.Item("tea", old.Size.SMALL)
    expected = {
        "receipt": "paid session",
        "the_shop.price(item)": 300,
        "method(made)": 450,
        "tool('again')": "paid again",
        "kept['item'] == item == Item('tea', Size.SMALL)": True,
        "kept['size'] is Size.SMALL": True,
        "kept['item']": tea,
        "kept['size']": old.Size.SMALL,
        "kept['point'].y": 2,
        "kept['customer'].name": "Ada",
        "hours": {"open": [9, 17]},
    }
    assert evaluate(chat, expected) == expected
    assert old.effects == ["again"]


@same_python
def test_a_session_keeps_what_the_model_made(old):
    expected = {
        "double(4)": 8,
        "[tick(), tick()]": [2, 3],
        "[fib(30), fib.cache_info().hits]": [832040, 28],
        "[basket.size(), isinstance(basket, Basket), Basket([]).size()]": [2, True, 0],
        "[type(sold_out).__name__, str(sold_out), isinstance(sold_out, LookupError)]": ["SoldOut", "no rice", True],
        "[isinstance(failed, GaveUp), isinstance(failed, CallFailed), str(failed)]": [True, True, "too hard"],
        "failed.history[0].llm_response": "raise GiveUp('too hard')",
        "[isinstance(excuse, GiveUp), str(excuse)]": [True, "later"],
        "[isinstance(cap, Budget), isinstance(limits, Limits), isinstance(shared, scope)]": [True, True, True],
        "invoke(cap, limits, shared, task='Say it', message='return unit')": "cents",
        "[len(rows), rows[99], first_row is rows[0]]": [100, [99, "x" * 200], True],
        "int(frame['cents'].sum())": 750,
        "Path('notes/todo.txt').read_text()": "call Ada",
    }
    assert evaluate(old.session("variables"), expected) == expected
    assert old.effects == []
    assert os.listdir("granted") == []


@same_python
def test_a_session_keeps_parts_of_its_history(old):
    said = "The locker code is 4411.\n"
    expected = {
        "[len(whole), len(__history__)]": [6, 6],
        "[len(part), part[1].repl_output]": [2, said],
        "[hit.repl_output for hit in hits if hit.index == 1]": [said],
        "[entry.index, entry.repl_output]": [1, said],
        "1 in [hit.index for hit in part.search('4411')]": True,
    }
    assert evaluate(old.session("variables"), expected) == expected


def test_the_history_of_a_session_is_readable_under_any_python(old):
    history = old.session("variables").history
    assert len(history) == 5
    assert history[1].repl_output == "The locker code is 4411.\n"


def test_a_message_that_was_cut_short_goes_on_when_it_is_sent_again(old):
    assert old.session("cut-short").send(old.CUT_SHORT) == (7, "paid cut")
    assert old.effects == []


def test_a_replayed_copy_of_part_of_a_host_object_is_still_read_only(old):
    chat = old.session("cut-short")
    assert chat.send("hours['open'].append(20)\n---\nreturn hours['open']") == [9, 17]
    assert chat.history[-2].repl_exception


def test_another_message_may_follow_one_that_was_cut_short(old):
    assert old.session("cut-short").send("return total + 1, receipt") == (8, "paid cut")
    assert old.effects == []


@pytest.fixture
def server(old):
    """Ann has made four model calls, and may make two more."""
    with closing(sqlite3.connect("served.db", isolation_level=None)) as database:  # Idempotency keys last a day.
        database.execute("UPDATE invocant_journals SET updated = ? WHERE kind = 'retry'", [time.time()])
    with in_thread(old.app(calls=6)) as address:
        yield address
    store = Store.open("served.db")
    assert {store.verify(info.id).ok for info in store.list("session")} == {True}


def test_a_served_conversation_goes_on_for_its_owner_only(old, server):
    ask = {"input": "return basket[0]", "conversation": SERVED["conversation"]}
    assert server.client(old.ANN).responses.create(**ask).output_text == "tea"
    with pytest.raises(openai.NotFoundError):
        server.client(old.BOB).responses.create(**ask)


def test_a_chain_of_responses_goes_on_and_branches(old, server):
    responses = server.client(old.ANN).responses
    assert responses.retrieve(SERVED["second"]).output_text == "2"
    assert responses.create(input="return count + 10", previous_response_id=SERVED["second"]).output_text == "12"
    assert responses.create(input="return count + 10", previous_response_id=SERVED["first"]).output_text == "11"


def test_an_idempotency_key_gives_its_first_answer(old, server):
    response = old.charge_once(server.client(old.ANN))
    assert (response.id, response.output_text) == (SERVED["once"], "paid once")
    assert old.effects == []


def test_a_key_keeps_its_spending(old, server):
    responses = server.client(old.ANN).responses
    assert [responses.create(input="return 1").output_text for _ in range(2)] == ["1", "1"]
    with pytest.raises(openai.RateLimitError, match="allowance"):
        responses.create(input="return 1")


def test_an_orphaned_response_is_finished(old, server):
    response = server.ended(SERVED["orphan"], old.BOB)
    assert (response.status, response.output_text) == ("completed", "paid orphan")
    assert old.effects == []
