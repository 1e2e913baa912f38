"""The calls and faults that `soak.py` mixes. Each gets a `Stage` and a random number, and checks its own result."""

import asyncio
import os
import signal
import threading
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import pandas as pd

from benchmarks.shared import family
from benchmarks.shared.scripted_server import post
from invocant import Agent, Budget, Hook, Model, Run, Sandbox, Stop, ainvoke, errors, invoke, invoke_many

SLOW = {"content": "return 0", "delay": 30}
SPIN = "started()\nwhile True: pass"


class Stage(NamedTuple):
    port: int
    store: str

    def model(self, *replies, **options):
        """A model over HTTP that plays these replies, the last for ever."""
        name = threading.current_thread().name
        post(self.port, "/script", name, replies=[{"content": r} if isinstance(r, str) else r for r in replies])
        url = f"http://127.0.0.1:{self.port}/v1"
        return Model("openai/gpt-4o-mini", base_url=url, headers={"x-script": name}, **options)


def same(found, expected):
    if found != expected:
        raise AssertionError(f"{found!r:.200} in place of {expected!r:.200}")


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def plain(stage, n):
    same(invoke(stage.model("y = x * 2\nprint(y)", "1 / 0", "return [y]"), list[int], x=n), [n * 2])


def scratch_files(stage, n):
    code = "import os\nos.makedirs('a/b')\nopen('a/b/c', 'w').write(str(x))\nreturn open('a/b/c').read()"
    same(invoke(stage.model(code), x=n), str(n))


def subprocess_left_running(stage, n):
    code = "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)\nreturn x"
    same(invoke(stage.model(code), Sandbox(subprocess=True), x=n), n)


def tools(stage, n):
    seen = []
    code = "try:\n    fail('x')\nexcept ValueError:\n    return [note(x + i) for i in range(50)].count(None)"
    same(invoke(stage.model(code), x=n, note=lambda value: seen.append(value), fail=lambda text: int(text)), 50)
    same(seen, list(range(n, n + 50)))


def nested(stage, n):
    same(invoke(stage.model("return x if left == 0 else 1 + invoke(x=x, left=left - 1)"), x=n, left=14), n + 14)


def nested_through_a_tool(stage, n):
    same(invoke(stage.model("return ask(x) + 1", "return x * 2"), x=n, ask=lambda x: invoke(x=x)), n * 2 + 1)


def fan_out(stage, n):
    model = stage.model("return invoke_many([{'x': x + i} for i in range(40)], concurrency=20)", "return -x")
    same(invoke(model, x=n), [-n - i for i in range(40)])


def fan_out_from_the_host(stage, n):
    same(invoke_many([{"x": n + i} for i in range(6)], stage.model("return -x")), [-n - i for i in range(6)])


def tables(stage, n):
    frames = [{"table": pd.DataFrame({"n": [n, i]})} for i in range(4)]
    same(invoke_many(frames, stage.model("return int(table.n.sum())")), [n + i for i in range(4)])


def hand_overs(stage, n):
    same(invoke(stage.model("if left == 0: return x\nreturn invoke(x=x + 1, left=left - 1)"), x=n, left=25), n + 25)


def asynchronous(stage, n):
    async def double(x):
        await asyncio.sleep(0.01)
        return x * 2

    async def both(model):
        return await asyncio.gather(*(ainvoke(model, x=x, double=double) for x in (n, 1)))

    same(asyncio.run(both(stage.model("return double(x)"))), [n * 2, 2])


def cancelled_while_the_model_thinks(stage, n):
    with raises(TimeoutError):
        asyncio.run(asyncio.wait_for(ainvoke(stage.model(SLOW), x=n), n % 100 / 1000))


def cancelled_in_a_fan_out(stage, n):
    stop = Stop()
    model = stage.model("invoke_many([{'started': started}] * 8)", SPIN)
    with raises(errors.Cancelled):
        invoke(model, stop, started=lambda: threading.Timer(n % 50 / 1000, stop.set).start())


def provider_errors(stage, n):
    faults = [{"status": 429, "raw": "{}"}, {"status": 500, "raw": "{}"}, {"status": 0}, {"raw": '{"choices": [{'}]
    cut = {"content": "return 0", "finish_reason": "length"}
    same(invoke(stage.model(faults[n % 4], cut, "", "return x"), x=n), n)


def provider_stalls(stage, n):
    same(invoke(stage.model(SLOW, "return x", timeout=0.5), x=n), n)


def provider_refuses(stage, n):
    with raises(errors.ModelError):
        invoke(stage.model({"status": 401, "raw": "{}"}), x=n)


def budget_runs_out(stage, n):
    with raises(errors.BudgetExceeded):
        invoke(stage.model("invoke_many([{'x': 1}] * 10)", "return x"), Budget(calls=5), x=n)


def cell_times_out(stage, n):
    stuck = "while True: pass" if n % 8 else "sum(range(10**12))"  # only a kill ends the second
    same(invoke(stage.model("y = x", stuck, "return y"), Sandbox(timeout=0.5), x=n), n)


def cell_crashes(stage, n):
    crash = ["import os\nos._exit(3)", "import ctypes\nctypes.string_at(0)", "bytearray(2**40)"][n % 3]
    paid = []
    same(invoke(stage.model("y = pay(x)", crash, "return y"), x=n, pay=lambda x: paid.append(x) or x), n)
    same(paid, [n])


def sandbox_is_killed(stage, n):
    def kill(pid):
        same(pid in family.descendants(), True)
        os.kill(pid, signal.SIGKILL)

    first = threading.Lock()
    code = "import os\nkill(os.getpid()) if first() else None"
    inputs = {"kill": kill, "first": lambda: first.acquire(blocking=False)}
    same(invoke(stage.model("y = x", code, "return y"), x=n, **inputs), n)


def hook_has_a_bug(stage, n):
    def broken(self, subject, proceed):
        raise KeyError("a bug")

    hook = type("Broken", (Hook,), {["invoke", "query", "execute", "call"][n % 4]: broken})()
    with raises(KeyError):
        invoke(stage.model("invoke_many([{'tool': tool}] * 4)", "return tool()"), hook, tool=lambda: n)


def stored_run_resumes(stage, n):
    id, paid = uuid.uuid4().hex, []

    def go(*replies):
        return invoke(stage.model(*replies), Run(id, store=stage.store), x=n, pay=lambda x: paid.append(x) or x)

    with raises(errors.ModelError):
        go("y = pay(x)", {"status": 401, "raw": "{}"})
    same([go("return y"), go("return 0"), paid], [n, n, [n]])


def session(stage, n):
    id = uuid.uuid4().hex
    for reply, expected in (f"def f(): return {n}\nreturn 0", 0), ("return f()", n):
        same(Agent(stage.model(reply)).session(id, store=stage.store).send("Go."), expected)


def literal(stage, n):
    same(invoke(stage.model("return 'many'", f"return {{'n': [{n}]}}"), dict[str, list[int]], x=n), {"n": [n]})


def session_in_prose_and_then_code(stage, n):
    chat = Agent(stage.model("Noted.", "Yes.", "<run>\nreturn x\n</run>")).session(store=stage.store)
    same([chat.send("Keep it.", x=n), chat.send("Have you?"), chat.send("What was it?")], ["Noted.", "Yes.", n])


CASES = [
    *(plain, scratch_files, subprocess_left_running, tools, nested, nested_through_a_tool, fan_out),
    *(
        fan_out_from_the_host,
        tables,
        hand_overs,
        asynchronous,
        cancelled_while_the_model_thinks,
        cancelled_in_a_fan_out,
    ),
    *(provider_errors, provider_stalls, provider_refuses, budget_runs_out, cell_times_out, cell_crashes),
    *(sandbox_is_killed, hook_has_a_bug, stored_run_resumes, session, literal, session_in_prose_and_then_code),
]
