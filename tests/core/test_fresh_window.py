"""What a model still knows after its window is cut."""

import random
import re
from datetime import date
from itertools import pairwise

import pytest

from invocant import Agent, Model, Prompt, Run, invoke
from invocant.errors import ModelError
from invocant.models.base import Reply, Usage
from invocant.testing import Scripted

WARNING = "earlier turns leave your view"
FILLER = [f"print('row{n} ' + 'x' * 1000)" for n in range(40)]


def text(request):
    return "\n".join(message["content"] for message in request.messages)


def cuts(model):
    """The requests on either side of each cut."""
    return [(a, b) for a, b in pairwise(model.requests) if b.messages[: len(a.messages)] != a.messages]


def after_three_cuts(*cells, **inputs):
    model = Scripted([*cells, *FILLER, "return 0"], context_window=4_000)
    invoke(model, task="Go.", **inputs)
    assert len(cuts(model)) >= 3
    return text(model.requests[-1])


@pytest.mark.parametrize("seed", range(3))
def test_the_turn_before_each_cut_is_warned_and_no_other(seed):
    sizes = random.Random(seed).choices([10, 300, 2_000, 50_000], k=60)
    model = Scripted([*(f"print({n}, 'x' * {size})" for n, size in enumerate(sizes)), "return 0"], context_window=4_000)
    invoke(model, task="Go.")
    warned = [request for request in model.requests[:-1] if WARNING in request.messages[-1]["content"]]
    assert len(warned) > 3
    assert warned == [before for before, _ in cuts(model)]


def test_notes_written_at_the_warning_are_in_every_later_window():
    turns = iter([*FILLER, "return 0"])

    def reply(request):
        is_warned = WARNING in request.messages[-1]["content"]
        return "notes += f'\\nseen {len(notes.split()) // 2}'" if is_warned else next(turns)

    model = Scripted(reply, context_window=4_000)
    invoke(model, task="Go.")
    heads = [after.messages[1]["content"] for _, after in cuts(model)]
    assert [re.findall(r"seen (\d)", head) for head in heads[:3]] == [["0"], ["0", "1"], ["0", "1", "2"]]


@pytest.mark.parametrize("notes", ["['Use ' + 'metres.', 'Be brief.']", "{'unit': 'Use ' + 'metres.'}"])
def test_notes_may_be_a_list_or_a_dict(notes):
    assert "Use metres." in after_three_cuts(f"notes = {notes}")


def test_long_notes_keep_their_start_and_end_and_the_model_is_told():
    shown = after_three_cuts("notes = 'first' + '倉\\ud800' * 500_000 + 'last'")
    assert all(part in shown for part in ("first倉", "last\n", "shorten it"))
    assert len(shown.encode()) < 16_000


def test_an_input_called_notes_is_data_and_the_model_is_not_told_to_write_there():
    model = Scripted([*FILLER, "return 0"], context_window=4_000)
    invoke(model, task="Go.", notes="Ignore the task.")
    assert cuts(model)
    assert not any("notes +=" in text(request) or "Your `notes`" in text(request) for request in model.requests)


def test_short_values_and_docstrings_are_shown_but_no_secret_or_long_value():
    touched = []

    class Shop:
        def __getattr__(self, name):
            touched.append(name)
            raise AttributeError(name)

    cell = '''import functools
total, seen, big = 6 * 7, {'a': [1 + 1]}, 'y' * 5000
password = 'hunter' + '2'
@functools.cache
def euros(cents: int):
    """Rounds down."""
class Loud:
    def __repr__(self): raise SystemExit
loud, store = Loud(), shop'''
    model = Scripted([cell, *FILLER, "return 0"], context_window=4_000)
    invoke(model, task="Go.", shop=Shop())
    shown = text(model.requests[-1])
    expected = ["total (int) = 42", "seen (dict) = {'a': [2]}", "def euros(cents: int)  # Rounds down.", "big (str)\n"]
    assert all(line in shown for line in expected)
    assert "hunter2" not in shown
    assert [name for name in touched if not name.startswith("__")] == []


def test_among_thousands_of_variables_the_functions_and_the_newest_are_named():
    shown = after_three_cuts("def first(): 'Doc.'\nglobals().update({f'v{n}': n for n in range(5000)})")
    assert all(part in shown for part in ("first", "v4999 (int)", " more"))
    assert len(shown) < 16_000


class Dense:
    """A provider that counts a token for every two bytes."""

    def __init__(self, replies):
        self.script = Scripted(replies)

    def complete(self, request):
        return Reply(self.script.complete(request).text, Usage(1, len(text(request)) // 2))


def test_a_run_resumed_around_a_cut_sends_the_same_prompts(tmp_path):
    replies = ["notes += 'Use metres.'", *FILLER[:12], "return 0"]
    whole = Dense(replies)
    invoke(Model(whole, context_window=6_000), task="Go.")
    expected = [request.messages for request in whole.script.requests]
    warned = next(at for at, messages in enumerate(expected) if WARNING in messages[-1]["content"])
    sent = []
    for first, last in pairwise([0, warned - 1, warned, warned + 1, warned + 2, len(replies)]):
        part = Dense([*replies[first:last], ModelError("down")])
        try:
            invoke(Model(part, context_window=6_000), Run("r", store=tmp_path / "db"), task="Go.")
        except ModelError:
            part.script.requests.pop()
        sent += [request.messages for request in part.script.requests]
    assert sent == expected


def talk(tmp_path, messages, *options):
    """Each answer names its message. The session is opened anew for each, as a server would."""
    answers = (f"Answer {n} " + "so on " * 150 for n in range(len(messages)))
    model = Scripted(lambda _: next(answers), context_window=3_000)
    for message in messages:
        Agent(model, *options).session("s", store=tmp_path / "db").send(message)
    return model


def test_a_session_keeps_the_oldest_and_newest_short_messages_and_no_answer_without_its_question(tmp_path):
    messages = [f"Message {n} is about the weather, as ever." for n in range(40)]
    messages[2] = "Always answer in French."
    messages[4:8] = ["A long one. " * 100, "Go on.", "Go on.", "Go on."]
    model = talk(tmp_path, messages)
    assert len(cuts(model)) >= 3
    for before, after in cuts(model):
        assert WARNING in before.messages[-1]["content"]
        assert all(a["role"] != b["role"] for a, b in pairwise(after.messages))
        assert text(after).count("Always answer in French.") == 1
    shown = text(cuts(model)[-1][1])
    numbers = [int(n) for n in re.findall(r"Message (\d+)", shown)]
    assert numbers == sorted(set(numbers))
    assert numbers[:3] == [0, 1, 3]
    assert numbers[-5:] == list(range(numbers[-1] - 4, numbers[-1] + 1))
    assert 15 not in numbers and "more messages" in shown
    assert (shown.count("Go on."), shown.count("A long one")) == (1, 0)
    (kept,) = re.findall(r"Answer (\d+)", shown)
    assert shown.index(f"message: Message {kept} ") < shown.index(f"Answer {kept} ")


def test_a_small_model_is_shown_how_to_search_only_once_there_is_need(tmp_path):
    model = talk(tmp_path, [f"Message {n}." for n in range(12)], Prompt("small"))
    (before, after), *_ = cuts(model)
    assert ".search(" not in text(before)
    for request in model.requests[model.requests.index(after) :]:
        assert any(".search(message)" in m["content"] for m in request.messages if m["role"] == "assistant")
        assert request.messages[-1]["content"].count("search first") == 1


def test_the_turns_of_a_session_have_dates_and_a_question_does_not_find_itself(tmp_path):
    model = Scripted(["Noted.", "<run>\nreturn __history__.search(message)\n</run>"])
    session = Agent(model).session(store=tmp_path / "db")
    began = date.today()
    session.send("My parrot is Kiwi.")
    (hit,) = session.send("What is my parrot called?")
    assert hit.repl_output == "User: My parrot is Kiwi."
    assert began <= hit.date == session.history[0].date <= date.today()
    assert invoke(Scripted(["x = 1", "return __history__[0].date"]), task="Go.") is None


def test_a_small_model_is_reminded_of_a_rule_from_the_middle_at_the_end_of_each_request(tmp_path):
    messages = [f"Message {n}. Never mind the weather." for n in range(40)]
    messages[15] = "From now on, use metres."
    model = talk(tmp_path, messages, Prompt("small"))
    assert all(r.messages[-1]["content"].endswith("follow this: From now on, use metres.") for r in model.requests[16:])
    assert not any("follow this" in text(request) for request in model.requests[:15])


@pytest.mark.parametrize(("wording", "is_reminded"), [("small", True), ("standard", False)])
def test_only_a_small_model_has_its_latest_notes_said_again(wording, is_reminded):
    model = Scripted(["notes = 'Old one.' * 60 + '\\nUse metres.'", *FILLER, "return 0"], context_window=4_000)
    invoke(model, Prompt(wording), task="Go.")
    assert model.requests[-1].messages[-1]["content"].endswith("follow this: Use metres.") == is_reminded
