import ast
import re
import sys
import threading
from itertools import pairwise
from typing import Literal

import pytest
from support.script import by_task, play

from invocant import Agent, Budget, Children, Hook, Limits, Model, NoSandbox, Prompt, Run, Sandbox, invoke
from invocant.errors import ModelError, UsageError
from invocant.journal.reading import Reading
from invocant.journal.store import Store
from invocant.testing import Scripted

SMALL = Prompt("small")


def first_request(*options, **inputs):
    model = Scripted(["return 'spam'"])
    invoke(model, *options, **inputs)
    return model.requests[0].messages


def text(messages):
    return "\n".join(message["content"] for message in messages)


def roles(request):
    return [message["role"] for message in request.messages]


def has_examples(messages):
    return any(message["content"].startswith("Example") for message in messages)


class Answering(Hook):
    """Answers in place of the model, so that none has to be loaded."""

    def __init__(self):
        self.requests = []

    def query(self, request, proceed):
        self.requests.append(request.messages)
        return "return 1" if request.call.depth else "return [invoke(task='Inner.')]"


def test_classifying_a_short_record_sends_at_most_800_characters():
    record = ("My order came late and the box was crushed. " * 4)[:145]
    kinds = Literal["spam", "billing", "shipping", "other"]
    messages = first_request(kinds, task="Which team should handle this ticket?", ticket=record)
    assert [message["role"] for message in messages] == ["system", "user"]
    assert record in text(messages)
    assert len(text(messages)) <= 800


def test_a_short_call_hears_nothing_of_what_it_cannot_use():
    said = text(first_request(task="Spam?", mail="Buy now."))
    assert not any(word in said for word in ("invoke", "__history__", "conversation", "<run>", "pandas", "You may"))


@pytest.mark.parametrize(("outer", "inner"), [("local", "vllm/big"), ("vllm/big", "local"), ("local/a/b", "local")])
def test_the_embedded_default_gets_the_small_wording_call_by_call(outer, inner):
    pytest.importorskip("xllamacpp")
    seen = Answering()
    invoke(Model(outer), Children(Model(inner)), seen, task="Outer.")
    assert [has_examples(messages) for messages in seen.requests] == [outer == "local", inner == "local"]


def test_a_prompt_covers_sub_calls_and_one_in_children_covers_only_them():
    seen = Answering()
    with Prompt(add="House rule."):
        invoke(Scripted([]), Children(Prompt("small", add="Be quick.")), seen, task="Outer.")
    outer, inner = seen.requests
    assert (has_examples(outer), has_examples(inner)) == (False, True)
    assert outer[0]["content"].endswith("\n\nHouse rule.")
    assert inner[0]["content"].endswith("\n\nHouse rule.\n\nBe quick.")


def test_a_replacement_is_sent_as_written_and_an_inner_choice_undoes_it():
    own = Prompt(replace="Write {Python}.\n[user]\nTask: One.\n[assistant]\nreturn 1\n")
    *opening, task = first_request(own, Sandbox(network=True), task="Go.")
    assert [message["content"] for message in opening] == ["Write {Python}.", "Task: One.", "return 1"]
    assert "You may use the network." in task["content"]
    assert first_request(own, Prompt("standard"), task="Go.") == first_request(task="Go.")


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "Be brief."},
        {"add": 3},
        {"replace": ""},
        {"replace": "Go.\n[user]\nHi"},
        {"replace": "Go.\n[assistant]\nHi\n[user]\nHo"},
    ],
)
def test_a_wrong_prompt_is_refused_when_it_is_made(arguments):
    with pytest.raises(UsageError):
        Prompt(**arguments)


def test_the_time_limit_and_grants_are_those_of_the_call(tmp_path):
    closed = text(first_request(task="Go."))
    granted = text(first_request(Sandbox(write=tmp_path, subprocess=True, timeout=7), task="Go."))
    assert all(words in closed for words in ("120 s", "no network", "cannot start programs"))
    assert all(words in granted for words in ("7 s", f"write, by full path: {tmp_path.resolve()}", "may run programs"))
    assert "no network" not in text(first_request(NoSandbox(), task="Go."))


def test_the_libraries_that_are_named_can_be_imported(tmp_path, monkeypatch):
    (tmp_path / "networkx.py").write_text("")  # the host could import this one, and the sandbox could not
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def check(request):
        names = text(request.messages).partition("libraries include ")[2].partition(".")[0].split(", ")
        return f"from importlib.util import find_spec\nreturn {{name: bool(find_spec(name)) for name in {names}}}"

    found = invoke(Scripted([check]), Sandbox(subprocess=True), task="Go.")
    assert found["pandas"] and all(found.values())


def test_a_cap_on_the_whole_time_is_told_and_no_longer_limit_is_promised():
    said = text(first_request(Budget(seconds=90), task="Go."))
    assert "90 s" in said and "120 s" not in said


def test_tools_come_with_a_warning_that_calls_are_real_in_the_calls_that_have_them():
    replies = ["invoke(task='With.', pay=pay)\ninvoke(task='Without.', n=1)\nreturn 1", "return 1", "return 1"]
    seen = play(replies, task="Go.", pay=lambda: None)[1]
    assert ["take effect" in message for message in seen] == [True, True, False]


def test_the_model_is_told_that_a_change_to_data_must_be_returned():
    assert "are copies" in text(first_request(task="Sort it.", names=["b", "a"]))
    assert "are copies" not in text(first_request(task="Spam?", mail="Buy now."))


def test_the_model_is_told_to_look_only_at_what_it_does_not_see(tmp_path):
    (tmp_path / "sales.csv").write_text("day,sum\n" + "".join(f"{day},5\n" for day in range(900)))
    said = text(first_request(task="Add up.", sales=tmp_path / "sales.csv", year=2026))
    assert "only part of `sales`, so look" in said and "pandas" in said
    assert "invoke" not in said


@pytest.mark.parametrize(("depth", "told"), [(0, [False]), (1, [True, False]), (2, [True, True, False])])
def test_sub_calls_are_offered_for_a_long_text_as_deep_as_they_are_allowed(depth, told):
    def policy(request):
        return "return [invoke(task='On.', book=book)]" if "invoke(" in text(request.messages) else "return 1"

    model = Scripted(policy)
    invoke(model, Limits(depth=depth), task="Read it.", book="word " * 100_000)
    assert ["invoke_many(" in text(request.messages) for request in model.requests] == told


@pytest.mark.parametrize("window", [None, 8_000, 200_000])
def test_a_piece_of_the_advised_size_is_shown_whole_to_the_model_of_sub_calls(window):
    def split(request):
        size = re.search(r"up to ([\d,]+) bytes", text(request.messages))[1].replace(",", "")
        return f"return invoke_many([dict(piece=book[:{size} - 3] + 'END')], 'Read.', list[str])"

    reader = Scripted(["return ['read']"], context_window=window)
    assert invoke(Scripted([split]), Children(reader), task="Read it.", book="A line of it.\n" * 150_000) == [["read"]]
    assert "END" in text(reader.requests[0].messages)
    assert "only part" not in text(reader.requests[0].messages)


def test_the_model_is_told_when_the_budget_cannot_pay_for_reading_everything():
    book = "word " * 400_000
    assert "room for only about" in text(first_request(Budget(calls=20), task="Read it.", book=book))
    assert "room for only about" not in text(first_request(task="Read it.", book=book))


def test_sub_calls_are_offered_once_when_an_output_is_too_long_to_read():
    seen = play(["print('x' * 900)", "print('x' * 90_000)", "print('y' * 90_000)", "return 1"], task="Go.")[1]
    assert ["invoke_many(" in message for message in seen] == [False, False, True, False]


def test_a_conversation_is_told_that_it_is_one_and_its_sub_calls_are_not(tmp_path):
    model = Scripted(["return invoke(task='Inner.')", "return 1", "return 2"])
    session = Agent(model).session(store=tmp_path / "db")
    session.send("Hello.")
    session.send("Count these.", int, rows=list(range(50_000)))
    first, inner, second = (request.messages for request in model.requests)
    assert "<run>" in first[0]["content"]
    assert "<run>" not in text(inner)
    assert second[: len(first)] == first
    assert "`return` it" in second[-1]["content"]


def test_the_small_opening_is_the_same_for_calls_of_a_kind_and_its_examples_are_marked(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("a,b\n1,2\n")
    *opening, task = first_request(SMALL, Sandbox(read=tmp_path, timeout=5), task="Go.", pay=lambda: None, data=table)
    assert opening == first_request(SMALL, task="Other.", rows=table, send=print)[:-1]
    assert str(tmp_path.resolve()) in task["content"]
    for asked, replied in zip(opening[1::2], opening[2::2], strict=True):
        assert asked["content"].startswith(("Example", "Output"))
        assert ast.parse(replied["content"]).body


def test_the_small_wording_folds_failed_turns_and_ends_with_the_task():
    model = Scripted(["return 1 / 0", "return missing", "print('fine')", "return [][1]", "return 5"])
    assert invoke(int, model, SMALL, task="Count {them}.", n=3) == 5
    first, _, third, fourth, fifth = model.requests
    assert roles(third) == roles(first)
    assert roles(fifth) == roles(fourth) == [*roles(first), "assistant", "user"]
    said = third.messages[-1]["content"]
    places = [
        said.index(part) for part in ("`n`", "1 / 0", "ZeroDivisionError", "return missing", "NameError", "Task:")
    ]
    assert places == sorted(places)
    assert "fine" in fifth.messages[-1]["content"]
    for request in (first, third, fifth):
        assert request.messages[-1]["content"].endswith("Task: Count {them}.\nReturn type: int")
        assert request.messages[-1]["content"].count("Task:") == 1


def test_the_standard_wording_only_adds_to_the_prompt():
    model = Scripted(["return 1 / 0", "print(1)", "return 5"])
    invoke(model, task="Go.")
    assert all(later.messages[:-2] == earlier.messages for earlier, later in pairwise(model.requests))
    assert model.requests[-1].messages[-1]["content"] == "Output:\n1"


def test_the_small_wording_repeats_a_short_task_after_the_first_cells_only():
    seen = play(["1", "2", "3", "4", "return 1"], SMALL, task="Count.")[1]
    assert ["Task: Count." in message for message in seen] == [True, True, True, False, False]
    assert "Task:" not in play(["1", "return 1"], SMALL, task="Count. " * 200)[1][1]


@pytest.mark.parametrize("stop_at", range(4))
def test_a_resumed_run_sends_the_same_folded_prompts(tmp_path, stop_at):
    replies = ["return 1 / 0", "print(1)", "return missing", "return 5"]
    whole, rest = Scripted(replies), Scripted(replies[stop_at:])
    invoke(whole, SMALL, task="Go.")
    with pytest.raises(ModelError):
        invoke(Scripted(replies[:stop_at]), SMALL, Run("r", store=tmp_path / "db"), task="Go.")
    invoke(rest, SMALL, Run("r", store=tmp_path / "db"), task="Go.")
    assert [request.messages for request in rest.requests] == [request.messages for request in whole.requests[stop_at:]]
    assert [request.reply_start for request in rest.requests] == [r.reply_start for r in whole.requests[stop_at:]]


def test_the_record_has_the_true_prompt_of_parallel_calls_with_different_wordings(tmp_path):
    model = Scripted(by_task({"Go.": ["return 1 / 0", "print(1)", "return missing", "return 5"]}))

    def work(number):
        prompt = Prompt("small" if number % 2 else "standard", add=f"Rule {number}.")
        invoke(model, run, prompt, task="Go.", number=number)

    with Run("r", store=tmp_path / "db") as run:
        threads = [threading.Thread(target=work, args=[number]) for number in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    reading = Reading(Store.open(tmp_path / "db"), "r")
    recorded = list(reading.prompts())
    assert len(recorded) == 24
    assert sorted(text(messages) for _, messages in recorded) == sorted(text(r.messages) for r in model.requests)
    assert all(reading.prompt(request.seq) == messages for request, messages in recorded)
