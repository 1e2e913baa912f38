"""Which of a reply's code runs, and what counts as the answer in a conversation."""

import random
from dataclasses import dataclass, replace
from typing import Literal

import pytest
from support.script import play

from invocant import Agent, Hook, MessageId, Reject, invoke
from invocant.core.parse.parts import read
from invocant.models.content import Content, Text
from invocant.testing import Reply, Scripted

F = "```"


def fenced(code):
    return f"{F}python\n{code}\n{F}"


def marked(code):
    return f"<run>\n{code}\n</run>"


every_form = pytest.mark.parametrize("form", [str, fenced, marked, "<code>\n{}\n</code>".format])


def paid_by(reply, *options):
    """The result, with "again" if it took a second reply, and what `pay` was called with."""
    paid = []
    return play([reply, "return 'again'"], *options, pay=paid.append, xs=[1, 2])[0], paid


@every_form
@pytest.mark.parametrize(
    ("first", "said", "second", "expected"),
    [
        ("return 1", "Wait, that is wrong", "return 3", (3, [])),
        ("return 1", "Oops.", "return 3", (3, [])),
        ("pay(1)\nreturn 1", "Actually, it should be two.", "pay(2)\nreturn 2", (2, [2])),
        ("return 1", "Let me compute it.", "return sum(xs)", (3, [])),
        ("return 1", "Nein, das stimmt nicht.", "return 3", ("again", [])),
        ("pay(1)", "Sorry, I made a mistake.", "pay(2)", ("again", [])),
        ("n = len(xs)\nreturn n", "Wait, that's not right.", "return n + 1", ("again", [])),
        ("print(sum(xs))", "The output is 42", "return 42", ("again", [])),
        ("print(sum(xs))", "So we are done.", "return 42", ("again", [])),
        ("n = sum(xs)", "That makes forty-two.", "answer = 42\nreturn answer", ("again", [])),
        ("print(pay(1))", "This prints 7.", "pay(7)", ("again", [1])),
        ("return sum(xs)", "This comes to:", "return 42", (3, [])),
        ("pay(1)", "Now I can finish.", "return 'done'", ("done", [1])),
        ("n = sum(xs)", "Then wait for it, and return the result.", "return n", (3, [])),
    ],
)
def test_nothing_retracted_or_guessed_is_returned(form, first, said, second, expected):
    assert paid_by(f"{form(first)}\n{said}\n{form(second)}") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"{fenced('return 1')}\nWait, that is wrong.", "again"),
        (f"{fenced('return 1')}\nWait, that is wrong.\nreturn 3", 3),
        (f"{fenced('return 1')}\nIf that is wrong, tell me.", 1),
        ("return 1\n# Wait, that is wrong.\nreturn 3", 3),
        ("n = 1\n# Wait, add two.\nn += 2\nreturn n", 3),
        ("print(sum(xs))\n# Output: 42\nreturn 42", "again"),
        ("n = sum(xs)\n# Output: 42\nreturn n", 3),
        ("return '''a\n# Wait, that is wrong.\n'''[0]", "a"),
    ],
)
def test_afterthoughts_count_in_comments_and_at_the_end(reply, expected):
    assert paid_by(reply)[0] == expected


@pytest.mark.parametrize(
    ("reply", "told"),
    [("print(1)\nThe output is 2.\nreturn 2", "Only the first part"), ("return 1\nOops.", "none of it ran")],
)
def test_the_model_is_told_what_did_not_run(reply, told):
    assert told in play([reply, "return 0"])[1][1]


@pytest.mark.parametrize("opener", ["<code>\n", "<run>\n", f"{F}python\n", ""])
@pytest.mark.parametrize("closer", ["\n</code", "</code", "\n``", "``", "\n``\nThat is all.", "\n</run", "\n`"])
def test_code_runs_though_its_closing_mark_is_broken(opener, closer):
    assert paid_by(f"{opener}pay(1)\nreturn 2{closer}") == (2, [1])


@pytest.mark.parametrize(
    "reply",
    [
        marked("pay(1)"),
        marked(fenced("pay(1)")),
        f"Not this:\n{fenced('pay(2)')}\nbut this:\n{marked('pay(1)')}\nI have paid.",
        f"<think>\n{marked('pay(2)')}\n</think>{marked('pay(1)')}",
        f"Perhaps\n{marked('pay(2)')}\nbut no.</think>\n{marked('pay(1)')}",
        marked("s = '''\n</run>\n'''\npay(1)"),
        "s = '''\n<run>\npay(2)\n</run>\n'''\npay(1)",
        "<run>\r\npay(1)",
        f"{marked('n = 1')}\nThen:\n{marked('pay(n)')}",
    ],
)
def test_only_the_run_blocks_of_a_reply_run(reply, talk):
    assert paid_by(reply) == ("again", [1])
    assert talk(reply)[:2] == ("again", [1])


@pytest.fixture
def talk(tmp_path):
    def send(reply, *options, then="again"):
        """The answer, what `pay` was called with, and the last message that the model saw."""
        paid = []
        model = Scripted([reply, then])
        answer = Agent(model, pay=paid.append).session(store=tmp_path / "s.db").send("Hello", *options)
        return answer, paid, model.requests[-1].messages[-1]["content"]

    return send


ANSWERS = [
    "Paris is the capital of France.",
    "Paris",
    "42",
    "3.14",
    "yes",
    "pass",
    "None",
    "example.com",
    "Paris (France)",
    "O(n)",
    "[docs](example.com)",
    "2(x + 1)",
    "Answer: x = 5",
    "[1, 2, 3]",
    '{"a": 1}',
    "- pay(1)\n- pay(2)",
    "# Title",
    "return policies vary by shop",
    "import duties are due on arrival",
    "for example, call pay(1)",
    "x = 5\nSo the answer is five.",
    "Example\npay(1)",
    "`pay(1)`",
    "Call it like this:\n\n    pay(1)",
    fenced("pay(1)"),
    f"Call it like this:\n{fenced('pay(1)')}\nThat pays one euro.",
    f"Like this:\n{F}python\npay(1)\nreturn 1",
    f"I run code like this:\n{F}\n{marked('pay(1)')}\n{F}",
    f"{F}markdown\n{fenced('x = 1')}\n{marked('pay(1)')}\n{F}",
    f"~~~\n{marked('pay(1)')}\n~~~",
    "> <run> starts code,\n> and </run> ends it.",
    "Code goes between `<run>` and `</run>`",
    "Some models put their reasoning between <think> and </think>",
    'The tag </think> ends it. It\'s "quoted", with a \\n and a \0.',
    "答案是四十二。",
]


@pytest.mark.parametrize("reply", ANSWERS)
def test_prose_is_the_answer_and_nothing_in_it_runs(reply, talk):
    assert talk(reply)[:2] == (reply, [])


@pytest.mark.parametrize(
    "reply",
    ["<think>\npay(1)\n</think>\n\nParis", "Let me see.\npay(1)\n</think>\nParis", "<thinking>a</thinking>Paris"],
)
def test_reasoning_is_no_part_of_the_answer(reply, talk):
    assert talk(reply)[:2] == ("Paris", [])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("return 5", (5, [])),
        ("return 5\n\nThis returns five.", (5, [])),
        ("I have noted it.\nreturn 'Noted.'", ("Noted.", [])),
        ("pay(1)\nreturn 'Paid, as you asked me to.'", ("Paid, as you asked me to.", [1])),
        ("x = 1", ("again", [])),
        ("a, b, c = \\\n    1, 2, 3\npay(c)", ("again", [3])),
        ("<think>So.</think>\n# Pay the bill in full\npay(1)  # at last.", ("again", [1])),
        ("[pay(n) for n in (1, 2)]", ("again", [1, 2])),
        ("try:\n    pay(1)\nexcept Exception:\n    pass\nelse:\n    pay(2)", ("again", [1, 2])),
        ("import functools\n@functools.cache\ndef f():\n    '''Pay it now.'''\n    pay(1)\nf()", ("again", [1])),
        ("match 1:\n    case 1:\n        pay(\n1)", ("again", [1])),
        (f"pay(len({list(range(200))}))", ("again", [200])),
        ("return 'It's a fine day'", ("again", [])),
    ],
)
def test_bare_code_still_runs_in_a_conversation(reply, expected, talk):
    assert talk(reply)[:2] == expected


@pytest.mark.parametrize(
    "reply", ["<run>pay(1)</run>", "I will pay. <run>\npay(1)\n</run>", "Do this:\nreturn pay(1)", "<think>pay(1)", ""]
)
def test_a_reply_that_is_neither_code_nor_an_answer_gets_feedback(reply, talk):
    answer, paid, told = talk(reply)
    assert (answer, paid) == ("again", [])
    assert "between a line <run> and a line </run>" in told


@dataclass
class Mood:
    label: str


@pytest.mark.parametrize(
    ("kind", "reply", "value"), [(str, "42", "42"), (int, "42", 42), (Literal["a", "b"], "b", "b")]
)
def test_prose_is_checked_against_the_return_type(kind, reply, value, talk):
    assert talk(reply, kind)[0] == value


@pytest.mark.parametrize(
    ("kind", "shape", "code", "value"),
    [(int, "return <int>", "return 1", 1), (Mood, "return Mood(label=<str>)", "return 'calm'", Mood("calm"))],
)
def test_prose_that_cannot_meet_the_return_type_gets_feedback(kind, shape, code, value, talk):
    answer, _, told = talk("Let me think about that.", kind, then=marked(code))
    assert answer == value
    assert marked(shape) in told


def test_prose_passes_through_hooks_and_is_stored_like_any_value(tmp_path):
    class Polite(Hook):
        def execute(self, cell, proceed):
            outcome = proceed(cell)
            if cell.is_prose and "please" not in outcome.value:
                raise Reject("Say please.")
            return outcome

    agent = Agent(Scripted(["Use pd.read_csv(f).", "Use it, please.", "return 'pd' in dir()"]), Polite())
    session = agent.session("s", store=tmp_path / "s.db")
    assert [session.send("How?", MessageId("1")) for _ in range(2)] == ["Use it, please."] * 2
    assert session.history[-1].llm_response == "Use it, please."
    assert session.send("And?") is False


def test_a_sub_call_of_a_conversation_is_an_ordinary_call(tmp_path):
    model = Scripted([marked("return invoke('Six')"), "It is six.", fenced("return 6")])
    assert Agent(model).session(store=tmp_path / "s.db").send("Six?") == 6


class Edit(Hook):
    def query(self, request, proceed):
        reply = proceed(request)
        return replace(reply, text=reply.text.replace("pay(1)", "pay(2)"))


@every_form
@pytest.mark.parametrize("last", ["pay(1)", "paid = pay(1)"])
def test_repeated_code_runs_once_though_a_hook_has_made_one_text_of_the_parts(form, last):
    assert paid_by(Reply(Content.of([Text(form("pay(1)")), Text(form(last))])), Edit()) == ("again", [2])


def test_whatever_is_inside_a_fence_of_an_answer_never_runs():
    rng = random.Random(1)
    pieces = [
        "<run>",
        "</run>",
        "pay(1)",
        "return 1",
        "\n",
        "\n",
        "\n",
        " ",
        "'",
        '"""',
        "`",
        "#",
        "(",
        "</think>",
        "x = ",
    ]
    for _ in range(3_000):
        example = "".join(rng.choices(pieces, k=rng.randrange(14)))
        reply = f"Like this:\n`{F}\n{example}\n`{F}\nThat is all."
        assert F in example or read(reply, is_conversation=True).answer == reply


def test_any_reply_is_read_without_an_error(recwarn):
    rng = random.Random(2)
    pieces = [
        "<run>",
        "</run",
        ">",
        "<think>",
        "</think>",
        F,
        "``",
        "\n",
        "\n",
        "\n",
        " ",
        "'",
        '"""',
        "\\",
        "#",
        "(",
        ":",
    ]
    pieces += [
        "return ",
        "1",
        "1if ",
        "x = ",
        "print(x)",
        "Wait, ",
        "Output: 1",
        "else",
        "case ",
        "@",
        "\0",
        "\ud800",
        "\f",
    ]
    for _ in range(10_000):
        reply = "".join(rng.choices(pieces, k=rng.randrange(16)))
        for is_conversation in (False, True):
            reading = read(reply, is_conversation)
            assert not (reading.code and reading.answer), reply
    assert not recwarn


def test_an_ordinary_call_takes_no_prose():
    assert invoke(Scripted(["It is six.", "return 6"])) == 6
