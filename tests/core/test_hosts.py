"""The programs that `invoke` is called from."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_client.manager import start_new_kernel
from support.script import result_of
from support.waiting import until_reaped

from invocant import Stop, ainvoke, errors, invoke
from invocant.testing import Scripted

HEAD = "from invocant import *\nfrom invocant.testing import Scripted\n"


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda x: result_of("return x * 2", x=x), range(40))) == list(range(0, 80, 2))


def test_it_works_inside_a_running_loop_and_async_tools_run_on_it():
    async def which_loop():
        return id(asyncio.get_running_loop())

    async def main():
        assert result_of("return tool()", tool=which_loop) != await which_loop()
        with Scripted(lambda _: "return tool()"):
            assert await asyncio.gather(*(ainvoke(tool=which_loop) for _ in range(50))) == [await which_loop()] * 50

    asyncio.run(main())


def test_an_async_tool_can_await_ainvoke_under_the_same_options():
    async def delegate():
        return await ainvoke("inner")

    assert asyncio.run(ainvoke(Scripted(["return delegate() + 1", "return 1"]), delegate=delegate)) == 2
    assert invoke(Scripted(["return delegate() + 1", "return 1"]), delegate=delegate) == 2


def test_the_callers_context_variables_reach_tools_called_from_threads():
    user = contextvars.ContextVar("user")
    user.set("ada")
    assert (
        result_of("import concurrent.futures as f\nreturn f.ThreadPoolExecutor().submit(get).result()", get=user.get)
        == "ada"
    )


@pytest.mark.parametrize("busy", ["while True: pass", "sum(range(10**12))", "sleep()", "invoke_many([{}] * 3)"])
def test_cancelling_ainvoke_stops_the_work(busy):
    pids, started = [], threading.Event()

    def policy(request):
        if request.call.depth:
            request.stop.sleep(3600)
        return f"import os\nreport(os.getpid())\n{busy}"

    async def main():
        tools = {"report": lambda pid: (pids.append(pid), started.set()), "sleep": lambda: asyncio.sleep(3600)}
        task = asyncio.create_task(ainvoke(model, **tools))
        assert await asyncio.to_thread(started.wait, 60)
        await asyncio.sleep(0.1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    model = Scripted(policy)
    asyncio.run(main())
    until_reaped(pids[0])
    assert [request.call.depth for request in model.requests].count(0) == 1
    assert all(request.stop.error for request in model.requests)


def test_a_stop_ends_a_call_from_another_thread():
    stop = Stop()
    with pytest.raises(errors.Cancelled):
        result_of("soon()\nwhile True: pass", stop, soon=threading.Timer(0.1, stop.set).start)


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "job.py").write_text(
        f"{HEAD}print('once')\nprint(invoke(Scripted(['return f(2)']), f=lambda x: x + 1))"
    )
    done = subprocess.run([sys.executable, "-W", "error", "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\n3\n", "")
    assert os.listdir(tmp_path) == ["job.py"]


@pytest.mark.parametrize("call", ["invoke(model, **tools)", "invoke_many([tools], model)"])
def test_ctrl_c_stops_a_program_and_its_sandbox(call):
    program = f"""{HEAD}
model = Scripted(["import os; say(os.getpid()); sum(range(10**12))"])
tools = dict(say=lambda pid: print(pid, flush=True))
{call}"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        pid = int(host.stdout.readline())
        host.send_signal(signal.SIGINT)
        assert host.communicate(timeout=30)[1].strip().endswith(b"KeyboardInterrupt")
    until_reaped(pid)


def test_a_ctrl_c_that_does_not_wake_the_main_thread_still_stops_a_batch():
    program = f"""{HEAD}import signal, time
def interrupt():
    time.sleep(0.2)
    signal.raise_signal(signal.SIGINT)  # in this thread
invoke_many([dict(interrupt=interrupt)], Scripted(["interrupt(); sum(range(10**12))"]))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stderr.strip().endswith("KeyboardInterrupt")


def test_importing_the_package_loads_nothing_heavy():
    program = f"{HEAD}import sys; invoke(Scripted(['x = 1', 'return 1'])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "sqlalchemy", "rich", "numpy", "genai_prices", "asyncio"} & set(loaded)


def test_it_works_in_a_jupyter_kernel(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    printed = []
    cell = f"""{HEAD}
def double(x): return 2 * x
print(invoke(Scripted(["print('not shown')", "return double(2)"]), double=double))
print(await ainvoke(Scripted(["return double(3)"]), double=double))"""
    try:
        reply = client.execute_interactive(
            cell, timeout=120, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert (reply["content"]["status"], "".join(printed)) == ("ok", "4\n6\n")
