import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.model_server import Answer
from support.waiting import until

from invocant.cli.inputs import parse
from invocant.cli.output import show_value
from invocant.errors import UsageError
from invocant.journal.store import Store


def test_the_result_goes_to_stdout_and_the_turns_to_stderr(cli):
    cli.model("print('[bold]seen', n)", "return f'{n + 1} {name} {data.read_text()} {piped}'")
    Path("data.txt").write_text("file")
    done = cli("run", "Join them", "n=41", "name=Zoë", "data=@data.txt", "piped=@-", input="pipe")
    assert (done.returncode, done.stdout) == (0, "42 Zoë file pipe\n")
    for part in ("turn 1", "print('[bold]seen', n)", "[bold]seen 41", "turn 2", "2 model calls"):
        assert part in done.stderr
    assert "\x1b" not in done.stderr


def test_quiet_json_prints_only_json(cli):
    cli.model("return {'a': {2, 1}, 'b': float('nan')}")
    done = cli("run", "t", "--json", "-q")
    assert (done.stdout, done.stderr) == ('{"a": [1, 2], "b": null}\n', "")


def test_only_granted_paths_can_be_written(cli):
    Path("out").mkdir()
    Path("in.txt").write_text("kept")
    cli.model("data.write_text('lost')", "(out / 'new').write_text('made')\nreturn 1")
    done = cli("run", "t", "data=@in.txt", "out=@out", "--write", "out")
    assert "PermissionError" in done.stderr
    assert (Path("in.txt").read_text(), Path("out/new").read_text()) == ("kept", "made")


@pytest.mark.parametrize("command", [["run", "t"], ["chat"]], ids=["run", "chat"])
@pytest.mark.parametrize("folder", ["out", "out/2026.1", "site.old/"])
def test_a_folder_to_write_in_is_made(cli, command, folder):
    cli.model("(out / 'new').write_text('made')\nreturn 'done'")
    done = cli(*command, f"out=@{folder}", "--write", folder, input="Write it")
    assert done.returncode == 0, done.stderr
    assert Path(folder, "new").read_text() == "made"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["data=@missing.csv"], "missing.csv"),
        (["my-name=1"], "'my-name' is not a Python identifier"),
        (["stray"], "Put quotes"),
        (["--model", "gpt"], "Unknown model 'gpt'"),
        (["--model", "anthropic/claude"], "ANTHROPIC_API_KEY"),
        (["--usd", "1"], "No price is known"),
        (["--calls", "-1"], "calls must be"),
        (["--read", "nowhere"], "nowhere"),
        (["--write", "report.csv"], "Grant its folder"),
        (["--write", "/dev/null/out"], "cannot be made"),
        (["--approve", "typo"], "matches no"),
    ],
)
def test_a_bad_command_gets_one_line_and_leaves_no_run(cli, words, cause):
    server = cli.model("return 1")
    done = cli("run", "t", "-q", "--write", "new/folder", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert not Path("new").exists()
    assert not server.requests and not Store.open().list()


def test_an_unreachable_server_is_named(cli):
    server = cli.model()
    server.__exit__()
    done = cli("run", "t")
    assert done.returncode == 4 and done.stderr.count(str(server.server_port)) == 1
    assert not Store.open().list()


def test_giving_up_fails_with_the_reason(cli):
    cli.model("raise GiveUp('no data')")
    done = cli("run", "t", "-q")
    assert (done.returncode, done.stderr) == (1, "The model gave up: no data\n")


def test_a_closed_pipe_is_quiet(cli):
    cli.model("return 'x' * 1_000_000")
    process = cli.start("run", "t", "-q")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_closed_progress_pipe_does_not_lose_the_result(cli):
    cli.model("return 5")
    process = cli.start("run", "t")
    process.stderr.close()
    assert (process.stdout.read(), process.wait()) == ("5\n", 0)


def test_escapes_from_the_model_never_reach_a_terminal(cli):
    cli.model("# \x1b]0;reply\x07\ntext = '\\x1b]0;title\\x07[red]x'\nprint(text)\nreturn text")
    terminal = cli.terminal("run", "t")
    assert terminal.finish() == 0
    assert b"\x1b]" not in terminal.raw and terminal.text.endswith("\n\\x1b]0;title\\x07[red]x")
    assert cli("run", "t").stdout == "\x1b]0;title\x07[red]x\n"


def living():
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True).stdout
    return {pid: parent for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"}


@pytest.mark.parametrize("answer", ["sum(range(10**15))", Answer(fault="hang")], ids=["stuck code", "silent server"])
def test_ctrl_c_stops_and_leaves_no_process(cli, answer):
    server = cli.model(answer)
    process = cli.start("run", "t", "--id", "mine")
    assert server.asked.wait(60)
    while isinstance(answer, str) and answer not in process.stderr.readline():
        assert process.poll() is None

    def relatives():
        found, parents = {str(process.pid)}, living()
        for _ in range(4):
            found |= {pid for pid, parent in parents.items() if parent in found}
        return found

    until(lambda: len(relatives()) > 2 or not isinstance(answer, str))  # the sandbox starts with the first code
    family = relatives()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert process.stderr.read().endswith("To go on: invocant resume mine\n")
    until(lambda: not family & living().keys())


def test_process_substitution_is_read_like_a_pipe(cli):
    cli.model("return data.upper()")
    command = ["bash", "-c", '"$0" -m invocant run t data=@<(echo hi)', sys.executable]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "HI\n"


def test_piped_bytes_that_are_not_text_are_refused(cli):
    done = cli("run", "t", "data=@-", input=b"caf\xe9")
    assert done.returncode == 2 and b"not UTF-8" in done.stderr


@pytest.mark.parametrize("text", ["", "007", "NaN", "-Infinity", "12e4567", "a=b", "2024-01-02", "1,5", "[draft] x"])
def test_what_is_not_json_stays_text(text):
    assert parse([f"x={text}"]) == {"x": text}


@pytest.mark.parametrize("text", ["[1, 2,]", "{'a': 1}", '```json\n{"a": 1}\n```', '// note\n{"a": 1}'])
def test_what_is_nearly_json_stays_text_with_a_note(text, capsys):
    assert parse([f"x={text}"]) == {"x": text}
    assert "not JSON" in capsys.readouterr().err


def test_json_values_go_in_and_come_out_unchanged(capsys):
    rng = random.Random(1)

    def value(depth):
        text = "".join(rng.choices('a@=" \\\n\x1bé\ud800😀', k=rng.randrange(5)))
        if depth and rng.random() < 0.6:
            return rng.choice([[value(depth - 1) for _ in text], {key: value(depth - 1) for key in text}])
        return rng.choice([None, True, text, rng.getrandbits(90), rng.uniform(-1, 1) * 1e200])

    for text in (json.dumps(value(3)) for _ in range(200)):
        show_value(parse([f"x={text}"])["x"], as_json=True)
        assert capsys.readouterr().out == f"{text}\n"


@pytest.mark.parametrize("words", [["a=1", "a=2"], ["a=@-", "b=@-"], ["a=@"], ["=1"], ["a=" + "[" * 100_000]])
def test_inputs_that_make_no_sense_are_refused(words):
    with pytest.raises(UsageError):
        parse(words)


@pytest.mark.parametrize(
    ("value", "text", "data"),
    [
        ("a\n", "a\n", "a\n"),
        (b"\x00a", "\x00a", "AGE="),
        (np.arange(2000), json.dumps(list(range(2000)), indent=2) + "\n", list(range(2000))),
        (np.float32(0.5), "0.5\n", 0.5),
        (np.datetime64("2024-01-02", "ns"), "2024-01-02T00:00:00.000000000\n", "2024-01-02T00:00:00.000000000"),
        ({1: "a", "1": "b"}, json.dumps([[1, "a"], ["1", "b"]], indent=2) + "\n", [[1, "a"], ["1", "b"]]),
        (pd.DataFrame({"n": [1, 2], "x": [0.1, None]}), "n,x\n1,0.1\n2,\n", [{"n": 1, "x": 0.1}, {"n": 2, "x": None}]),
        (pd.DataFrame({"k": ["a"], "n": [1]}).set_index("k"), "k,n\na,1\n", [{"k": "a", "n": 1}]),
        (pd.DataFrame({"t": ["x" * 200] * 99}), "t\n" + ("x" * 200 + "\n") * 99, [{"t": "x" * 200}] * 99),
        (
            pd.Series({"a": pd.NaT, "b": pd.Timestamp(0)}),
            ",0\na,\nb,1970-01-01\n",
            {"a": None, "b": "1970-01-01T00:00:00"},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_printed_whole(capsys, value, text, data):
    show_value(value)
    assert capsys.readouterr().out == text
    show_value(value, as_json=True)
    assert json.loads(capsys.readouterr().out) == data
