import collections
import threading

import pytest
from support.script import by_task, play
from support.threads import in_new_thread

from invocant import Approve, Hook, Limits, NoSandbox, Sandbox, errors, invoke, invoke_many, scope
from invocant.testing import Scripted


def run(scripts, *options, **inputs):
    return invoke(Scripted(by_task(scripts)), *options, task="root", **inputs)


@pytest.mark.parametrize("where", [Sandbox, NoSandbox])
def test_functions_classes_and_mutable_objects_pass_both_ways(where):
    root = """
seen = []
class Box:
    def twice(self, x): return 2 * x
f = invoke("child", box=Box(), add=seen.append)
return f(1), seen
"""
    assert run({"root": [root], "child": ["add(box.twice(2))\nreturn lambda n: n + 1"]}, where()) == (2, [4])


def test_a_child_sees_scope_but_not_its_parents_variables():
    scripts = {
        "root": ["mine = 1\nwith scope(b=2):\n    return invoke('child')"],
        "child": ["return [invoke('leaf', c=3)]"],
        "leaf": ["return __inputs__, 'mine' in dir()"],
    }
    assert run(scripts, scope(a=1), given=0) == [({"a": 1, "b": 2, "c": 3, "task": "leaf"}, False)]


@pytest.mark.parametrize(
    "code",
    [
        "return invoke_many([{'task': 'child', 'x': x} for x in (1, 2, 3)])",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "return list(ThreadPoolExecutor(3).map(lambda x: invoke('child', x=x), (1, 2, 3)))",
    ],
)
@pytest.mark.parametrize("where", [Sandbox, NoSandbox])
@in_new_thread
def test_parallel_sub_calls_overlap_and_keep_separate_histories(code, where):
    together = threading.Barrier(3)
    child = ["meet()\nprint(x)", "assert [h.repl_output for h in __history__] == [f'{x}\\n']\nreturn x * 10"]
    assert run({"root": [code], "child": child}, where(), scope(meet=lambda: together.wait(30))) == [10, 20, 30]


@in_new_thread
def test_a_thread_is_served_while_the_main_one_waits_in_a_tool():
    event = threading.Event()
    code = "import threading\nthreading.Timer(0.1, event.set).start()\nreturn event.wait(30)"
    assert run({"root": [code]}, event=event) is True


def test_work_started_in_one_cell_can_be_collected_in_the_next():
    root = [
        "import concurrent.futures as f\njob = f.ThreadPoolExecutor().submit(invoke, 'child')",
        "return job.result()",
    ]
    assert run({"root": root, "child": ["return 6"]}) == 6


def test_a_failure_is_an_exception_with_the_childs_history_and_never_a_string():
    root = """
jobs = [{'task': 'good'}, {'task': 'bad'}]
good, bad = invoke_many(jobs, return_exceptions=True)
try:
    invoke_many(jobs)
except CallFailed as error:
    return good, type(bad).__name__, str(bad), bad.history[0].repl_output, error.results[0]
"""
    scripts = {"root": [root], "good": ["return 1"], "bad": ["print('tried')\nraise GiveUp('no')"]}
    assert run(scripts) == (1, "GaveUp", "no", "tried\n", 1)


def test_a_childs_failure_that_is_not_caught_is_feedback():
    result, seen = play(["x = invoke('a')", "raise GiveUp('cannot')", "return 2"])
    assert result == 2
    assert "GaveUp: cannot" in seen[2]


def test_a_child_can_be_given_a_return_type_that_the_model_wrote():
    root = (
        "import dataclasses\n@dataclasses.dataclass\nclass P:\n    x: int\np = invoke(P, 'a')\nreturn type(p) is P, p.x"
    )
    result, seen = play([root, "return P('no')", "return {'x': '3'}"])
    assert result == (True, 3)
    assert "x: int" in seen[1]


def test_depth_is_limited_by_default_and_can_be_raised():
    code = "try:\n    return 1 + invoke('root')\nexcept LimitExceeded:\n    return 0"
    assert run({"root": [code]}) == 16
    assert run({"root": [code]}, Limits(depth=150)) == 150


def test_the_host_can_fan_out_too():
    model = Scripted(lambda _: "if x == 2: raise GiveUp('two')\nreturn x * 10")
    assert invoke_many([{"x": 1}, {"x": 3}], model, int) == [10, 30]
    assert invoke_many([], model) == []
    ten, failure = invoke_many([{"x": 1}, {"x": 2}], model, return_exceptions=True)
    assert (ten, type(failure)) == (10, errors.GaveUp)
    with model, pytest.raises(errors.GaveUp) as caught:
        invoke_many([{"x": 2}, {"x": 3}], concurrency=1)
    assert caught.value.results[1] == 30
    with pytest.raises(errors.UsageError, match="list of dicts"):
        invoke_many(["a task"], model)


def test_a_tools_invoke_gets_a_new_process_and_no_path_that_model_code_made(tmp_path):
    (secret := tmp_path / "secret").write_text("canary")
    root = f"import os, pathlib\npid, read = delegate(pathlib.Path({str(secret)!r}))\nreturn pid != os.getpid(), read"
    child = (
        "import os\ntry:\n    return os.getpid(), path.read_text()\nexcept OSError:\n    return os.getpid(), 'refused'"
    )
    result = run({"root": [root], "child": [child]}, delegate=lambda path: invoke("child", path=path))
    assert result == (True, "refused")


def test_a_path_that_a_parent_makes_for_its_child_grants_nothing(tmp_path):
    (secret := tmp_path / "secret").write_text("canary")
    _, seen = play(
        [f"import pathlib\nreturn [invoke('a', p=pathlib.Path({str(secret)!r}))]", "p.read_text()", "return 1"]
    )
    assert "PermissionError" in seen[2]
    assert "canary" not in "".join(seen)


def test_a_tool_that_a_hook_repeats_makes_new_calls():
    class Twice(Hook):
        def call(self, tool_call, proceed):
            first, tool_call.args = proceed(tool_call), (2,)
            return [first, proceed(tool_call)]

    scripts = {"root": ["return tool(1)"], "child": ["return x"]}
    assert run(scripts, Twice(), tool=lambda x: invoke("child", x=x)) == [1, 2]


def test_an_approval_follows_an_object_that_a_tool_passes_on_under_another_name():
    scripts = {"root": ["return helper()"], "child": ["mailer.append(1)", "return 'refused'"]}
    mail = collections.UserList()
    guard = Approve("mail.append", ask=lambda _: False)
    assert run(scripts, guard, mail=mail, helper=lambda: invoke("child", mailer=mail)) == "refused"
    assert not mail


def test_other_keywords_of_invoke_many_go_to_every_call():
    scripts = {"root": ["return invoke_many([{'x': 1}, {'x': 2, 'y': 0}], task='sum', y=y)"], "sum": ["return x + y"]}
    assert invoke_many([{}], Scripted(by_task(scripts)), task="root", y=10) == [[11, 2]]
