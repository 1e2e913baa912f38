"""Tools see the thread-local state of the thread that made the call, or that reads its stream."""

import asyncio
import contextlib
import contextvars
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
import sqlalchemy
from sqlalchemy.orm import scoped_session, sessionmaker
from support.threads import in_new_thread

from invocant import (
    Agent,
    Approve,
    AskLater,
    Budget,
    Hook,
    Run,
    ainvoke,
    ask_user,
    events,
    function,
    invoke,
    invoke_many,
    scope,
    stream,
)
from invocant.errors import UsageError
from invocant.hooks.pending import answer
from invocant.testing import Scripted

SUB_CALLS = "return invoke_many([{'task': 't', 'n': n, 'tool': tool} for n in range(3)])"
THREADS = "from concurrent.futures import ThreadPoolExecutor\nreturn list(ThreadPoolExecutor(3).map(tool, range(3)))"


def playing(top, below="return tool(n)"):
    return Scripted(lambda request: below if request.call.depth else top)


def result(steps):
    return list(steps)[-1].value


def mapped(tool):
    @function(playing("return tool(n)"), scope(tool=tool))
    def each(n: int) -> object:
        """Use the tool."""

    return each.map(range(3))


ROWS = [{"n": n} for n in range(3)]
FAN_OUTS = {
    "invoke_many": lambda tool: invoke_many(ROWS, playing("return tool(n)"), tool=tool),
    "map": mapped,
    "sub-calls": lambda tool: invoke(playing(SUB_CALLS), tool=tool),
    "threads of model code": lambda tool: invoke(playing(THREADS), tool=tool),
    "sub-calls in a stream": lambda tool: result(stream(playing(SUB_CALLS), tool=tool)),
    "an agent as a tool": lambda tool: invoke_many(ROWS, playing("return agent(n=n)"), agent=Agent(tool=tool)),
}
WAYS = FAN_OUTS | {"stream": lambda tool: result(stream(playing("return [tool(n) for n in range(3)]"), tool=tool))}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_tools_see_the_callers_thread_local_state(way):
    local = threading.local()
    local.tenant = "acme"
    assert way(lambda n: getattr(local, "tenant", None)) == ["acme"] * 3


@pytest.mark.parametrize("way", FAN_OUTS.values(), ids=FAN_OUTS)
@in_new_thread
def test_slow_tools_run_together_if_the_caller_has_no_such_state(way):
    together = threading.Barrier(3, timeout=60)
    assert sorted(way(lambda n: together.wait())) == [0, 1, 2]


@in_new_thread
def test_a_thread_that_outlives_its_cell_uses_tools_while_the_model_writes():
    used = threading.Event()
    start = "import threading\nthreading.Timer(0.1, tool).start()"
    model = Scripted(lambda request: f"return {used.wait(60)}" if request.call.turns else start)
    assert invoke(model, tool=used.set)


def test_async_tools_run_together_whatever_state_the_caller_has():
    local, together = threading.local(), asyncio.Barrier(3)
    local.tenant = "acme"

    async def tool(n):
        return await asyncio.wait_for(together.wait(), 60)

    assert sorted(FAN_OUTS["invoke_many"](tool)) == [0, 1, 2]


def test_a_scoped_session_that_only_tools_have_used_is_the_callers_to_commit(tmp_path):
    def program():
        engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/s.db")
        session = scoped_session(sessionmaker(engine))
        with engine.begin() as connection:
            connection.exec_driver_sql("create table t (n)")
        FAN_OUTS["invoke_many"](lambda n: session.execute(sqlalchemy.text(f"insert into t values ({n})")).rowcount)
        session.commit()
        with contextlib.closing(session()):
            return session.scalar(sqlalchemy.text("select count(*) from t"))

    assert in_new_thread(program)() == 3


def test_under_ainvoke_a_plain_tool_is_as_under_to_thread():
    local, variable = threading.local(), contextvars.ContextVar("user")

    def tool():
        return [getattr(local, "user", None), variable.get()]

    async def main():
        local.user = "ann"
        variable.set("ann")
        return await ainvoke(playing("return tool()"), tool=tool), await asyncio.to_thread(tool)

    assert asyncio.run(main()) == ([None, "ann"], [None, "ann"])


class Bank:
    """Its `with` block is a transaction on a connection that belongs to this thread."""

    def __init__(self):
        self._local = threading.local()
        self._local.db = sqlite3.connect(":memory:", isolation_level=None)
        self._local.db.execute("create table t (n)")

    def __enter__(self):
        self._local.db.execute("begin")

    def __exit__(self, kind, *rest):
        self._local.db.execute("rollback" if kind else "commit")

    def add(self, n):
        self._local.db.execute("insert into t values (?)", [n])

    def committed(self):
        assert not self._local.db.in_transaction
        return sorted(n for (n,) in self._local.db.execute("select n from t"))


WORK = """
import time
def work(n):
    try:
        with bank:
            bank.add(n)
            time.sleep(0.02)
            1 / (n % 2)
    except ZeroDivisionError:
        pass
"""


def test_the_transactions_of_parallel_calls_do_not_mix():
    bank = Bank()
    invoke_many([{"n": n} for n in range(4)], playing(f"{WORK}return work(n)"), bank=bank)
    in_threads = "from concurrent.futures import ThreadPoolExecutor as P\nreturn list(P(4).map(work, range(4, 8)))"
    invoke(playing(WORK + in_threads), bank=bank)
    assert bank.committed() == [1, 3, 5, 7]


def test_sub_calls_work_inside_a_block_of_their_caller():
    bank = Bank()
    assert result(stream(playing(f"with bank:\n    {SUB_CALLS}"), bank=bank, tool=bank.add)) == [None] * 3
    assert bank.committed() == [0, 1, 2]


@pytest.mark.parametrize("way", ["close", "drop"])
def test_leaving_a_stream_leaves_its_open_transaction_in_the_readers_thread(way):
    bank = Bank()
    steps = stream(playing("with bank:\n    bank.add(1)\n    bank.add(2)"), bank=bank)
    while not isinstance(next(steps), events.ToolEnded):
        pass
    if way == "close":
        steps.close()
    del steps
    assert bank.committed() == []


def test_a_crash_does_not_strand_the_tools_that_wait_for_the_callers_thread():
    local = threading.local()
    local.pause = threading.Event().wait
    start = "import os, threading, time\nfor n in range(3): threading.Thread(target=tool, args=[n]).start()\n"
    model = Scripted([f"{start}time.sleep(0.1)\nos._exit(1)", "return 1"])
    assert invoke(model, tool=lambda n: local.pause(0.15)) == 1


def test_each_tool_runs_in_the_thread_that_is_reading_just_then():
    ran, read = [], []
    steps = stream(playing("return [tool(), tool()]"), tool=lambda: ran.append(threading.current_thread()))

    def advance():
        event = next(steps)
        if isinstance(event, events.ToolEnded):
            read.append(threading.current_thread())
        return event

    event = None
    while not isinstance(event, events.Result):
        with ThreadPoolExecutor(1) as pool:
            event = pool.submit(advance).result()
    assert ran == read and len(set(ran)) == 2


def test_context_variables_pass_between_reader_hooks_and_tools():
    reader, hooked, own = (contextvars.ContextVar(name, default=None) for name in "rho")

    class Tag(Hook):
        def call(self, tool_call, proceed):
            hooked.set("hook")
            return proceed(tool_call)

    tools = {"keep": lambda: own.set("tool") and None, "look": lambda: [reader.get(), hooked.get(), own.get()]}
    for event in stream(playing("keep()\nreturn look()"), Tag(), **tools):
        reader.set("reader")
        last = event
    assert last.value == ["reader", "hook", "tool"] and hooked.get() is None


NESTED = {
    "invoke": lambda tool: [invoke(n=n, tool=tool) for n in range(3)],
    "stream": lambda tool: [result(stream(n=n, tool=tool)) for n in range(3)],
    "invoke_many": lambda tool: invoke_many(ROWS, tool=tool),
    "pool": lambda tool: [tool(n) for n in ThreadPoolExecutor(3).map(lambda n: invoke(n=n, tool=abs), range(3))],
}


@pytest.mark.parametrize("nested", NESTED.values(), ids=NESTED)
def test_a_tool_in_a_stream_can_make_calls_of_its_own(nested):
    local = threading.local()
    local.base = 10
    seen = list(stream(playing("return outer()"), Budget(calls=9), outer=lambda: nested(lambda n: local.base + n)))
    assert seen[-1].value == [10, 11, 12]
    assert sum(isinstance(event, events.Code) for event in seen) == 4


def test_a_hooks_thread_local_state_reaches_the_tool_or_the_call_is_refused():
    local = threading.local()

    class Tenant(Hook):
        def call(self, tool_call, proceed):
            local.tenant = "acme"
            return proceed(tool_call)

    def program():
        return result(stream(playing("return tool()"), Tenant(), tool=lambda: local.tenant))

    assert in_new_thread(program)() == "acme"
    local.user = "ann"
    with pytest.raises(UsageError, match="context variable"):
        program()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_approval_that_would_miss_the_callers_state_is_refused(way):
    local, ran = threading.local(), []
    local.is_guest = True
    with pytest.raises(UsageError, match=r"`is_guest`.*ContextVar"):  # noqa: SIM117
        with Approve(ask=lambda tool_call: not getattr(local, "is_guest", False)):
            way(ran.append)
    assert not ran


def test_a_validator_or_an_async_tool_that_would_miss_the_callers_state_is_refused():
    local = threading.local()

    class Price(pydantic.BaseModel):
        euros: int

        @pydantic.field_validator("euros")
        @classmethod
        def convert(cls, euros):
            return euros * getattr(local, "rate", 1)

    async def rate():
        return getattr(local, "rate", 1)

    calls = [
        lambda: result(stream(Price, playing("return {'euros': 1}"), task="t")).euros,
        lambda: invoke(playing("return rate()"), rate=rate),
    ]
    assert [call() for call in calls] == [1, 1]
    local.rate = 2
    for call in calls:
        with pytest.raises(UsageError, match="`rate`"):
            call()


def test_a_hook_that_makes_its_own_value_in_each_thread_is_not_refused():
    local = threading.local()
    local.client = object()

    class Log(Hook):
        def execute(self, cell, proceed):
            local.client = getattr(local, "client", None) or object()
            return proceed(cell)

    assert result(stream(playing("return 1"), Log(), task="t")) == 1


def test_a_tools_own_question_reaches_the_reader_or_is_refused(tmp_path):
    def program(id):
        with Run(id, store=tmp_path / "s.db"), AskLater():
            for event in stream(playing("return tool()"), tool=lambda: ask_user("How many?", int)):
                if isinstance(event, events.Question):
                    answer(tmp_path / "s.db", event.id, 3)
        return event.value

    assert in_new_thread(program)("free") == 3
    local = threading.local()
    local.user = "ann"
    with pytest.raises(UsageError, match="notify"):
        program("bound")
