"""What the model is told after an error, and what the user is told of a missing grant."""

import socket
import subprocess
import sys

import pandas as pd
import pytest
from support.script import feedback_on, play

from invocant import Agent, NoSandbox, Run, Sandbox, errors, invoke, invoke_many
from invocant.testing import Scripted


def price(item: str) -> int:
    return {"tea": 3, "rice": 2}[item]


def error_of(code, *options, **inputs):
    """The error and its advice, without the rest of the message."""
    model = Scripted([code, "return __history__[0].repl_exception"])
    return invoke(model, *options, **inputs)


def advice_on(code, *options, **inputs):
    lines = [line for line in error_of(code, *options, **inputs).split("\n") if not line.startswith("line ")]
    return "\n".join(lines[1:])


def follow(request):
    """A model that does what the advice says."""
    told = request.messages[-1]["content"].partition("To get it back: ")[2]
    return told.partition("\n")[0] + "\nreturn price('rice') + sum([1])"


@pytest.mark.parametrize("where", [Sandbox, NoSandbox])
@pytest.mark.parametrize(
    "code",
    [
        "price = price('tea')\nprice('rice')",
        "for price in [1]: pass\ndef f():\n    return price('rice')\nf()",
        "del price\nprice('rice')",
        "sum = sum([1, 2])\nsum([3])",
    ],
)
def test_advice_on_an_overwritten_name_brings_it_back(code, where):
    assert invoke(Scripted([code, follow]), where(), price=price) == 3


def test_a_preset_that_an_earlier_message_overwrote_can_be_got_back(tmp_path):
    agent = Agent(Scripted(["price = price('tea')\nreturn price", "return 0", "price('rice')", follow]), price=price)
    answers = [agent.session("s", store=tmp_path / "s.db").send(text) for text in ("Tea?", "Hm.", "Rice?")]
    assert answers == [3, 0, 3]


@pytest.mark.parametrize(
    "code",
    [
        "rows = rows[:1]\nrows + 1",
        "rows = dict(enumerate(rows))\nrows[9]",
        "def f(rows):\n    return rows()\nf(1)",
        "rows = 1\nlen(5)",
    ],
)
def test_an_input_is_not_blamed_for_other_errors(code):
    assert "overwritten" not in error_of(code, rows=[1, 2])


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("503, try again"),
        KeyError("id"),
        ValueError("invalid literal for int()"),
        PermissionError(13, "No", "/a"),
    ],
)
def test_a_tools_error_is_shown_as_it_is(error):
    def fetch():
        raise error

    assert error_of("fetch()", fetch=fetch) == f"line 1: fetch()\n{type(error).__name__}: {error}"
    assert "same code" not in feedback_on("fetch()", fetch=fetch)


@pytest.mark.parametrize("code", ["refund(7)['total']", "refund(7)\ntextwrap.dedent('')", "refund(7)\n1 / 0"])
def test_feedback_never_advises_another_call(code):
    advice = advice_on(code, refund=lambda order: {"sum": 5})
    assert "refund" not in advice.removesuffix("These calls had finished before that, and stay done: refund (1x).")
    assert "again" not in advice


def test_an_error_in_a_loop_says_which_calls_had_finished():
    def refund(order):
        if order == 3:
            raise RuntimeError("503, nothing was paid")

    assert error_of("for n in range(1, 9): refund(n)", refund=refund).endswith("stay done: refund (2x).")


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("textwrap.dedent('')", "import textwrap"),
        ("len(bob)", "'bob'"),
        ("len(token)", "no variable token"),
        ("NoSuchRegression()", "imported or defined"),
        ("final_answer(1)", "`return`"),
        ("d = {'sum': 1}\nd['total']", "['sum']"),
        ("table['Age']", "['age', 'name']"),
        ("table.groupby('Age')", "['age', 'name']"),
        ("d = dict.fromkeys(range(10**5))\nd[-1]", "...]"),
        ("int('3.5')", "do not convert"),
    ],
)
def test_advice_fits_the_error(code, advice):
    assert advice in advice_on(code, table=pd.DataFrame({"age": [1], "name": ["a"]}))


@pytest.mark.parametrize(
    "code",
    [
        "1 / 0",
        "[1] * 1.5",
        "x = (1,",
        "raise EOFError('the archive ends early')",
        "raise RuntimeError('not enough values to unpack')",
        "'EOFError: EOF when reading a line' + None",
    ],
)
def test_there_is_no_advice_where_none_is_known_to_be_right(code):
    assert advice_on(code) == ""


def test_an_errors_own_text_is_never_taken_for_a_cause():
    text = 'x\n[causes] [["network"]]'
    assert error_of("raise ValueError(text)", text=text).endswith(f"ValueError: {text}")


def test_an_error_comes_after_the_output_so_far_and_a_quoted_input_is_shortened():
    told = feedback_on("print('so far')\nfloat('x' * 9000)")
    assert told.index("so far") < told.index("ValueError")
    assert len(told) < 1500


@pytest.fixture
def port():
    """One of our own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("code", "grant"),
    [
        ("import subprocess\nsubprocess.run(['true'])", "subprocess=True"),
        ("import multiprocessing\nmultiprocessing.Pool(1)", "subprocess=True"),
        ("os.system('true')", "subprocess=True"),
        ("import socket\nsocket.create_connection(('127.0.0.1', port))", "network=True"),
        ("import urllib.request\nurllib.request.urlopen(f'http://localhost:{port}')", "network=True"),
        ("import httpx\nhttpx.get(f'http://127.0.0.1:{port}')", "network=True"),
        ("open(other).read()", "read=..."),
        ("pl.read_csv(other)", "read=..."),
        ("given.write_text('a')", "but not write it"),
    ],
)
def test_a_missing_grant_is_named_to_the_model(code, grant, port, tmp_path):
    for name in ("given.csv", "other.csv"):
        (tmp_path / name).write_text("a\n1\n")
    told = feedback_on(code, port=port, given=tmp_path / "given.csv", other=str(tmp_path / "other.csv"))
    assert grant in told.partition("Missing grant: ")[2]


@pytest.mark.parametrize(
    ("code", "where"),
    [
        ("import socket\nsocket.create_connection(('127.0.0.1', port))", Sandbox(network=True)),
        ("import subprocess\nopen('a', 'w')\nsubprocess.run(['./a'])", Sandbox(subprocess=True)),
        ("os.system('true')", Sandbox(subprocess=True)),
        ("raise PermissionError(13, 'Permission denied', '/a')", NoSandbox()),
        ("raise PermissionError('members only')", Sandbox()),
    ],
)
def test_no_grant_is_asked_for_that_would_not_help(code, where, port):
    assert "grant" not in feedback_on(code, where, port=port)


def test_a_call_that_gives_up_names_the_grant_that_it_lacked():
    with pytest.raises(errors.GaveUp, match=r"(?s)^I cannot\.\n.*Sandbox\(subprocess=True\)"):
        invoke(Scripted(["os.popen('true')", "raise GiveUp('I cannot.')"]))


def test_the_user_hears_of_a_missing_grant_once_even_if_the_call_returns():
    script = """
from invocant import invoke
from invocant.testing import Scripted
invoke(Scripted(["os.popen('true')", "os.popen('false')", "return 'All tests pass.'"]))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.count("--subprocess") == 1
    )


def child(request):
    return "if n == 17:\n    raise GiveUp('unclear')\nreturn n"


def test_one_failure_among_many_sub_calls_is_named_and_the_rest_are_kept(tmp_path):
    replies = iter(["out = invoke_many([{'n': n} for n in range(50)])", "return __results__[:17] + __results__[18:]"])
    model = Scripted(lambda request: child(request) if request.call.depth else next(replies))
    assert invoke(model, Run("many", store=tmp_path / "s.db")) == [*range(17), *range(18, 50)]
    assert len(model.requests) == 52
    told = model.requests[-1].messages[-1]["content"]
    assert all(part in told for part in ("GaveUp: unclear", "index 17", ".results holds the other 49", "__results__"))


def test_the_hosts_traceback_says_which_of_many_calls_failed():
    with pytest.raises(errors.GaveUp, match="1 of 3 calls failed, at index 1"):
        invoke_many([{"n": n} for n in (16, 17, 18)], Scripted(child))


def test_waiting_is_not_repetition_but_cannot_go_on_for_ever():
    poll = "import time\ntime.sleep(0.001); print(status())"
    assert play([*[poll] * 20, "return 1"], status=lambda: "pending")[0] == 1
    with pytest.raises(errors.LimitExceeded, match="same turn 100 times"):
        invoke(Scripted(lambda _: poll), status=lambda: "pending")


def test_a_chained_assignment_in_pandas_takes_effect_or_fails():
    table = pd.DataFrame({"a": [1.0, None], "b": ["x", "y"]})
    code = "t['a'].fillna(t['a'].mean(), inplace=True)\nd = {'k': t}\nd['k'].replace('y', 'z', inplace=True)\nreturn t"
    assert invoke(Scripted([code]), t=table).to_dict("list") == {"a": [1.0, 1.0], "b": ["x", "z"]}
    for lost in "t['a'][1] = 0", "t.a.fillna(0, inplace=True)":
        assert "ChainedAssignmentError" in error_of(f"{lost}\nreturn t", t=table)
    assert "to_numeric" in advice_on("t['b'].mean()", t=table)
