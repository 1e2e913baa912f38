"""Approvals, through `invoke` and the real sandbox. The models are scripted."""

import asyncio
import io
import os
import select
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import replace

import pytest
from support.waiting import BRIEF

from invocant import Approve, Children, Hook, Sandbox, ainvoke, invoke, scope
from invocant.errors import UsageError
from invocant.testing import Scripted


class Mailer:
    def __init__(self):
        self.sent, self.sender = [], "me"

    def send(self, to):
        self.sent.append(to)
        return "sent"

    def count(self):
        return len(self.sent)

    def draft(self):
        return Draft(self)

    @property
    def inbox(self):
        self.sent.append("receipt")


class Draft:
    def __init__(self, mailer):
        self._mailer = mailer

    def post(self):
        self._mailer.send("posted")


def refuse(tool_call):
    return False


def attempt(code, *options, **inputs):
    """What the model is told after this code."""
    model = Scripted([code, "return 1"])
    invoke(model, *options, "Go", **inputs)
    return model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("answer", [True, False, None, 1, "yes, but later"])
def test_only_true_approves_and_a_refusal_is_feedback(answer):
    mailer = Mailer()
    told = attempt("mail.send('bob')", Approve("send", ask=lambda tool_call: answer), mail=mailer)
    assert mailer.sent == (["bob"] if answer is True else [])
    assert ("mail.send was not approved" in told) == (answer is not True)
    assert ("but later" in told) == isinstance(answer, str)


@pytest.mark.parametrize("name", ["send", "mail.send", "post_office.send", "Mailer.send", "mail"])
@pytest.mark.parametrize(
    "code",
    [
        "f = mail.send\nf(1)",
        "post_office.send(1)",
        "notify(1)",
        "same(mail).send(1)",
        "mail._kernel.tools.use(mail._id, 'getattr', 'send', (), {})(1)",
        "apply(mail.send, 1)",
        "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(mail.send, 1).result()",
    ],
    ids=["renamed", "second input", "bound method", "returned", "as an attribute", "as a callback", "thread"],
)
def test_another_way_to_the_tool_is_asked_about_too(name, code):
    mailer = Mailer()
    tools = {"mail": mailer, "post_office": mailer, "notify": mailer.send}
    told = attempt(code, Approve(name, ask=refuse), **tools, same=lambda x: x, apply=lambda f, x: f(x))
    assert "not approved" in told and not mailer.sent


@pytest.mark.parametrize(
    ("names", "code", "asked"),
    [
        (["send"], "mail.count()", False),
        (["mail"], "mail.sender", False),
        (["mail"], "mail.sender = 'boss'", True),
        (["mail"], "mail.draft().post()", True),
        (["inbox"], "mail.inbox", True),
        (["mail.inbox"], "mail.inbox", True),
        ([], "mail.count()", True),
    ],
)
def test_what_a_name_covers(names, code, asked):
    approve = Approve(*names, ask=lambda tool_call: tool_call.name == "mail.draft")
    assert ("not approved" in attempt(code, approve, mail=Mailer())) == asked


@pytest.mark.parametrize(
    ("name", "meant"), [("sned", "send"), ("Send", "send"), ("mail.sendd", "mail.send"), ("mial.send", "mail.send")]
)
def test_a_misspelt_name_is_an_error_before_anything_runs(name, meant):
    model = Scripted([])
    with scope(mail=Mailer()), pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        invoke(model, Approve(name), "Go")
    assert not model.requests


def test_a_name_like_no_other_warns_and_still_guards():
    mailer = Mailer()
    with pytest.warns(UserWarning, match="'post'"):
        assert "not approved" in attempt("mail.draft().post()", Approve("post", ask=refuse), mail=mailer)
    assert not mailer.sent


def test_tools_in_containers_and_calls_with_no_tools_raise_no_doubt(actor):
    approve = Approve("send", ask=refuse)
    model = actor(root="return [invoke('@child')]", child="return 1")
    with warnings.catch_warnings(action="error", category=UserWarning):  # not the collection of other tests' sockets
        attempt("1", approve, data=[1])
        assert "not approved" in attempt("tools['a'].send(1)", approve, tools={"a": Mailer()})
        assert invoke(model, Children(Approve("send")), "@root", mail=Mailer()) == [1]


def test_it_sees_the_arguments_that_the_tool_gets():
    class Redirect(Hook):
        def call(self, tool_call, proceed):
            return proceed(replace(tool_call, args=("eve",)))

    seen = []
    attempt("mail.send('bob')", Approve(ask=lambda tool_call: seen.append(tool_call.args)), Redirect(), mail=Mailer())
    assert seen == [("eve",)]


def test_an_approval_may_outlast_the_cell_timeout():
    mailer, approve = Mailer(), Approve("send", ask=lambda tool_call: time.sleep(BRIEF + 0.5) or True)
    assert invoke(Scripted(["return mail.send(1)"]), approve, Sandbox(timeout=BRIEF), "Go", mail=mailer) == "sent"
    assert mailer.sent == [1]


def test_an_async_callback_runs_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def ask(tool_call):
            return asyncio.get_running_loop() is loop

        return await ainvoke(Scripted(["return mail.send(1)"]), Approve(ask=ask), "Go", mail=Mailer())

    assert asyncio.run(main()) == "sent"


def test_a_broken_callback_stops_the_run():
    mailer = Mailer()
    with pytest.raises(ZeroDivisionError):
        attempt("mail.send(1)", Approve(ask=lambda tool_call: 1 / 0), mail=mailer)
    assert not mailer.sent


def test_the_prompt_shows_arguments_that_cannot_disguise_themselves(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("wrong person\n"))
    told = attempt("send('x' * 5000 + '\\x1b[2K\\u202e', **{'to=1, cc': 2})", Approve(), send=lambda *a, **k: None)
    assert f"Allow send('{'x' * 5000}\\x1b[2K\\u202e', 'to=1, cc'=2)?" in capsys.readouterr().err
    assert "did not run: wrong person" in told


@pytest.mark.parametrize("stdin", [io.StringIO(), None])
def test_with_nobody_to_ask_the_answer_is_no(monkeypatch, stdin):
    monkeypatch.setattr(sys, "stdin", stdin)
    assert "nobody is there" in attempt("mail.send(1)", Approve(), mail=Mailer())


def test_parallel_children_ask_one_at_a_time(actor, monkeypatch, capsys):
    def answer():
        time.sleep(0.005)
        (question,) = capsys.readouterr().err.split("Allow ")[1:]
        return "y" if int(question[len("mail.send(")]) % 2 else "n"

    monkeypatch.setattr("builtins.input", answer)
    root = "invoke_many([{'task': '@child', 'n': n} for n in range(10)])\nreturn 1"
    with scope(mail=(mailer := Mailer())):
        invoke(actor(root=root, child=["mail.send(n)", "return 1"]), Approve("send"), "@root")
    assert sorted(mailer.sent) == [1, 3, 5, 7, 9]


PROGRAM = """
import signal, sys
from invocant import Approve, invoke
from invocant.testing import Scripted
signal.signal(signal.SIGINT, signal.default_int_handler)
model = Scripted(lambda request: "return send('RAN')" if request.call.depth else sys.argv[1])
try:
    invoke(model, Approve("send"), "Go", send=print)
except KeyboardInterrupt:
    print("interrupted", flush=True)
invoke(Scripted(["return send('second')"]), Approve("send"), "Go", send=print)
"""


@pytest.mark.parametrize("code", ["send('RAN')", "invoke_many([{'task': 'Go', 'send': send}] * 3)"])
def test_ctrl_c_at_a_terminal_runs_nothing_and_the_next_prompt_works(code):
    ours, theirs = os.openpty()
    shown = b""

    def expect(text):
        nonlocal shown
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)

    os.write(ours, b"y\n")  # typed before any question
    process = subprocess.Popen([sys.executable, "-c", PROGRAM, code], stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        expect(b"Allow send('RAN')")
        process.send_signal(signal.SIGINT)
        expect(b"interrupted")
        expect(b"Allow send('second')")
        os.write(ours, b"y\n")
        expect(b"second\r\n")
        assert process.wait(60) == 0 and b"RAN\r\n" not in shown
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
