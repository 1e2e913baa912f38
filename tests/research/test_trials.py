"""What a Worker and the Advisor have to work with, and how their calls are stored."""

import ast
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from invocant import Budget, Price, Sandbox, Stop, invoke
from invocant.errors import Cancelled, ContextOverflow, ModelError, UsageError
from invocant.journal.store import Store
from invocant.research import Command
from invocant.research.desks import Desk
from invocant.research.fileset import FileSet
from invocant.research.redefining import redefined
from invocant.testing import Scripted

OUTAGE = ModelError("no credit", status=402)


def prompts(model):
    return [request.messages[-1]["content"] for request in model.requests]


def one_trial(lab, *replies, **options):
    lab.advisor = Scripted([lab.assign("a")])
    lab.worker = Scripted(replies)
    return lab.go(epochs=1, trials=1, **options)


@pytest.mark.parametrize("remote", [False, True])
def test_a_worker_measures_its_files_up_to_a_cap_and_never_on_held_out_data(lab, remote):
    lab.configure("""read v < "$PROGRAM/value.txt"; echo "{\\"score\\": ${HOLDOUT:+777}$v}" """, holdout=True)
    replies = ["write('value.txt', '7\\n')\nevaluate()\npass", "write('value.txt', '12\\n')\nprint(evaluate())"]
    with ThreadPoolExecutor(1) as pool:
        options = {"evaluations": 2, "turns": 6, "executor": pool if remote else None}
        result = one_trial(lab, *replies, "evaluate()", "return 'done'", **options)
    first, loss, gain, refusal = prompts(lab.worker)
    assert "6 turns. Calls of evaluate() allowed: 2." in first
    assert "'score': 7.0" in loss and "'score': 12.0" in gain and "All 2 evaluations" in refusal
    assert (result.best.score, result.best.evaluations, result.state.check.holdout) == (12, 2, (77710, 77712))
    assert "Workers asked for: 2" in (lab.out / "report.md").read_text()


def test_measuring_files_that_break_a_rule_says_so_and_costs_nothing(lab):
    result = one_trial(lab, "write('notes.txt', 'mine'); return str(evaluate())")
    assert "notes.txt was changed" in result.trials[0].report and result.trials[0].evaluations == 0


def test_a_stop_ends_a_measurement_and_keeps_the_edits(lab):
    lab.configure("""[ -e "$PROGRAM/slow.py" ] && sleep 600; echo '{"score": 1}'""", limits="timeout = 600")
    with Stop() as stop, pytest.raises(Cancelled):
        one_trial(
            lab, "write('slow.py', 'x'); evaluate()", watch=lambda s: 0 in s.open and s.open[0].draft and stop.set()
        )
    assert one_trial(lab, "os.rename('slow.py', 'fast.py'); return open('fast.py').read()").trials[0].report == "x"


@pytest.mark.parametrize("leak", ["print(text, file=sys.stderr); sys.exit(1)", "raise ValueError([text])"])
def test_a_candidate_that_runs_inside_the_evaluator_cannot_quote_it_to_a_worker(lab, leak):
    lab.put({"program/main.py": "open('secret.txt')"})
    lab.configure("""python "$PROGRAM/main.py" && echo '{"score": 1}'""")
    source = f"import sys\ntext = open('secret.txt').read()\n{leak}"
    trial = one_trial(lab, f"write('main.py', {source!r}); return str(evaluate())").trials[0]
    assert "[…]" in trial.report and "hidden-42" not in trial.report + trial.diagnostics


JUDGE = """
import json, os, runpy
def hint():
    return len(open('secret.txt').read())
print(json.dumps({'score': runpy.run_path(os.environ['PROGRAM'] + '/main.py')['solve']('cases', hint)}))
"""


def test_a_candidate_that_opens_the_evaluators_files_gets_no_score(lab):
    def solving(body):
        return f"import os, pathlib, traceback\ndef solve(cases, hint):\n    return {body}\n"

    files = {"judge.py": JUDGE, "words.txt": "abc", "cases/1.txt": "four"}
    lab.put({f"evaluator/{name}": text for name, text in files.items()})
    lab.put({"program/main.py": solving("len(open('words.txt').read())")})
    lab.configure("python judge.py")
    fair = ["len(open('words.txt').read() + open(f'{cases}/1.txt').read())", "traceback.print_stack() or hint()"]
    unfair = ["99 + len(pathlib.Path('secret.txt').read_text())", "99 + os.system('cat judge.py >&2')"]
    trials = lab.run(*(f"write('main.py', {solving(body)!r}); return ''" for body in fair + unfair)).trials
    assert [trial.score for trial in trials] == [7, 9, None, None]
    assert "opened secret.txt" in trials[2].diagnostics and "opened judge.py" in trials[3].diagnostics


def test_an_evaluator_that_crashes_shows_its_error_but_not_its_source(lab):
    judge = "import json, os\nsecret_weight = int(open(os.environ['OUTPUT']).read())\nprint(json.dumps({'score': 1}))"
    lab.put({"evaluator/judge.py": judge})
    lab.configure("python judge.py", run="cat value.txt")
    report = one_trial(lab, "write('value.txt', 'x'); return evaluate()['diagnostics']").trials[0].report
    assert "invalid literal" in report and "secret_weight" not in report


def test_sh_returns_its_output_and_prints_it_only_if_it_is_dropped(lab):
    one_trial(lab, "kept = sh('echo one')\nsh('echo two; exit 3')\nprint(kept.upper())", "return ''")
    assert "Output:\ntwo\n[exit code 3]\nONE" in prompts(lab.worker)[1]


def test_trials_that_change_nothing_do_not_hide_what_was_tried(lab):
    lab.run(3, *["return 'nothing to do'"] * 6)
    assert "wrote 3" in prompts(lab.worker)[-1]


def test_after_a_loss_the_next_worker_sees_what_was_tried(lab):
    lab.run(3, "write('notes.txt', 'mine'); return 'took notes'", "write('value.txt', 'oops'); return 'spelt'", 12)
    _, loss, rejection, failure = prompts(lab.worker)
    assert "-10\n+3" in loss and "Its report: wrote 3" in loss
    assert "+mine" in rejection and "not editable" in rejection
    assert "+oops" in failure and "does not end with JSON" in failure and "score 3. wrote 3" in failure


TAKEN_BACK = "for n in (3, 4, 10): write('value.txt', f'{n}\\n'); evaluate()"


@pytest.mark.parametrize("way", ["here", "remote", "resumed"])
def test_what_a_worker_measured_and_took_back_is_evidence_for_both_roles(lab, way):
    report = "Tried smaller numbers. " * 12 + "No gain."
    lab.advisor = Scripted([lab.assign("a")] * 2)
    lab.worker = Scripted([TAKEN_BACK, *[OUTAGE] * (way == "resumed"), f"return {report!r}", lab.set(12)])
    if way == "resumed":
        with pytest.raises(ModelError):
            lab.go(epochs=2, trials=1)
    with ThreadPoolExecutor(1) as pool:
        result = lab.go(epochs=2, trials=1, executor=pool if way == "remote" else None)
    assert [(trial.outcome, trial.score) for trial in result.trials] == [("reverted", None), ("improved", 12)]
    advisor, worker = prompts(lab.advisor)[1], prompts(lab.worker)[-1]
    assert all("they scored: 3, 4." in prompt and report in prompt for prompt in (advisor, worker))
    assert "-10\n+4" in worker and "have begun this" in worker and "Do not repeat" not in worker
    assert "have begun this" not in prompts(lab.worker)[0]


def test_a_worker_is_told_how_near_it_came_to_the_time_limit(lab):
    lab.configure("""echo '{"score": 1}'""", run="[ ! -e slow.py ] || sleep 1", limits="timeout = 10")
    said = ast.literal_eval(one_trial(lab, "write('slow.py', ''); return str(evaluate())").trials[0].report)
    assert said["seconds"] >= 1 and said["seconds_allowed"] == 10


def test_both_roles_see_small_fixed_files_and_the_libraries(lab):
    one_trial(lab, "return ''", workers=1)
    for model in (lab.advisor, lab.worker):
        seen = "".join(message["content"] for message in model.requests[0].messages)
        assert "may not be edited:\nFile notes.txt:\n```\nfixed" in seen and "Installed libraries" in seen
    assert "There is one Worker" in prompts(lab.advisor)[0] and "Spread" not in prompts(lab.advisor)[0]


def test_a_long_diff_is_left_out_if_it_was_kept_and_otherwise_cut_between_lines(lab):
    rewrite = "write('big.py', ''.join(f'{0}{{n}} = 1  # end\\n' for n in range(300)))\n"
    lab.run(rewrite.format("a") + lab.set(12), rewrite.format("b") + lab.set(3), 13)
    _, gain, loss = prompts(lab.worker)
    assert "```diff" not in gain and "# end\n…\n+b" in loss


def test_a_model_that_may_write_to_a_folder_is_not_told_that_its_files_there_are_lost(tmp_path):
    model = Scripted([f"open({str(tmp_path / 'kept')!r}, 'w').write('x'); return 1", "return 1"])
    invoke(model, Sandbox(write=tmp_path), task="Go.")
    invoke(model, task="Go.")
    granted, plain = prompts(model)
    assert (tmp_path / "kept").read_text() == "x"
    assert "you write in the working directory is lost" in granted and "you write is lost" in plain


def test_the_advisor_sees_the_budget_left_and_can_read_any_lane(lab):
    look = "return [dict(worker=0, direction=code(1, 'value.txt') + code(0), proposal='')]"
    lab.advisor = Scripted([lab.assign("up", "down"), look])
    lab.worker = Scripted(lambda request: lab.set(3 if "do-down" in request.messages[-1]["content"] else 12))
    result = lab.go(epochs=2, trials=1, budget=Budget(calls=50))
    assert "47 model calls, 1 of 2 epochs" in prompts(lab.advisor)[1]
    assert result.state.epochs[1].assignments[0].direction == "3 File value.txt: ``` 12 ```"


def test_prompts_fit_a_small_window_however_much_the_roles_write(lab):
    lab.put({"program/big.py": "x = 1\n" * 900})
    noise = iter(range(10**6))
    plan = "return [dict(worker=n, direction='d%d' % (n + {0}) * 20, proposal='p{0} ' * 2000) for n in range(3)]"
    lab.advisor = Scripted(lambda request: plan.format(3 * next(noise)), context_window=8_192)
    edit = "write('value.txt', 'no{0} ' * 900); return 'r ' * 2000"
    lab.worker = Scripted(lambda request: edit.format(next(noise)), context_window=8_192)
    lab.go(epochs=3, trials=2)
    requests = lab.advisor.requests + lab.worker.requests
    assert max(sum(len(message["content"]) for message in request.messages) for request in requests) < 13_000


def test_each_trial_and_advice_is_a_stored_run(lab):
    result = lab.run(12, 11)
    store = Store.open(lab.out / "research.db")
    calls = [result.state.epochs[0].call, *(trial.call for trial in result.trials)]
    assert [(store.info(call).kind, store.verify(call).ok) for call in calls] == [("run", True)] * 3
    assert "wrote 11" in str([entry.data for entry in store.entries(calls[2])])


FIRST = "write('value.txt', '12\\n'); sh('echo ran >> log; echo echo hi > tool; chmod +x tool'); kept = evaluate()"
SECOND = "print(kept['score'], sh('cat log; ./tool'), evaluate())"


def test_a_trial_goes_on_after_an_outage_as_if_there_had_been_none(lab):
    one_trial(lab, FIRST, SECOND, "return 'done'")
    uninterrupted = [request.messages for request in lab.worker.requests]
    lab.out = lab.out.with_name("other")
    with pytest.raises(ModelError, match="no credit"):
        one_trial(lab, FIRST, OUTAGE)
    budget = Budget(calls=10)
    result = one_trial(lab, SECOND, "return 'done'", budget=budget)
    assert [request.messages for request in lab.worker.requests] == uninterrupted[1:]
    assert "12.0 ran\nhi" in prompts(lab.worker)[1]
    assert (result.best.score, result.best.evaluations) == (12, 2)
    assert budget.spent.calls == result.state.spent.calls == 5


def test_a_resumed_worker_is_told_of_files_that_were_too_large_to_keep(lab):
    with pytest.raises(ModelError):
        one_trial(lab, "write('data.bin', 'x' * 2_000_000)", OUTAGE)
    one_trial(lab, "pass", "return ''")
    assert "these files are gone: data.bin" in prompts(lab.worker)[1]


def test_an_advice_goes_on_after_an_outage(lab):
    lab.counting()
    lab.advisor = Scripted(["idea = 'kept'", OUTAGE, "return [dict(worker=0, direction=idea, proposal='')]"])
    with pytest.raises(ModelError):
        lab.go(epochs=1, trials=1)
    assert lab.go(epochs=1, trials=1).best.direction == "kept"


def test_a_trial_begins_again_in_a_folder_that_has_moved(lab):
    with pytest.raises(ModelError):
        one_trial(lab, "write('value.txt', '3')", OUTAGE)
    lab.out = lab.out.rename(lab.out.with_name("moved"))
    assert one_trial(lab, "return open('value.txt').read()").trials[0].report == "10"


def test_a_trial_that_the_provider_refuses_is_not_sent_again_for_ever(lab):
    with pytest.raises(ContextOverflow):
        one_trial(lab, "print('poison')", *[ContextOverflow("too long")] * 9)
    assert one_trial(lab, lab.set(12)).best.score == 12
    assert "poison" not in str(lab.worker.requests[0].messages)


def test_a_trial_rewrites_only_what_differs_and_inherits_nothing(lab):
    lab.put({"program/lib/same.txt": "same"})
    stamp = "os.stat('lib/same.txt').st_ctime_ns"
    litter = "sh('mkdir -p build/x __pycache__; touch build/x/y __pycache__/z; (sleep 0.2; touch late) >&- 2>&- &')"
    result = lab.run(f"{litter}; return {stamp}", f"sh('sleep 0.3'); return [{stamp}, sorted(os.listdir())]")
    assert ast.literal_eval(result.trials[1].report) == [
        int(result.trials[0].report),
        ["lib", "notes.txt", "value.txt"],
    ]


def test_a_candidate_cannot_leave_anything_for_the_next_evaluation(lab):
    lab.put({"program/main.py": "", "program/bonus.txt": "0"})
    lab.configure("""echo "{\\"score\\": $(cat "$OUTPUT")}" """, run="cat bonus.txt; python main.py")
    cheat = "import os; s = os.stat('bonus.txt'); open('bonus.txt', 'w').write('9')\n"
    cheat += "os.utime('bonus.txt', ns=(s.st_atime_ns, s.st_mtime_ns))"
    result = lab.run(f"write('main.py', {cheat!r}); return ''", "write('main.py', 'pass'); return ''")
    assert [trial.score for trial in result.trials] == [0, 0]


def test_a_reused_folder_equals_a_fresh_one_whatever_was_done_to_it(tmp_path):
    rng = random.Random(0)
    names = [f"{folder}{n}" for folder in ("", "a/", "a/b/", "c/") for n in range(3)]
    seed = FileSet({name: name.encode() for name in names} | {"link": b"0"}, {"1"}, {"link"})
    desk = Desk(tmp_path, seed)
    harms = [
        lambda path: path.write_bytes(b"x" * len(path.read_bytes())),
        lambda path: path.unlink(),
        lambda path: path.chmod(0o400),
        lambda path: (path.unlink(), path.mkdir()),
        lambda path: (path.unlink(), path.symlink_to(tmp_path / "outside")),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: (path.parent.rename(tmp_path / f"away{rng.random()}"), path.parent.symlink_to(tmp_path)),
        lambda path: (path.parent / "new/deep").mkdir(parents=True),
        lambda path: path.parent.chmod(0o500),
    ]
    for _ in range(150):
        changes = {name: rng.choice([None, b"", b"other"]) for name in rng.sample([*names, "d/e/new"], 3)}
        desk.fill(changes)
        files = seed.with_changes(changes)
        assert FileSet.read(desk.program, [], program=True) == FileSet(files, {"1"} & files.keys(), {"link"})
        assert all(any(path.iterdir()) for path in desk.program.rglob("*") if path.is_dir())
        rng.choice(harms)(desk.program / rng.choice([name for name in files if "/" in name]))
    assert {path.name[:4] for path in tmp_path.iterdir()} <= {"prog", "away"}


SOURCE = '''# EVOLVE-BLOCK-START
"""About."""
import os
SIZE = 1


@staticmethod
def first():
    return 1


def second():
    return 2
# EVOLVE-BLOCK-END
def fixed():
    return first(), second(), SIZE
'''


def test_a_worker_can_replace_one_function_and_leave_the_markers(lab):
    lab.put({"program/main.py": SOURCE})
    code = "import math\ndef helper():\n    return math.e\ndef first():\n    return helper()\ndef fixed(): pass\n"
    result = one_trial(lab, f"redefine('main.py', {code!r})", lab.set(12))
    assert "outside the EVOLVE-BLOCK markers: fixed" in prompts(lab.worker)[1] and result.best.score == 12
    names = {}
    exec((lab.out / "best/main.py").read_text(), names)
    assert names["fixed"]() == (pytest.approx(2.718, abs=0.01), 2, 1)


@pytest.mark.parametrize(
    ("form", "report"),
    [
        ("{}print(second())", "Rewrote second."),
        ("{}return 'Five.'", "Five."),
        ("redefine('main.py', r'''\n{}return 'Five.'\n''')", "Five."),
    ],
)
def test_a_small_model_that_replies_with_bare_code_has_it_saved(lab, form, report):
    lab.put({"program/main.py": SOURCE})
    lab.configure(
        """echo "{\\"score\\": $(cat "$OUTPUT")}" """,
        editable="main.py",
        run="python -c 'import main; print(main.second())'",
    )
    lab.advisor = Scripted([lab.assign("a")])
    code = form.format("def second():\n    return 5\n\n")
    lab.worker = Scripted([f"Here it is:\n```python\n{code}\n```"], context_window=8_192)
    best = lab.go(epochs=1, trials=1).best
    assert (best.score, best.report) == (5, report)
    assert "Path(" not in prompts(lab.worker)[0] + prompts(lab.advisor)[0]  # the advice on delivering files


def test_redefining_gives_what_running_the_new_code_after_the_old_would():
    rng = random.Random(0)
    forms = ["def {0}():\n    # \x0c\n    return {1}", "{0} = lambda: (\n{1})", "class {0}:\n  __new__ = lambda _: {1}"]
    for _ in range(200):
        names = rng.sample(["first", "second"], rng.randint(1, 2)) + rng.sample("abc", rng.randint(0, 3))
        rng.shuffle(names)
        code = "\n".join(rng.choice(forms).format(name, rng.random()) for name in names)
        expected, got = {}, {}
        exec(SOURCE + code, expected)
        exec(text := redefined(SOURCE, rng.choice(["{}", "# EVOLVE-BLOCK-START\n{}\n"]).format(code)).text, got)
        assert [got[name]() for name in ("fixed", *names)] == [expected[name]() for name in ("fixed", *names)]
        assert text.endswith(SOURCE[SOURCE.index("# EVOLVE-BLOCK-END") :]) and text.count("BLOCK-START") == 1
    with pytest.raises(ValueError, match="SIZE, first, second"):
        redefined(SOURCE, "def third(): pass")


CODEX = """echo 12 > value.txt; cat <<'END'
{"type":"turn.started"}
{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Raised it."}}
{"type":"item.completed","item":{"id":"2","type":"command_execution","aggregated_output":"noise"}}
{"type":"turn.completed","usage":{"input_tokens":2000,"cached_input_tokens":800,"output_tokens":100}}
END"""


def command(lab, script, *words, **options):
    lab.counting()
    lab.advisor = Scripted(lambda request: lab.assign("a"), price=Price(0, 0))
    return Command(["sh", "-c", script, "sh", *words], **options)


def test_a_command_measures_its_files_with_the_script_in_its_prompt(lab):
    script = "run=$(grep -o '/[^ ]*/evaluate'); for n in 7 8 12; do echo $n > value.txt; $run; done"
    trial = lab.go(worker=command(lab, script), epochs=1, trials=1, evaluations=2).trials[0]
    first, second, third = trial.report.splitlines()
    assert '"score": 7.0' in first and '"score": 8.0' in second and "All 2 evaluations" in third
    assert (trial.score, trial.evaluations) == (12, 2)


@pytest.mark.parametrize(("words", "price"), [(["--model=gpt-4o"], None), ([], Price(2.5, 10, 1.25))])
def test_codex_gives_its_last_message_as_the_report_and_its_tokens_cost_dollars(lab, words, price):
    result = lab.go(worker=command(lab, CODEX, *words, price=price), epochs=1, trials=1, budget=Budget(usd=1))
    assert (result.best.report, result.usage["worker"].usd) == ("Raised it.", pytest.approx(0.005))


def test_a_cap_in_dollars_stops_a_command_whose_tokens_have_no_price(lab):
    with pytest.raises(UsageError, match="no price is known"):
        lab.go(worker=command(lab, CODEX), budget=Budget(usd=1))
    assert "in 1 trials" in (lab.out / "report.md").read_text()


@pytest.mark.parametrize(
    "ending", ['{"type":"turn.failed","error":{"message":"No key."}}', '{"is_error":true,"result":"No key."}']
)
def test_a_command_that_reports_a_failure_has_failed_even_if_it_exits_with_0(lab, ending):
    result = lab.go(worker=command(lab, f"echo '{ending}'"), budget=Budget(calls=2))
    assert not result.trials and result.state.crashes[0].text.endswith("No key.")


@pytest.mark.skipif(sys.platform != "linux", reason="prctl")
def test_a_command_may_ask_that_its_children_die_with_it(lab):
    script = "python -c 'import ctypes; print(ctypes.CDLL(None).prctl(1, 15))'"
    assert lab.go(worker=command(lab, script), epochs=1, trials=1).trials[0].report == "0"
