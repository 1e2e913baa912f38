"""Cells that hang, crash or flood."""

import os
import signal
import sys
import time
import tracemalloc

import pytest
from support.script import by_task, feedback_on, play
from support.waiting import BRIEF, until_reaped

from invocant import NoSandbox, Sandbox, invoke, scope
from invocant.testing import Scripted


@pytest.mark.parametrize("where", [Sandbox, NoSandbox])
def test_a_timeout_keeps_output_and_variables(where):
    result, seen = play(['done = 4\nprint("at 4")\nwhile 1: pass', "return done"], where(timeout=BRIEF))
    assert result == 4
    assert "at 4" in seen[1]
    assert f"timed out after {BRIEF} s" in seen[1]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("sum(range(10**12))", "timed out"),
        ("import time\ntime.sleep(3600)", "timed out"),
        ("import re\nre.match('(a+)+$', 'a' * 99 + 'b')", "timed out"),
        ("while True:\n    try:\n        while True: pass\n    except BaseException: pass", "timed out"),
        ("import signal\nsignal.signal(signal.SIGUSR1, signal.SIG_IGN)\nwhile True: pass", "timed out"),
        ("class Slow:\n    def __repr__(self):\n        while True: pass\nSlow()", "timed out"),
        ("x = []\nwhile True: x.append('a' * (10**7 + len(x)))", "MemoryError"),
        ("x = []\nwhile True: x.append([0] * 99)", "Error"),
        ("bytearray(10**12)", "MemoryError"),
        ("import os\nos._exit(3)", "exit code 3"),
        ("import ctypes\nctypes.string_at(0)", "SIGSEGV"),
        ("import os\nos.closerange(0, 99)", "restarted"),
    ],
)
def test_the_call_goes_on_with_its_inputs_and_earlier_variables(code, told):
    calls = []
    replies = ["before = tool()", f"print('so far')\n{code}", "return data, before"]
    sandbox = Sandbox(timeout=BRIEF if told == "timed out" else 120, memory="400MB")
    result, seen = play(replies, sandbox, data=[1], tool=lambda: calls.append(1) or 7)
    assert (result, calls) == (([1], 7), [1])
    assert "so far" in seen[2]
    assert told in seen[2]


def test_printing_a_gigabyte_leaves_the_hosts_memory_flat():
    play(["return 1 + 1"])
    tracemalloc.start()
    try:
        replies = [
            "for i in range(1000): print('x' * 10**6)\nprint('the end')",
            "return __history__[0].repl_output[-99:]",
        ]
        result, seen = play(replies)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.endswith("the end\n")
    assert len(seen[1]) < 20_000
    assert peak < 30_000_000


def test_what_c_code_and_subprocesses_write_is_output():
    code = "import os, sys\nprint('a')\nos.system('echo b')\nprint('c', file=sys.stderr)\nn = os.write(2, b'd')"
    assert "a\nb\nc\nd" in feedback_on(code, Sandbox(subprocess=True))


def test_the_clock_stops_while_a_cell_waits_on_the_host():
    def outlast():
        time.sleep(BRIEF + 0.3)

    def slow(request):
        outlast()
        return "return 1"

    replies = ["outlast()\nreturn invoke('a') + invoke_many([{}])[0]", slow, slow]
    assert play(replies, Sandbox(timeout=BRIEF), outlast=outlast)[0] == 2


@pytest.mark.parametrize("hang", ["while True: pass", "import time; time.sleep(3600)"])
def test_a_parallel_child_is_interrupted_without_a_restart(hang):
    scripts = {"root": ["return invoke_many([{'task': 'child'}] * 2)"], "child": [f"n = 3\n{hang}", "return n"]}
    assert invoke(Scripted(by_task(scripts)), Sandbox(timeout=BRIEF), task="root") == [3, 3]


@pytest.mark.parametrize(("fatal", "timeout"), [("sum(range(10**12))", BRIEF), ("import os; os._exit(1)", 120)])
def test_a_childs_fatal_cell_costs_no_finished_request_or_tool_result(fatal, timeout):
    sent = []
    scripts = {
        "root": [
            "shared = [send('first')]",
            "send('second')\nreturn invoke('good', shared=shared), invoke('bad'), shared",
        ],
        "good": ["shared.append(send('good'))\nreturn 1"],
        "bad": ["kept = send('bad')", f"send('fatal')\n{fatal}", "return kept"],
    }
    model = Scripted(by_task(scripts))
    result = invoke(model, Sandbox(timeout=timeout), scope(send=lambda text: sent.append(text) or text), task="root")
    assert result == (1, "bad", ["first", "good"])
    assert sent == ["first", "second", "good", "bad", "fatal"]
    assert len(model.requests) == 6
    assert "send (1x)" in model.requests[-1].messages[-1]["content"]


def test_a_sandbox_killed_between_cells_costs_nothing():
    def kill_it(request):
        os.kill(pid := int(request.call.history[1].repl_output), signal.SIGKILL)
        until_reaped(pid)
        return "return x"

    assert play(["x = 1", "import os\nos.getpid()", kill_it])[0] == 1


def test_a_thread_that_keeps_crashing_the_sandbox_is_given_up_on():
    crash = "import os, threading\nthreading.Timer(0.1, os._exit, [5]).start()\nfor _ in range(120): wait(0.5)"
    result, seen = play([crash, "return 1"], wait=time.sleep)
    assert result == 1
    assert "exit code 5" in seen[1]


def test_large_tool_results_are_not_all_kept_in_the_host():
    tracemalloc.start()
    try:
        replies = ["n = sum(len(big()) for _ in range(40))", "import os\nos._exit(1)", "return n"]
        assert play(replies, big=lambda: bytes(20_000_000))[0] == 800_000_000
        assert tracemalloc.get_traced_memory()[1] < 450_000_000
    finally:
        tracemalloc.stop()


def test_forked_workers_print_and_draw_their_own_random_numbers():
    code = """
import multiprocessing, random
def draw(queue):
    print('drawn')
    queue.put(random.random())
random.random()
queue = multiprocessing.Queue()
workers = [multiprocessing.Process(target=draw, args=(queue,)) for _ in range(3)]
for worker in workers: worker.start()
print(len({queue.get() for _ in workers}), 'different')
for worker in workers: worker.join()
"""
    feedback = feedback_on(code, Sandbox(subprocess=True))
    assert (feedback.count("drawn"), "3 different" in feedback) == (3, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this limit")
def test_code_that_keeps_writing_files_is_stopped_and_the_call_goes_on():
    flood = "import time\nfor n in range(100):\n    open(f'{n}', 'wb').write(b'x' * 10**7)\n    time.sleep(0.01)"
    result, seen = play(["kept = 1", flood + "\ntime.sleep(60)", "return kept"], Sandbox(memory="128MB"))
    assert result == 1 and "the limit on files" in seen[2]
