import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from research.cluster import serve
from support.model_server import ModelServer

from invocant.errors import UsageError

EXAMPLES = Path(__file__).parents[2] / "examples/research"
PROGRAM = "# EVOLVE-BLOCK-START\ndef guess():\n    return 1\n# EVOLVE-BLOCK-END\n"
EVALUATOR = """
import multiprocessing, runpy, subprocess, sys, tempfile
from concurrent.futures import ProcessPoolExecutor
import numpy as np
from openevolve.evaluation_result import EvaluationResult

def guess(path):
    return runpy.run_path(path)["guess"]()

def evaluate(path, scale=1):
    try:
        with ProcessPoolExecutor(2) as pool:
            value = pool.submit(guess, path).result(timeout=60)
    except Exception as error:
        return {"combined_score": 0.0, "error": repr(error)}
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
    with tempfile.NamedTemporaryFile("w") as file, open("log.txt", "w"):
        subprocess.run([sys.executable, file.name], check=True)
    print("chatter")
    score = np.float32(value * scale * int(open("weight.txt").read()))
    return EvaluationResult({"combined_score": score, "size": np.int64(3)}, {"config": open("config.yaml").read()})
"""
CASCADE = """
import runpy
def evaluate(path):
    raise AssertionError
def evaluate_stage1(path):
    value = runpy.run_path(path)["guess"]()
    return {"a": value, "b": value / 2, "flag": True}
def evaluate_stage2(path):
    return {"combined_score": 100}
"""


TWO_SCALES = """
import random, runpy
def evaluate_stage1(path):
    return {"combined_score": runpy.run_path(path)["guess"]() + random.random() * NOISE}
def evaluate_stage2(path):
    value = runpy.run_path(path)["guess"]()
    return {"error": "it crashed"} if value == 7 else {"combined_score": value / 100 + random.random() * NOISE}
"""


def guess(value):
    return f"edit('initial_program.py', 'return ', 'return {value} or '); return ''"


@pytest.fixture
def evolve(lab):
    shutil.rmtree(lab.task)
    lab.put({"initial_program.py": PROGRAM})
    return lab


def test_an_openevolve_folder_runs_unchanged(evolve):
    config = (
        "llm: {api_key: sk-secret}\nprompt:\n  system_message: Guess high.\nevaluator:\n  evaluator_args: {scale: 5}"
    )
    evolve.put({"evaluator.py": EVALUATOR, "config.yaml": config, "weight.txt": "2"})
    result = evolve.run(guess(3), guess("1/0"), "write('initial_program.py', 'def guess(): return 9'); return ''")
    assert [(t.outcome, t.score) for t in result.trials] == [("improved", 30), ("failed", None), ("rejected", None)]
    prompt = evolve.worker.requests[0].messages[-1]["content"]
    assert "Goal: Guess high." in prompt and "api_key" in prompt and "sk-secret" not in prompt


@pytest.mark.parametrize("value", [" &key sk-secret", " >-\n    sk-secret", "\n    'sk-secret'", " # unset", ""])
def test_the_evaluator_reads_its_config_without_the_key(evolve, value):
    evaluator = "def evaluate(path):\n    return {'combined_score': 1, 'text': open('config.yaml').read()}"
    evolve.put({"evaluator.py": evaluator, "config.yaml": f"llm:\n  api_key:{value}\n  retries: 3\n"})
    seen = evolve.run(guess(2)).seed.diagnostics
    assert "retries: 3" in seen and "sk-secret" not in seen


def test_a_broken_config_is_refused_without_quoting_its_key(evolve):
    evolve.put({"evaluator.py": "", "config.yaml": "llm:\n\tapi_key: sk-secret\n"})
    with pytest.raises(UsageError, match="on line 2") as raised:
        evolve.run(guess(2))
    assert "sk-" not in str(raised.value)


def test_an_error_with_a_penalty_score_is_no_measurement(evolve):
    scores = "{'combined_score': -1, 'error': 'invalid'} if 'return 7' in open(path).read() else {'combined_score': -5}"
    evolve.put({"evaluator.py": f"def evaluate(path):\n    return {scores}\n"})
    result = evolve.run(guess(7))
    assert (result.trials[0].outcome, result.best.score) == ("failed", -5)


def test_cascade_stages_follow_their_thresholds(evolve, time_only):
    time_only("sleep(99)")
    evolve.put({"evaluator.py": CASCADE, "other.yaml": "evaluator: {cascade_thresholds: [3], timeout: 4}"})
    result = evolve.run(guess(2), guess(4), guess('__import__("time").sleep(99)'), config=evolve.task / "other.yaml")
    assert [result.seed.score, *(trial.score for trial in result.trials)] == [0.75, 1.5, 100, None]
    assert "timed out after 8 s" in result.trials[2].diagnostics


def test_a_score_from_an_early_stage_never_beats_one_from_a_later_stage(evolve):
    evolve.put({"evaluator.py": TWO_SCALES.replace("NOISE", "0")})
    result = evolve.run(guess(0.4), guess(7), guess(2))
    assert [(t.outcome, t.score) for t in result.trials] == [
        ("not_improved", 0.4),
        ("failed", None),
        ("improved", 0.02),
    ]
    assert "stopped after stage 1" in result.trials[0].diagnostics
    assert result.best is result.trials[2] and result.state.directions["a"].score == 0.02


@pytest.mark.parametrize("noise", ["0", "1e-6"])
def test_a_seed_that_stops_early_is_beaten_by_reaching_the_next_stage(evolve, noise):
    evolve.put({"evaluator.py": TWO_SCALES.replace("NOISE", noise), "initial_program.py": PROGRAM.replace("1", "0.3")})
    result = evolve.run(guess(0.4), guess(2), guess(0.45))
    assert [trial.outcome for trial in result.trials] == ["improved", "improved", "not_improved"]
    assert result.best is result.trials[1] and result.state.check.confirmed
    assert "another scale" in (evolve.out / "report.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("objective", "objectiv", "unknown field `objectiv`"),
        ('"maximize"', '"up"', '"maximize" or "minimize", not'),
        ('"Raise the number."', '" "', "not empty - at `..goal`"),
        ('"value.txt"', '"valeu.txt"', "matches no text file"),
        ("[limits]", "[limits]\ntimeout = 0", r"\$\.limits\.timeout"),
        ("[limits]", "[limits]\nread = ['.']", "would show"),
        ("[limits]", "evaluator.folder = 'program'", "a folder of its own"),
        ("[limits]", "program = 'src'", "`program` must be a folder"),
        ("goal =", "goal", "line 1"),
    ],
)
def test_a_bad_task_gets_one_error_that_names_the_cause(lab, old, new, message):
    lab.put({"task.toml": (lab.task / "task.toml").read_text().replace(old, new)})
    with pytest.raises(UsageError, match=message):
        lab.run(12)
    assert not lab.out.exists()


def test_a_task_saved_on_windows_reads_the_same(lab):
    lab.put({"task.toml": "\ufeff" + (lab.task / "task.toml").read_text().replace("\n", "\r\n")})
    assert lab.run(12).best.score == 12


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("spreadsheet", "edit('sheet/formula.py', 'float(term)', 'eval(term)')"),
        ("jobshop", "edit('schedule.py', 'max(now, free.get(machine, 0))', 'now')"),
        ("matmul", "edit('kernel.c', 'k < N', 'k < N - 1')"),
    ],
)
def test_the_examples_reward_progress_and_catch_wrong_answers(lab, name, change):
    lab.task = EXAMPLES / name
    result = lab.run(f"{change}; return ''")
    expected = {"spreadsheet": "failing", "jobshop": "overlap", "matmul": "The product is wrong"}[name]
    assert expected in result.trials[0].diagnostics
    assert (result.best.score > result.seed.score) == (name == "spreadsheet")


def test_the_command_runs_the_task_that_init_writes(lab, tmp_path, monkeypatch):
    def cli(*words):
        command = [sys.executable, "-m", "invocant", "research", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    assert (cli("init", "bins").returncode, cli("init", "bins").returncode) == (0, 2)
    better = "edit('pack.py', 'sizes:', 'sum(zip(sorted(sizes)[:100], sorted(sizes)[:99:-1]), ()):'); return ''"
    with ModelServer(lab.assign("pairs"), better) as server:
        done = cli("bins", "-m", "openai/x", "--base-url", server.url, "--epochs", "1", "--trials", "1")
    assert "pairs: improved" in done.stderr and "final check of candidate 1 passed" in done.stdout
    assert (tmp_path / "bins-research/curve.svg").read_text().startswith("<svg")


def test_the_comparison_gives_both_sides_the_same_budget(lab, monkeypatch):
    benchmark = [sys.executable, "-m", "benchmarks.research.harness"]
    flags = ["--model", "openai/x", "--task", lab.task, "--tokens", "15000", "--out", lab.out]
    with serve(lambda: None) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        output = subprocess.check_output([*benchmark, "context", *flags], cwd=EXAMPLES.parents[1], text=True)
    ends = re.findall(r"(?m)^State\w+: .*\((\d+), ([\d.]+)\)\]", output)
    assert [7_500 < int(tokens) <= 15_000 and float(score) > 15 for tokens, score in ends] == [True, True]
    assert (lab.out / "comparison.svg").read_text().count("stroke-width") == 2
