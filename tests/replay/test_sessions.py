import asyncio
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.script import play

from invocant import Agent, Budget, MessageId, Run, errors, scope
from invocant.journal.reading import status
from invocant.journal.store import Store
from invocant.testing import Scripted


# The message is the code, so that each test reads as what the model does.
def obey(request):
    return request.call.inputs["message"] if not request.call.turns else "raise GiveUp(__history__[-1].repl_exception)"


@pytest.fixture
def session(store):
    return Agent(Scripted(obey)).session("s", store=store)


def test_an_agent_is_invoke_with_presets():
    agent = Agent(model := Scripted(lambda _: "return a + b"), "Be brief.", int, a=1, b=2)
    assert (agent("Add"), agent(float, b=5), asyncio.run(agent.ainvoke(a=0))) == (3, 6.0, 2)
    assert all(words in model.requests[0].messages[-1]["content"] for words in ("Be brief.", "Add"))


def test_variables_functions_and_history_last_across_processes(store_url):
    first = """
import math, xml.dom.minidom, random
from collections import Counter
r, g, log = 9, (i for i in [1]), []
same = log
def root(): return math.sqrt(r)
def counter():
    n = 0
    def up():
        nonlocal n
        n += 1
    return up, lambda: n
up, read = counter()
class Box:
    def get(self): return r
box = Box()
random.seed(1)
open('kept.txt', 'w').write('file')
return 'ok'
"""
    program = "import sys; from invocant import Agent; from invocant.testing import Scripted\n"
    program += "print(Agent(Scripted([sys.argv[2]])).session('s', store=sys.argv[1]).send('The code is 4711'))"
    assert subprocess.check_output([sys.executable, "-c", program, str(store_url), first], text=True) == "ok\n"
    second = """
import inspect
before = root()
r = 16
up(), log.append(1), xml.dom.minidom.Node
found = __history__.search('what was the code')[0].repl_output
return before, root(), read(), same, box.get(), random.random(), open('kept.txt').read(), found, inspect.getsource(root)
"""
    model = Scripted([second])
    *values, found, source = Agent(model).session("s", store=store_url).send("Go on")
    assert values == [3.0, 4.0, 1, [1], 16, random.Random(1).random(), "file"]
    assert "4711" in found
    assert source == "def root(): return math.sqrt(r)\n"
    assert "could not be restored: g." in model.requests[0].messages[-1]["content"]
    assert "4711" in model.requests[0].messages[-3]["content"]


def test_two_messages_that_arrive_together_run_in_turn(store_url):
    agent = Agent(Scripted(obey), wait=time.sleep)
    agent.session("s", store=store_url).send("log = []\nreturn 0")

    def send(n):
        return agent.session("s", store=store_url).send(f"log.append({n})\nwait(0.05)\nlog.append({n})\nreturn {n}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [0, 1, 2, 3]
    log = agent.session("s", store=store_url).send("return log")
    assert (log[::2], sorted(log[::2])) == (log[1::2], [0, 1, 2, 3])


def test_the_prompt_stays_bounded_and_old_messages_can_be_found(store):
    model = Scripted(
        lambda r: "return __history__.search('zebra')[0].repl_output if 'Find' in message else 1", context_window=2500
    )
    session = Agent(model, "Standing order.").session("s", store=store)
    for n in range(60):
        session.send(f"{'zebra' if n == 3 else 'horse'} {n} " + "filler " * 30)
    assert session.send("Find it").startswith("User: zebra 3")
    for request in model.requests:
        text = "".join(message["content"] for message in request.messages)
        assert len(text) < 2500 * 4
        assert text.count("Standing order.") == text.count(request.call.inputs["message"]) == 1
        assert [m["role"] for m in request.messages[1:]] == ["user", "assistant"] * (len(request.messages) // 2 - 1) + [
            "user"
        ]
    assert len(session.history) == 122


def test_inputs_last_and_presets_are_given_again_only_when_they_change(store, tmp_path):
    (file := tmp_path / "file").write_text("text")
    session = Agent(Scripted(obey), scope(shared=1), notes=[], tool=lambda: 1).session("s", store=store)
    session.send("notes.append(1)\nreturn 0", file=file, once=lambda: 2)
    assert session.send("return notes, file.read_text(), once(), tool()") == ([1], "text", 2, 1)
    later = Agent(Scripted(obey), scope(shared=2), notes=[], tool=lambda: 3).session("s", store=store)
    assert later.send("return notes, shared, tool()") == ([1], 2, 3)
    with pytest.raises(errors.GaveUp, match="DeadReference"):
        later.send("once()")


def test_an_object_from_one_message_is_not_taken_for_that_of_the_next(session):
    session.send("first = who\nreturn 0", who=lambda: "ada")
    assert session.send("return first(), who()", who=lambda: "bob") == ("ada", "bob")


def test_a_hand_over_does_not_cost_a_session_its_variables(store):
    session = Agent(Scripted(["x = 1\nreturn invoke('a')", "return 2", "return x"])).session("s", store=store)
    assert [session.send("one"), session.send("two")] == [2, 1]


@pytest.mark.parametrize(
    "make", [lambda n: random.Random(1).randbytes(n), lambda n: [[i * 0.7] for i in range(n // 10)]]
)
def test_an_unchanged_large_input_is_stored_once(store, make):
    data = make(2_000_000)
    session = Agent(Scripted(obey), data=data).session("s", store=store)
    session.send("part = data[5]\nreturn 0")
    for _ in range(3):
        assert session.send("return len(data), part is data[5]") == (len(data), True)
    with sqlite3.connect(store) as connection:
        assert (
            connection.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()[0]
            < 3e6
        )


def test_a_large_input_that_was_changed_is_kept_as_changed(session):
    session.send("data[7][0] = 'new'\nreturn 0", data=[[n] for n in range(50_000)])
    assert session.send("return data[7], len(data)") == (["new"], 50_000)


def test_a_message_that_was_cut_short_goes_on_when_sent_again(store):
    sent = []
    agent = Agent(Scripted(["x = send()", "return x", "return 'new'"]), send=lambda: sent.append(1) or 5)
    with pytest.raises(errors.BudgetExceeded):
        agent.session("s", store=store).send("Do it", Budget(calls=1))
    assert agent.session("s", store=store).send("Do it", budget := Budget(calls=2)) == 5
    assert (sent, budget.spent.calls) == ([1], 2)
    assert agent.session("s", store=store).send("Do it", Budget(calls=1)) == "new"


def test_another_message_after_one_that_was_cut_short_is_told_what_happened(store):
    model = Scripted(["kept = 1", "lost = send()\nkept += invoke('a')", "return kept, 'lost' in dir()"])
    session = Agent(model, send=lambda: 1).session("s", store=store)
    with pytest.raises(errors.BudgetExceeded):
        session.send("One", Budget(calls=2))
    assert session.send("Two") == (1, False)
    assert all(words in model.requests[-1].messages[-1]["content"] for words in ("send (1x)", "Do not go on with it"))


def test_a_cached_helper_lasts(session):
    session.send(
        "import functools\n@functools.cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nreturn 0"
    )
    assert session.send("return fib(80)") == 23416728348467685


def test_a_named_message_is_answered_once(session):
    session.send("n = 0\nreturn n")
    assert [session.send("n += 1\nreturn n", MessageId(id)) for id in "aab"] == [1, 1, 2]


def test_sessions_are_listed_forked_and_really_deleted(session, store):
    session.send("xs = ['confidential']\nreturn 0")
    fork = session.fork("copy")
    assert [fork.send("xs.append(1)\nreturn len(xs)"), session.send("return len(xs)")] == [2, 1]
    assert [info.id for info in session.agent.sessions(store=store)] == ["copy", "s"]
    session.delete()
    assert fork.send("return xs") == ["confidential", 1]
    assert Store.open(store).verify("copy").ok
    fork.delete()
    assert not session.agent.sessions(store=store)
    assert not any(b"confidential" in file.read_bytes() for file in store.parent.iterdir())


def test_another_owners_session_is_refused(store):
    agent = Agent(Scripted(obey))
    agent.session("s", store=store, owner="ada").send("return 1")
    with pytest.raises(errors.UsageError, match="another owner"):
        agent.session("s", store=store, owner="bob").send("return 1")


def test_a_session_forked_while_it_runs_is_listed_as_idle(session):
    session.send("fork()\nreturn 1", fork=lambda: session.fork("copy") and None)
    assert [status(session.store.info(id)) for id in (session.id, "copy")] == ["finished", "idle"]


@pytest.mark.parametrize("reach", ["sessions(store=where)", "session('s', store=where)", "inputs", "options"])
def test_model_code_can_only_call_an_agent_that_it_is_given(store, reach):
    helper = Agent(Scripted(["return x + 1"]))
    result, seen = play([f"helper.{reach}", "return helper('Add one', x=1)"], helper=helper, where=str(store))
    assert result == 2 and "helper(task" in seen[0] and "session" not in seen[0]
    assert "no public attribute" in seen[1] and not store.exists()


def test_model_code_can_only_send_to_a_session_that_it_is_given(session):
    result, seen = play(["talk.delete()", "talk.store", "return talk.send('return 3')"], talk=session)
    assert result == 3 and all("no public attribute" in feedback for feedback in seen[1:])


@pytest.mark.parametrize("use", [lambda s: s.history, lambda s: s.fork(), lambda s: s.delete(), lambda s: s.send("x")])
def test_a_session_reaches_neither_a_run_nor_another_owners_session(store, use):
    agent = Agent(Scripted(lambda _: "return 1"))
    agent(Run("job", store=store))
    agent.session("hers", store=store, owner="a").send("Hi")
    with pytest.raises(errors.UsageError, match="is a run"):
        use(agent.session("job", store=store))
    with pytest.raises(errors.UsageError, match="another owner"):
        use(agent.session("hers", store=store, owner="b"))
    assert {info.id for info in Store.open(store).list()} == {"job", "hers"}
