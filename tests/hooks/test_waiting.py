"""A stored call that waits for a person lets go of everything, and goes on as if it had not."""

import asyncio
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.script import by_task
from support.threads import in_new_thread
from support.waiting import until

from invocant import Agent, Approve, AskLater, Hook, Run, Sandbox, ainvoke, ask_user, invoke, invoke_many, scope
from invocant.core import suspension
from invocant.errors import GaveUp, Suspended, UsageError
from invocant.hooks.pending import answer, answer_in_words, decline, pending
from invocant.journal.store import Store
from invocant.testing import Scripted

POOL = "from concurrent.futures import ThreadPoolExecutor as Pool\n"
THREAD = "from threading import Thread\nimport time\n"


class Program:
    """One stored call, which can be made again. `send` needs approval, and `note` does not."""

    def __init__(self, store):
        self.store = Store.open(store)
        self.sent, self.notes = [], []

    def script(self, scripts, *options, **inputs):
        self.model = Scripted(by_task(scripts if isinstance(scripts, dict) else {"main": scripts}))
        self.options, self.inputs = (AskLater(), *options), inputs
        return self

    def __call__(self):
        tools = scope(send=self.sent.append, note=self.notes.append, ask_user=ask_user)
        run = Run("job", store=self.store)
        return invoke(run, self.model, Approve("send"), tools, *self.options, task="main", **self.inputs)

    def suspended(self):
        with pytest.raises(Suspended) as caught:
            self()
        assert {question.id for question in caught.value.questions} == {one.id for one in pending(self.store)}
        return caught.value.questions

    def answered(self, *values):
        for value in values:
            (question,) = self.suspended()
            assert answer(self.store, question.id, value)
        return self()

    def answered_in_place(self, monkeypatch, value=True):
        """The answer comes only after the call has had the chance to let go."""
        looks = []
        look = suspension.questions.has_ended
        monkeypatch.setattr(suspension, "POLL", 0.01)
        monkeypatch.setattr(suspension.questions, "has_ended", lambda *args: looks.append(1) or look(*args))
        with ThreadPoolExecutor() as pool:
            result = pool.submit(self)
            until(lambda: len(looks) > 40 or result.done())
            assert not result.done(), result.result()
            (question,) = pending(self.store)
            answer(self.store, question.id, value)
            return result.result()


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "store.db")


def test_a_waiting_call_holds_nothing_and_goes_on_without_repeating_anything(store_url):
    program = Program(store_url).script(["note('first')", "note(1); send('hi'); return 'sent'"])
    (question,) = program.suspended()
    assert (question.subject, question.call, question.schema) == ("job", "send('hi')", None)
    info = program.store.info("job")
    assert (info.meta["status"], info.live, program.sent) == ("waiting", False, [])
    assert program.suspended() == [question]
    assert answer(store_url, question.id, True) and not answer(store_url, question.id, False)
    assert program() == program() == "sent"
    assert (program.notes, program.sent, len(program.model.requests)) == (["first", 1], ["hi"], 2)
    assert program.store.list("approval") == [] and program.store.verify("job").ok


def test_a_suspension_leaves_no_process_or_thread(program):
    def count():
        return len(psutil.Process().children(recursive=True)) + psutil.Process().num_threads()

    program.script(["send(1)"]).suspended()
    before = count()
    for _ in range(8):
        program.suspended()
    until(lambda: count() <= before + 2)  # spare sandboxes come and go


def test_siblings_finish_what_they_can_first(program):
    scripts = {
        "main": ["return invoke_many([{'task': name} for name in ('a', 'b', 'slow', 'busy', 'deep')])"],
        "a": ["send('a'); return 1"],
        "b": ["send('b'); return 2"],
        "slow": ["import time\ntime.sleep(0.5); note('slow')", "return 3"],
        "busy": ["total = sum(i for i in range(5_000_000)); note('busy')", "return 4"],
        "deep": ["n = invoke('deeper')\nreturn n"],
        "deeper": ["return ask_user('How many?', int)"],
    }
    questions = {question.call[:9]: question.id for question in program.script(scripts).suspended()}
    assert sorted(program.notes) == ["busy", "slow"] and len(questions) == 3
    asked = len(program.model.requests)
    answer(program.store, questions["send('b')"], True)
    assert len(program.suspended()) == 2 and program.sent == ["b"]
    answer(program.store, questions["send('a')"], True)
    assert program.answered("5") == [1, 2, 3, 4, 5]
    assert (len(program.notes), program.sent, len(program.model.requests)) == (2, ["b", "a"], asked)


@in_new_thread
def test_a_tool_in_flight_beside_the_question_is_waited_for(program):
    def slow():
        until(lambda: pending(program.store))
        threading.Event().wait(0.5)
        program.notes.append("slow")
        return "known"

    code = f"{POOL}with Pool() as p: a, b = p.submit(slow), p.submit(send, 1)"
    program.script([f"{code}\nreturn a.result()"], slow=slow)
    assert program.answered(True) == "known" and (program.notes, program.sent) == (["slow"], [1])


def test_a_thread_that_never_rests_does_not_keep_the_call(program, monkeypatch):
    monkeypatch.setattr(suspension, "PATIENCE", 0.2)
    code = f"{THREAD}(t := Thread(target=send, args=[1])).start()\nwhile t.is_alive(): time.sleep(0.01)"
    assert program.script([f"{code}\nreturn 2"]).answered(True) == 2 and program.sent == [1]


class Order:
    total = 5

    def __enter__(self):
        return None

    def __exit__(self, *error):
        return None


NOT_REPLAYABLE = {
    "it wrote a file": {"main": ["open(folder + '/log', 'a').write('x')\nsend(1); return 1"]},
    "an earlier cell of its sub-call wrote a file": {
        "main": ["n = invoke('child', folder=folder)\nreturn n"],
        "child": ["with open(folder + '/log', 'a') as log: n = log.write('x')", "send(1); return n"],
    },
    "the checkpoint lacks a variable": {
        "main": [
            "Path(folder, 'log').write_text('x')\nones = (1 for _ in 'a')",
            "send(1); return next(ones)",
        ]
    },
    "it holds a tool's object": {"main": ["found = find()\nsend(1); return found.total - 4"]},
    "it is in a block": {"main": ["with order: send(1)\nreturn 1"]},
    "it has read from an iterator": {"main": ["next(numbers); send(1); return next(numbers)"]},
    "its threads have raced": {"main": [f"{THREAD}(t := Thread()).start(); t.join(); send(1); return 1"]},
    "its arguments come out otherwise": {"main": ["note(os.getpid()); send(1); return 1"]},
    "an earlier cell prints otherwise": {"main": ["n = 1; print(os.getpid())", "send(1); return n"]},
    "a finished sub-call prints otherwise": {
        "main": ["n = invoke('child'); send(1); return n"],
        "child": ["print(os.getpid()); return 1"],
    },
    "a tool made the call": {"main": ["return helper()"], "child": ["send(1); return 1"]},
}


@pytest.mark.parametrize("scripts", NOT_REPLAYABLE.values(), ids=NOT_REPLAYABLE)
def test_what_a_replay_could_not_bring_back_waits_in_place(program, scripts, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    inputs = {"find": lambda: Order(), "order": Order(), "numbers": iter([0, 1]), "helper": lambda: invoke("child")}
    program.script(scripts, Sandbox(write=[folder]), folder=str(folder), **inputs)
    assert program.answered_in_place(monkeypatch) == 1 and program.sent == [1]
    assert len(program.model.requests) == sum(map(len, scripts.values())) and len(program.notes) < 2
    assert [path.read_text() for path in folder.iterdir()] in ([], ["x"])


def test_an_act_before_a_checkpoint_and_an_object_let_go_of_keep_nothing(program, tmp_path):
    log = tmp_path / "out" / "log"
    log.parent.mkdir()
    cells = [
        f"n = Path({str(log)!r}).write_text('x')",
        "total = find().total; send(1); return n + total",
    ]
    program.script(cells, Sandbox(write=[log.parent]), find=lambda: Order())
    assert program.answered(True) == 6 and log.read_text() == "x"


def test_arguments_that_differ_on_resume_are_asked_about_again_and_then_waited_for(program, monkeypatch):
    class Stamp(Hook):
        def call(self, tool_call, proceed):
            tool_call.args = (uuid.uuid4().hex,)
            return proceed(tool_call)

    (first,) = program.script(["send(1); return 1"], Stamp()).suspended()
    answer(program.store, first.id, True)
    assert program.answered_in_place(monkeypatch) == 1
    assert len(program.sent) == 1 and program.sent[0] not in first.call and program.store.list("approval") == []


def test_an_answer_fits_a_host_object_that_has_moved(program):
    program.script(["send([order, {'a', 'b', 'c'}]); return 1"], order=(first := Order()))
    (question,) = program.suspended()
    assert question.call.endswith("{'a', 'b', 'c'}])") and hex(id(first)) in question.call
    answer(program.store, question.id, True)
    program.inputs["order"] = Order()
    assert program() == 1


def test_a_cell_that_goes_another_way_is_not_given_the_approval(program, tmp_path):
    (amount := tmp_path / "amount").write_text("1")
    program.script([f"send(open({str(amount)!r}).read())", "return 'told'"], Sandbox(read=[amount]))
    answer(program.store, program.suspended()[0].id, True)
    amount.write_text("1000")
    assert program() == "told" and program.sent == [] and program.store.list("approval") == []
    feedback = program.model.requests[-1].messages[-1]["content"]
    assert "did something different" in feedback and "did happen" not in feedback


def test_each_of_two_guards_is_asked_once(program):
    assert program.script(["send(1); return 2"], Approve()).answered(True, True) == 2 and program.sent == [1]


@pytest.mark.parametrize("retry", [False, True])
def test_neither_a_hook_nor_model_code_can_swallow_a_suspension(program, retry):
    class Stubborn(Hook):
        def invoke(self, call, proceed):
            try:
                return proceed(call)
            except Exception:
                return proceed(call) if retry else "fallback"

    program.script(["note(0)\ntry: send(1)\nexcept BaseException: note('caught')\nreturn 2"], Stubborn())
    assert program.answered(True) == 2 and (program.notes, program.sent) == ([0], [1])


def test_a_batch_asks_all_its_questions_before_it_is_suspended(program):
    model = Scripted(lambda request: "if n == 0: raise GiveUp('no')\nif n % 2: send(n)\nreturn n")

    def batch(**more):
        options = Run("job", store=program.store), model, AskLater(), Approve("send")
        return invoke_many([{"n": n} for n in range(6)], *options, concurrency=2, send=program.sent.append, **more)

    with pytest.raises(Suspended, match="3 of 6 calls") as caught:
        batch()
    assert caught.value.results[2::2] == [2, 4]
    for question in caught.value.questions:
        answer(program.store, question.id, True)
    failure, *results = batch(return_exceptions=True)
    assert isinstance(failure, GaveUp) and results == [1, 2, 3, 4, 5]
    assert (sorted(program.sent), len(model.requests)) == ([1, 3, 5], 6)


def test_a_program_that_catches_a_suspension_keeps_the_question(program):
    def loop():
        results = []
        with Run("job", store=program.store), AskLater(), Approve("send"), Scripted(lambda _: "send(n); return n"):
            for n in 1, 2:
                try:
                    results.append(invoke(n=n, send=program.sent.append))
                except Suspended:
                    results.append(None)
        return results, program.store.info("job").meta["status"]

    assert loop() == ([None, None], "waiting")
    first, second = pending(program.store)
    answer(program.store, second.id, True)
    assert loop() == ([None, 2], "waiting")
    answer(program.store, first.id, True)
    assert loop() == ([1, 2], "finished") and program.sent == [2, 1]


def test_a_session_goes_on_with_the_same_message_and_drops_the_question_for_another(program):
    model = Scripted(["x = 1\nreturn 'ok'", "return x + ask_user('How many?', int)", "ask_user('Well?')", "return x"])
    session = Agent(model, AskLater(), ask_user=ask_user).session("chat", store=program.store, owner="ann")
    session.send("Start")
    with pytest.raises(Suspended, match="How many"):
        session.send("Add")
    (question,) = pending(program.store, owner="ann")
    assert not answer(program.store, question.id, 2, owner="bob") and answer(program.store, question.id, 2, owner="ann")
    assert session.send("Add") == 3
    with pytest.raises(Suspended) as caught:
        session.send("Again")
    assert session.send("Never mind") == 1 and not answer(program.store, caught.value.questions[0].id, "late")


def test_a_fork_of_a_waiting_session_asks_for_itself_and_lets_go(program):
    agent = Agent(Scripted(["send(1); return 2"]), AskLater(expires=30), Approve("send"), send=program.sent.append)
    session = agent.session("first", store=program.store)
    with pytest.raises(Suspended):
        session.send("Go")
    fork = session.fork("second")
    with pytest.raises(Suspended) as caught:
        fork.send("Go")
    assert answer(program.store, caught.value.questions[0].id, True)
    assert (fork.send("Go"), program.sent) == (2, [1])
    assert [question.subject for question in pending(program.store)] == ["first"]


def test_deleting_a_session_leaves_none_of_its_questions(program):
    session = Agent(Scripted(["ask_user('Well?')"]), AskLater(), ask_user=ask_user).session(store=program.store)
    with pytest.raises(Suspended):
        session.send("Ask")
    session.delete()
    assert program.store.list() == []


TYPED = {
    "str": ("fine", "'fine'", 5),
    "int": ("12", "12", "twelve"),
    "bool": (False, "False", "perhaps"),
    "['S', 'M']": ("M", "'M'", "XL"),
    "datetime.date": ("2030-01-31", "datetime.date(2030, 1, 31)", "2030-02-31"),
    "decimal.Decimal": (19.99, "Decimal('19.99')", "much"),
    "list[int] | None": ([1, "2"], "[1, 2]", [True]),
    "Visit": ({"name": "Zoë", "guests": 2}, "Visit(name='Zoë', guests=2)", {"guests": 2}),
}


def test_an_answer_has_the_type_that_was_asked_for(program):
    setup = "import dataclasses, datetime, decimal\n"
    setup += "@dataclasses.dataclass\nclass Visit:\n    name: str\n    guests: int = 0"
    ask = f"{POOL}kinds = [{', '.join(TYPED)}]\n"
    ask += "return list(Pool(10).map(lambda n: repr(ask_user(str(n), kinds[n])), range(len(kinds))))"
    questions = sorted(program.script([setup, ask]).suspended(), key=lambda question: question.question)
    assert questions[3].schema["enum"] == ["S", "M"]
    for question, (right, _, wrong) in zip(questions, TYPED.values(), strict=True):
        with pytest.raises(UsageError, match="does not fit"):
            answer(program.store, question.id, wrong)
        assert answer(program.store, question.id, right)
    assert program() == [shown for _, shown, _ in TYPED.values()]


def test_an_amount_keeps_its_digits_and_a_number_is_no_date(program):
    code = "from datetime import date, datetime\nfrom decimal import Decimal\n"
    code += "return [str(ask_user('?', kind)) for kind in (Decimal, Decimal | None, date | datetime)]"
    program.script([code])
    long = "12345678901234567.89"
    for wrong, right in ("1e99999", "19.90"), (float(long), long), ("2030", "2030-01-31"):
        (question,) = program.suspended()
        with pytest.raises(UsageError, match="does not fit"):
            answer(program.store, question.id, wrong)
        assert answer_in_words(program.store, question.id, right)
    assert program() == ["19.90", long, "2030-01-31"]


def test_a_question_that_nobody_could_answer_is_feedback(program):
    tries = "errors = []\nfor args in [(' ',), ('x' * 30_000,), ('?', []), ('?', open), ('?', {'$ref': 'x'})]:\n"
    tries += "    try: ask_user(*args)\n    except (TypeError, ValueError): errors.append(1)\nreturn len(errors)"
    assert program.script([tries])() == 5 and pending(program.store) == []


CATCH = "try: {}\nexcept Exception as error: return f'{{type(error).__name__}}: {{error}}'"


@pytest.mark.parametrize(
    ("code", "told"),
    [("send(1)", "Reject: send was not approved, and did not run: "), ("ask_user('Well?')", "TimeoutError: ")],
)
def test_a_question_expires(program, code, told, monkeypatch):
    (question,) = program.script([CATCH.format(code)], AskLater(expires=3600)).suspended()
    assert program.suspended()[0].expires == question.expires == pytest.approx(question.created + 3600, abs=60)
    clock = type("Later", (), {"time": lambda: question.expires, "monotonic": suspension.time.monotonic})
    monkeypatch.setattr(suspension.questions, "time", clock)
    assert pending(program.store) == [] and not answer(program.store, question.id, True)
    assert program() == told + "nobody answered in time" and program.sent == []


def test_a_question_is_announced_once_and_can_be_declined(program):
    heard = []
    program.script([CATCH.format("ask_user('Your age?', int)")], AskLater(notify=heard.append), Approve())
    assert program.suspended() == program.suspended() == heard
    assert decline(program.store, heard[0].id, "private")
    assert program() == "Reject: the user did not answer: private"


def test_an_async_notify_runs_on_the_callers_loop(program):
    heard = []

    async def notify(question):
        heard.append((question.question, asyncio.get_running_loop()))

    async def main():
        with pytest.raises(Suspended), Run("job", store=program.store), AskLater(notify=notify):
            await ainvoke(Scripted(["ask_user('Well?')"]), ask_user=ask_user)
        assert heard == [("Well?", asyncio.get_running_loop())]

    asyncio.run(main())


def test_an_approval_takes_only_true_or_false(program):
    (question,) = program.script(["send(1)"]).suspended()
    with pytest.raises(UsageError, match="true or false"):
        answer(program.store, question.id, "no")


def test_without_ask_later_the_terminal_is_asked_until_the_answer_fits(monkeypatch, capsys):
    reading, writing = os.pipe()
    os.write(writing, b"many\n7\n")
    os.close(writing)
    with open(reading) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        model = Scripted(["n = ask_user('How many?\\x1b', int)\ntry: ask_user('Why?')\nexcept Reject: return n"])
        assert invoke(model, ask_user=ask_user) == 7
    assert capsys.readouterr().err.count(r"How many?\x1b [a whole number]") == 2


def test_ask_later_without_a_store_is_refused_before_any_request():
    with pytest.raises(UsageError, match="Give it a Run"):
        invoke(Scripted([]), AskLater(), "Go")
