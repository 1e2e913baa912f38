"""An answer in prose, or a literal, takes no process, and nothing else shows the difference."""

import enum
import random
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from support.script import result_of

from invocant import Agent, File, Hook, Model, Run, invoke
from invocant.errors import InvocantError
from invocant.journal.store import Store
from invocant.sandbox import process
from invocant.sandbox.backend import Confined
from invocant.testing import Scripted


@dataclass
class Point:
    x: int
    y: float = 0.0


class Mood(enum.Enum):
    GLAD = "glad"


TYPES = [None, None, None, int, float, str, bool, date, File, Point, Mood, Literal["glad", 1]]
TYPES += [list[int], list[Point], dict[str, int], tuple[int, str], set[int], int | None]
PIECES = [
    "a",
    "glad",
    " ",
    "é",
    "😀",
    "#",
    "$",
    "[",
    "}",
    "x.png",
    "[c](c.png)",
    "2024-02-29",
    "json.x(",
    "'",
    '"',
    "\n",
]
PIECES += [r"\n", r"\\", r"\'", r"\x00", r"\ud800", r"\U0001f600", r"\d", r"\777", r"\N{DASH}", "\\\n", "\r", "\f"]
ATOMS = ["0", "1", "-7", "1_000", "2.5", "-0.0", "1e999", "1e-3", "9" * 30, "True", "False", "None", "'glad'"]
ATOMS += ["{'x': 1}", "{'x': '2', 'y': 3}", "[1, 2]"]
NEAR = ["007", "1j", "+1", "--1", "1 if 1else 2", "...", "b'a'", "f'{1}'", "r'\\d'", "set()", "{'a', 'b'}", "1..real"]
NEAR += ["[1][0]", "()()", "x", "$", "1 + 1", "9" * 5_000, "*[1]"]


def text(rng):
    body = "".join(rng.choices(PIECES, k=rng.randrange(4)))
    quote = rng.choice(["'", '"', "'''", '"""'])
    return repr(body) if rng.random() < 0.6 else quote + body + quote


def expression(rng, depth=0):
    def some(make):
        return rng.choice([", ", ",", ",\n  ", ",  # it's [\n"]).join(make() for _ in range(rng.randrange(4)))

    def item():
        return expression(rng, depth + 1)

    match rng.randrange(4 if depth > 2 else 7):
        case 0 | 1:
            return rng.choice(NEAR if rng.random() < 0.1 else ATOMS)
        case 2 | 3:
            return " ".join(text(rng) for _ in range(rng.choice([1, 1, 1, 2])))
        case 4:
            return f"[{some(item)}]"
        case 5:
            return f"({some(item)})"
    return "{" + some(lambda: f"{expression(rng, 3)}: {item()}") + "}"


def cell(rng):
    before = rng.choice(["", "", "", "", "# Why\n", "\n"])
    after = rng.choice(["", "", "", "", ",", "  # so", "\nprint(1)"])
    return f"{before}return {expression(rng)}{after}"


class Playing(Hook):
    """Runs each reply as it stands, and notes what came of it."""

    def __init__(self, cells):
        self.cells = iter(cells)
        self.seen = []

    def execute(self, cell, proceed):
        cell.code = next(self.cells)
        outcome = proceed(cell)
        self.seen.append(repr((outcome.output, outcome.exception, outcome.returned, outcome.value)))
        return outcome


@pytest.fixture
def started(monkeypatch):
    """The sandboxes that have been started."""
    specs, start = [], process.start
    monkeypatch.setattr(process, "start", lambda spec, **more: specs.append(spec) or start(spec, **more))
    return specs


def entries(store, id):
    """Without the seeds, ids and callers' variables, which differ between any two runs."""
    blanks = {"seed": None, "circumstances": None}
    found = [(entry.kind, entry.data | blanks) for entry in Store.open(store).entries(id)]
    return re.sub(r"'[0-9a-f]{12,16}'", "id", repr(found))


def observe(cells, kind, store, id):
    model, hook = Scripted(lambda request: "return 0"), Playing([*cells, "raise GiveUp('no more')"])
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = invoke(*filter(None, [kind]), model, hook, Run(id, store=store), task="Answer")
        except InvocantError as error:
            result = error
    prompts = [request.messages for request in model.requests]
    return repr(result), hook.seen, prompts, entries(store, id), [str(warning.message) for warning in warned]


def test_a_literal_comes_to_the_same_with_a_sandbox_and_without(tmp_path, monkeypatch, started):
    rng = random.Random(19)
    spared = 0
    for number in range(150):
        kind = rng.choice(TYPES)
        cells = [cell(rng) for _ in range(2)] + [f"return {atom}" for atom in rng.sample(ATOMS, 2)]
        started.clear()
        lazy = observe(cells, kind, tmp_path / "lazy.db", str(number))
        spared += not started
        with monkeypatch.context() as patch:
            patch.setattr(Confined, "can_start_late", False)
            assert observe(cells, kind, tmp_path / "eager.db", str(number)) == lazy, cells
        assert started
    assert spared > 25


def test_prose_and_literals_start_no_process_at_all(tmp_path):
    program = """
import dataclasses, datetime, psutil
from invocant import Agent, Run, invoke, invoke_many, stream
from invocant.testing import Scripted

@dataclasses.dataclass
class Point:
    x: int

inputs = {"task": "Go", "rows": [{"on": datetime.date.today()}], "tool": lambda: 1, "point": Point(0)}
assert invoke(Point, Scripted(["return 'x'", "```python\\n# Now\\nreturn {'x': -1}\\n```"]), **inputs) == Point(-1)
assert invoke(Scripted(["return [1.5, None]"]), Run("one"), **inputs) == [1.5, None]
assert invoke_many([inputs] * 3, Scripted(["return 1"] * 3)) == [1] * 3
assert list(stream(Scripted(["return True"]), **inputs))
chat = Agent(Scripted(lambda request: "Hello. It's me."), tool=lambda: 1).session()
assert {chat.send("Hi") for _ in range(30)} == {"Hello. It's me."}
print(psutil.Process().children())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    "literal",
    ["[" * 21 + "]" * 21, "[" * 50_000, repr("a" * 100_000), "-" * 50_000 + "1", "()" * 40_000, "'\\'" * 30_000],
    ids=["deep", "too deep for Python", "long", "signs", "calls", "quotes"],
)
def test_the_host_leaves_what_is_deep_or_long_to_the_sandbox(literal, started):
    hook = Playing([f"return {literal}", "return 0"])
    invoke(Scripted(lambda request: "return 0"), hook, task="Answer")
    assert started


def test_code_after_a_refused_literal_sees_the_inputs_and_the_history():
    model = Scripted(["return 'many'", "return len(rows) + len(__history__)"])
    assert invoke(int, model, task="Count", rows=[1, 2]) == 3


def test_a_call_that_needed_no_sandbox_leaves_nothing_for_the_next():
    first = result_of("return [[]]", task="Go")
    first[0].append(1)
    assert result_of("return [[]]", task="Go") == [[]]


def conversation(store):
    replies = [
        "Noted.",
        "Fine.",
        "Yes.",
        "<run>\nreturn repr([a, b, message, rate, tool(), len(__history__)])\n</run>",
    ]
    model = Scripted([*replies, "Bye.", "<run>\nreturn repr(sorted(__inputs__))\n</run>"])
    agent = Agent(model, rate=3, tool=lambda: 4)
    messages = [("One", {"a": [1]}), ("Two", {"b": Point(1)}), ("Three", {"a": 2}), ("Sum", {}), ("Bye", {}), ("?", {})]
    answers = [agent.session("chat", store=store).send(text, **inputs) for text, inputs in messages]
    return answers, [request.messages for request in model.requests]


def test_code_in_a_conversation_finds_what_came_with_the_messages_that_ran_none(tmp_path, monkeypatch):
    answers, prompts = conversation(tmp_path / "lazy.db")
    assert answers[3] == "[2, Point(x=1, y=0.0), 'Sum', 3, 4, 7]"
    monkeypatch.setattr(Confined, "can_start_late", False)
    assert conversation(tmp_path / "eager.db") == (answers, prompts)
    lazy, eager = (next(Store.open(tmp_path / name).entries("chat", kinds=["end"])) for name in ("lazy.db", "eager.db"))
    assert lazy.data["variables"] == eager.data["variables"]


def test_a_long_conversation_in_prose_reads_only_its_latest_entries(tmp_path, monkeypatch):
    chat = Agent(Scripted(lambda request: "Yes.")).session(store=tmp_path / "store.db")
    for _ in range(10):
        chat.send("And?")
    read, original = [], Store.entries
    monkeypatch.setattr(Store, "entries", lambda *args, **more: (read.append(e) or e for e in original(*args, **more)))
    chat.send("And?")
    assert len(read) < 5


@pytest.mark.parametrize("upto", [None, 9])
def test_a_fork_of_a_conversation_in_prose_has_its_inputs(tmp_path, upto):
    model = Scripted(["Noted.", "Fine.", "<run>\nreturn str(a)\n</run>"])
    chat = Agent(Model(model)).session(store=tmp_path / "store.db")
    chat.send("One", a=1)
    chat.send("Two")
    assert chat.fork(upto=upto).send("What is a?") == "1"
