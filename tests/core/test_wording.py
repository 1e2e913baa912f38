import ast
import sys
import threading
from itertools import pairwise
from typing import Literal

import pytest
from support.script import by_task, play

from invocant import Agent, Children, Hook, Model, NoSandbox, Prompt, Run, Sandbox, invoke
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
    assert all(words in closed for words in ("120 s", "no network", "cannot run programs"))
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


def test_tools_come_with_a_warning_that_calls_are_real():
    assert "take effect" in text(first_request(task="Go.", pay=lambda: None))


def test_a_conversation_is_told_that_it_is_one_and_its_sub_calls_are_not(tmp_path):
    model = Scripted(["return invoke(task='Inner.')", "return 1", "return 2"])
    session = Agent(model).session(store=tmp_path / "db")
    session.send("Hello.")
    session.send("Count these.", int, rows=list(range(50_000)))
    first, inner, second = (request.messages for request in model.requests)
    assert "<run>" in first[0]["content"]
    assert "<run>" not in text(inner)
    assert second[: len(first)] == first
    assert "`return` the answer" in second[-1]["content"]


def test_the_small_opening_is_the_same_for_every_call_and_its_examples_are_marked(tmp_path):
    *opening, task = first_request(SMALL, Sandbox(read=tmp_path, timeout=5), task="Go.", pay=lambda: None)
    assert opening == first_request(SMALL, task="Other.")[:-1]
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
