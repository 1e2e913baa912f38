import ast

import pytest

from invocant.core import prompt
from invocant.core.feedback import feedback


def test_the_fixed_prompt_is_short_and_names_what_the_repl_offers():
    messages = prompt.opening()
    assert sum(len(message["content"]) for message in messages) <= 2600
    for word in ("return", "GiveUp", "invoke(", "invoke_many(", "__history__.search(", "copy", "sandbox"):
        assert word in messages[0]["content"]


def test_the_examples_alternate_and_every_reply_is_python():
    system, *turns = prompt.opening()
    assert system["role"] == "system"
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2)
    for turn in turns[1::2]:
        assert ast.parse(turn["content"]).body


def test_editing_one_call_s_messages_does_not_reach_the_next():
    prompt.opening()[0]["content"] = "edited"
    assert prompt.opening()[0]["content"] != "edited"


def test_a_task_holds_its_parts_as_given():
    text = prompt.task({"task": "Fill {name}.", "guidance": "Be {brief}."}, {"row": "dict: {'a': 1}"}, "list[int]")
    assert all(part in text for part in ("Fill {name}.", "Be {brief}.", "`row`", "{'a': 1}", "list[int]"))


def test_no_message_is_empty():
    assert prompt.task({}, {}, None)
    assert "`return`" in feedback("x = 1", "", None)


@pytest.mark.parametrize(
    ("code", "error", "advice"),
    [
        ("math.pi", "NameError: name 'math' is not defined", "import math"),
        ("f(bob)", "NameError: name 'bob' is not defined", "'bob'"),
        ("return shop.find(7)['a']['b']", "KeyError: 'b'", "print(shop.find(7))"),
        ("1 / 0", "ZeroDivisionError: division by zero", "same code"),
    ],
)
def test_an_error_comes_with_the_output_so_far_and_advice(code, error, advice):
    text = feedback(code, "so far\n", error)
    assert "so far" in text and error in text
    assert advice in text.partition(error)[2]


def test_an_error_that_quotes_a_whole_input_is_shortened():
    assert len(feedback("float(text)", "", f"ValueError: could not convert {'x' * 9000}")) < 1000


def test_an_input_gets_the_article_that_its_type_needs():
    assert prompt.task({}, {"n": "int: 1", "s": "str: ''"}, None) == "`n` is an int: 1\n`s` is a str: ''"


@pytest.mark.parametrize(("task", "repeated"), [("Count.", True), ("Count.\nThen add.", False), ("Count " * 99, False)])
def test_only_a_task_of_one_short_line_is_repeated_after_a_cell(task, repeated):
    opening = prompt.task({"task": task}, {"n": "int: 1"}, "int")
    assert ("Task: Count" in feedback("print(n)", "1", None, opening)) == repeated
