"""The guides' programs, with a scripted model. The analyst, the support app and research have tests of their own."""

import csv
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import ModelServer, text_of

from invocant import Budget
from invocant.testing import Scripted

EXAMPLES = Path(__file__).parents[1] / "examples"
BODY = r"""import re
def order_number(text):
    found = re.search(r"(?<!\d)\d{5}(?!\d)", text)
    return int(found[0]) if found else None"""
TEAMS = {"70312": "billing", "70455": "shipping", "70518": "product", "dishwasher": "product", "70644": "billing"}
TRIAGED = [
    ["id", "order", "team", "error"],
    ["1", "70312", "billing", ""],
    ["2", "70455", "shipping", ""],
    ["3", "70518", "product", ""],
    ["4", "", "product", ""],
    ["5", "70644", "billing", ""],
    ["6", "", "", "GaveUp"],
]
FIX = """
import subprocess
path = repo / 'prices.py'
path.write_text(path.read_text().replace('] * people', ' + (at < cents % people) for at in range(people)]'))
print(subprocess.run(test_command, shell=True, cwd=repo, capture_output=True, text=True).stderr)
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, _own_store):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INVOCANT_STORE", str(tmp_path / "store.db"))


def program(name, *arguments, server, monkeypatch):
    monkeypatch.setenv("INVOCANT_MODEL", "openai/scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def clerk(request):
    prompt = request.messages[-1]["content"]
    if "def order_number" in prompt:
        return BODY
    return next((f"return {team!r}" for word, team in TEAMS.items() if word in prompt), "raise GiveUp('unclear')")


def triage(model, *, calls=None):
    with model, Budget(calls=calls):
        runpy.run_path(str(EXAMPLES / "records/triage.py"))["main"](EXAMPLES / "records/tickets.csv", "results.csv")
    return list(csv.reader(Path("results.csv").read_text().splitlines()))


def test_triage_asks_once_for_the_body_and_once_for_each_team_and_not_again():
    model = Scripted(clerk)
    assert triage(model) == TRIAGED
    assert "def order_number" in Path("order_number.py").read_text()
    assert triage(model) == TRIAGED
    assert len(model.requests) == 1 + 6


def test_triage_goes_on_after_its_budget_has_ended():
    model = Scripted(clerk)
    assert [row[-1] for row in triage(model, calls=4)].count("BudgetExceeded") == 3
    assert triage(model) == TRIAGED
    assert len(model.requests) == 1 + 6


def test_fix_refuses_an_early_finish_and_gives_a_patch_that_applies(monkeypatch):
    shutil.copytree(EXAMPLES / "fix/shop", "shop")
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Start"
    subprocess.run(commit, shell=True, cwd="shop", check=True)
    with ModelServer("return 'Nothing to do.'", FIX, "return 'Shared out the rest.'") as server:
        arguments = "shop", "A cent goes missing.", "python -m unittest"
        patch = program("fix/fix.py", *arguments, server=server, monkeypatch=monkeypatch)
    refusal, output = (text_of(request.body["messages"][-1]) for request in server.requests[1:])
    assert "test_no_cent_is_lost" in refusal and "OK" in output
    assert patch.count("diff --git") == 1
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd="shop") == b""
    subprocess.run(["git", "apply"], input=patch, text=True, cwd="shop", check=True)
    subprocess.run([sys.executable, "-m", "unittest"], cwd="shop", check=True)


def test_remember_finds_in_a_new_process_what_has_left_the_window(monkeypatch):
    reply = runpy.run_path(str(EXAMPLES / "remember.py"))["reply"]
    with Scripted(lambda request: "Noted, thank you.", context_window=2_000):
        reply("ada", "The code of my bicycle lock is 4411. " + "I keep forgetting it. " * 50)
        for day in range(8):
            reply("ada", f"Day {day}. " + "It rained. " * 100)

    search = "<run>\nreturn str(__history__.search('bicycle lock', k=1))\n</run>"
    with ModelServer(search) as server:
        answer = program("remember.py", "ada", "What opens my bike?", server=server, monkeypatch=monkeypatch)
    assert "4411" in answer and "4411" not in str(server.requests[0].body)
    with Scripted([search]):
        assert "4411" not in reply("bob", "What opens Ada's bike?")
