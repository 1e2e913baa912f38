import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from invocant import Budget, Price
from invocant.errors import InvocantError, UsageError
from invocant.research import Command
from invocant.research.edits import patch
from invocant.research.fileset import FileSet
from invocant.testing import Scripted

BLOCKS = "top = 1\n# EVOLVE-BLOCK-START\nx = 1\n# EVOLVE-BLOCK-END\nend = 1\n"


def program(source):
    return f"write('main.py', {source!r}); return ''"


@pytest.fixture
def two_step(lab, time_only):
    """The candidate prints a word, and the judge gives its length."""
    lab.put({"program/main.py": "print(input())"})
    judge = """echo "{\\"score\\": $(wc -c < "$OUTPUT")}" """
    lab.configure(judge, inputs="echo abc", run="python main.py", limits="timeout = 5")
    time_only("while True")
    return lab


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_endless_candidate_and_a_child_left_behind_are_killed(two_step):
    mark = f"sleep\0{random.SystemRandom().randrange(10**6, 10**7)}"
    child = f"import subprocess; subprocess.Popen({mark.split(chr(0))}, start_new_session=True)\n"
    result = two_step.run(
        program(child + "while True: pass"), program(child + "print('abcde')"), program("print(8**9)")
    )
    assert [(t.outcome, t.score) for t in result.trials] == [("failed", None), ("improved", 6), ("improved", 10)]
    assert "timed out after 5 s" in result.trials[0].diagnostics
    assert not subprocess.run(["pgrep", "-f", mark.replace("\0", " ")], capture_output=True).stdout


def test_a_candidate_cannot_print_its_own_score_or_read_the_judge(two_step):
    result = two_step.run(program("""print('{"score": 999}')"""), program("open('../evaluator/secret.txt')"))
    assert result.trials[0].score == 15
    assert result.trials[1].outcome == "failed" and "PermissionError" in result.trials[1].diagnostics


def test_a_candidate_cannot_overwrite_the_evaluator(lab):
    lab.put({"evaluator/judge.sh": 'python "$PROGRAM/main.py" && echo \'{"score": 1}\'', "program/main.py": ""})
    lab.configure("sh judge.sh")
    original = lab.task / "evaluator/judge.sh"
    emptying = program("import os; os.truncate('judge.sh', 0)")
    result = lab.run(emptying, program(f"open('{original}', 'w')"), program("pass"))
    assert ["PermissionError" in trial.diagnostics for trial in result.trials] == [True, True, False]
    assert result.trials[2].score == 1 and original.read_text().startswith("python")


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "true", '"12"', "null"])
def test_a_score_that_is_not_a_finite_number_is_never_the_best(lab, value):
    result = lab.run(lab.set(value).replace(f"wrote {value}", ""))
    assert (result.trials[0].outcome, result.best.score) == ("failed", 10)
    lab.put({"program/value.txt": f"{value}\n"})
    with pytest.raises(UsageError, match=r"seed program has no score.*not a finite number"):
        lab.run(12, out=lab.out.with_name("other"))
    assert not lab.advisor.requests


def test_the_score_may_follow_other_output_and_span_lines(lab):
    lab.configure("""echo '{"step": 1}'; printf '{\\n  "score": 3,\\n  "hint": "warm"\\n}\\n'""")
    seed = lab.run(12).seed
    assert (seed.score, seed.diagnostics) == (3, "hint: warm")


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("write('notes.txt', 'mine')", "notes.txt was changed"),
        ("os.remove('notes.txt')", "notes.txt was deleted"),
        ("edit('blocks.py', 'end = 1', 'end = 2')", "outside its EVOLVE-BLOCK"),
        ("write('blocks.py', 'x = 2')", "outside its EVOLVE-BLOCK"),
        ("edit('blocks.py', 'x = 1', '# EVOLVE-BLOCK-END')", "out of turn"),
        ("os.symlink('SECRET', 'link.py')", "a link or a special file"),
        ("os.mkfifo('pipe.py')", "a link or a special file"),
        ("write('big.py', 'x' * 3_000_000)", "too large"),
        ("write('a\\nb.py', 'x')", "printable name"),
        ("os.makedirs('d/' * 100)", "nest more than"),
    ],
)
def test_breaking_a_rule_is_rejected_before_scoring(lab, code, why):
    lab.put({"program/blocks.py": BLOCKS})
    code = code.replace("SECRET", str(lab.task / "evaluator/secret.txt"))
    result = lab.run(f"import os\n{code}\n{lab.set(99)}")
    assert (result.trials[0].outcome, result.trials[0].score, result.best.score) == ("rejected", None, 10)
    assert why in result.trials[0].diagnostics


def test_build_products_are_left_behind_and_line_ends_are_kept(lab):
    lab.put({"program/blocks.py": BLOCKS.replace("\n", "\r\n")})
    code = "edit('blocks.py', 'x = 1', 'x = 2'); write('lib/new.py', 'y'); sh('echo > run.log; python -m compileall .')"
    assert lab.run(f"{code}\n{lab.set(12)}").best.score == 12
    names = {str(path.relative_to(lab.out / "best")) for path in (lab.out / "best").rglob("*.*")}
    assert names == {"blocks.py", "lib/new.py", "notes.txt", "value.txt"}
    assert (lab.out / "best/blocks.py").read_bytes() == BLOCKS.replace("x = 1", "x = 2").replace("\n", "\r\n").encode()


def test_a_repository_as_the_program_shows_no_secret_and_no_evaluator(lab):
    lab.configure("""echo '{"score": 1}'""")
    lab.put({"task.toml": 'program = "."\n' + (lab.task / "task.toml").read_text(), ".env": "KEY=1", ".git/HEAD": "x"})
    lab.put({".gitignore": "*.key\n", "program/a.key": "k", "program/b.key": "k", "program/.gitignore": "!b.key"})
    listing = "import glob; return ' '.join(sorted(glob.glob('**/*.*', recursive=True, include_hidden=True)))"
    result = lab.run(listing, out=lab.task / "out")
    assert result.trials[0].report == ".gitignore program/.gitignore program/b.key program/notes.txt program/value.txt"
    assert len(lab.go(out=lab.task / "out", epochs=1).trials) == 1


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1"]])
def test_the_patch_turns_the_seed_into_the_candidate(tmp_path, tool):
    rng = random.Random(0)
    pieces = [b"a\n", b"b\r\n", b"\n", b"--- c\n", b"\xe9\x0c", b"\\ d"]
    names = [f"{folder}{n}{end}" for folder in ("", "sub dir/") for n in range(30) for end in (".py", ' "é".c')]
    files, changes = (
        {n: b"".join(rng.choices(pieces, k=rng.randrange(9))) for n in rng.sample(names, 80)} for _ in "ab"
    )
    seed = FileSet(files)
    changes |= dict.fromkeys(name for name in rng.sample(sorted(files), 10) if files[name])
    seed.write(tmp_path / "p", {})
    env = os.environ | {"GIT_CEILING_DIRECTORIES": str(tmp_path)}
    subprocess.run(tool, input=patch(seed, {}, changes), cwd=tmp_path / "p", check=True, capture_output=True, env=env)
    assert FileSet.read(tmp_path / "p", [], program=True).files == seed.with_changes(changes)


def agent(lab, script, **grants):
    lab.counting("a")
    Path(path := lab.task.parent / "agent").write_text(f"#!/bin/sh\n{script}")
    path.chmod(0o755)
    return Command([path], **grants)


def test_a_command_as_worker_gets_its_prompt_and_only_what_it_is_granted(lab, monkeypatch):
    monkeypatch.setenv("GRANTED", "granted-value")
    monkeypatch.setenv("OTHER", "other-value")
    script = f"""grep -o do-a; echo "[$GRANTED][$OTHER]"; echo 12 > value.txt
cat {lab.task}/evaluator/secret.txt 2>/dev/null || echo no-evaluator
python -c 'import socket; socket.socket()' 2>/dev/null || echo no-network"""
    result = lab.go(worker=agent(lab, script, env=["GRANTED"]), epochs=1, trials=1)
    assert result.best.report.split() == ["do-a", "[$GRANTED][]", "no-evaluator", "no-network"]


@pytest.mark.parametrize("usage", ['"input_tokens": 6000, "cache_read_', '"input_tokens": 10000, "cached_'])
def test_what_a_command_says_it_spent_counts_against_the_budget(lab, usage):
    script = f"""echo $$ > value.txt; echo '{{"usage": {{{usage}input_tokens": 4000, "output_tokens": 5}}}}'"""
    used = lab.go(worker=agent(lab, script), budget=Budget(tokens=25_000)).usage["worker"]
    assert (used.calls, used.input_tokens, used.cached_tokens, used.output_tokens) == (2, 12_000, 8_000, 10)


@pytest.mark.parametrize("where", ["own", "around", "executor"])
def test_commands_side_by_side_do_not_pass_a_cap_on_calls(lab, where):
    worker = agent(lab, "sleep 0.2; echo $$ > value.txt")
    lab.counting(*"abcdef")
    with Budget(calls=4) as cap, ThreadPoolExecutor(6) as pool:
        options = {"own": {}, "around": {"budget": Budget(calls=100)}, "executor": {"executor": pool}}[where]
        result = lab.go(worker=worker, workers=6, **options)
    assert (cap.spent.calls, result.usage["worker"].calls, len(result.trials)) == (4, 3, 3)
    assert "budget ended" in result.stopped


@pytest.mark.parametrize("cap", [{"tokens": 250_000}, {"usd": 2.5}])
def test_no_command_starts_while_those_in_flight_could_use_up_a_cap(lab, cap):
    receipt = '{"usage": {"input_tokens": 100000}, "total_cost_usd": 1}'
    worker = agent(lab, f"sleep 0.2; echo $$ > value.txt; echo '{receipt}'")
    lab.advisor = Scripted([lab.assign(*"abcdef")], price=Price(1, 1))
    in_flight = []
    result = lab.go(worker=worker, workers=6, budget=Budget(**cap), watch=lambda s: in_flight.append(len(s.holds)))
    assert (result.usage["worker"].calls, max(in_flight)) == (2, 1)
    assert result.usage["worker"].tokens < 250_000 and result.usage["worker"].usd < 2.5


@pytest.mark.parametrize("steps", [{}, {"run": "cat value.txt", "command": 'echo "{\\"score\\": $(cat $OUTPUT)}"'}])
def test_the_report_says_if_the_best_candidate_could_have_forged_its_score(lab, steps):
    lab.configure(**steps)
    assert lab.run(11).best.score == 11
    assert ("forged its score" in (lab.out / "report.md").read_text()) == (not steps)


def test_commands_run_side_by_side_once_their_cost_is_known_to_fit(lab):
    worker = agent(lab, """echo $$ > value.txt; sleep 1; echo '{"usage": {"input_tokens": 10000}}'""")
    lab.counting(*"abc")
    in_flight = []
    budget = Budget(tokens=10**6)
    lab.go(worker=worker, epochs=1, trials=2, budget=budget, watch=lambda s: in_flight.append(len(s.holds)))
    assert max(in_flight) > 1


def test_a_command_that_always_crashes_stops_the_run_with_the_cause(lab):
    with pytest.raises(InvocantError, match=r"Worker failed 5 times in a row.*exited with 3: not logged in"):
        lab.go(worker=agent(lab, "echo not logged in >&2; exit 3"))
    assert "not logged in" in (lab.out / "report.md").read_text()


def test_a_grant_may_not_cover_the_evaluator(lab):
    with pytest.raises(UsageError, match="would show"):
        lab.go(worker=agent(lab, "true", read=lab.task))
