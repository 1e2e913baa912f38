"""Tools under asyncio, and tools whose database belongs to one thread."""

import asyncio
import contextlib
import sqlite3

import pytest
import sqlalchemy
from support.script import feedback_on, play, result_of
from support.threads import in_new_thread

from invocant import Agent, ainvoke, errors, invoke, invoke_many
from invocant.testing import Scripted


class Shop:
    def __init__(self):
        self.refunded = []

    async def refund(self, order: int):
        if order < 0:
            raise ValueError("no such order")
        self.refunded.append(order)
        return order * 10


@pytest.mark.parametrize(
    "code",
    [
        "return await asyncio.gather(refund(1), shop.refund(2))",
        "return await asyncio.gather(*(refund(n) for n in (1, 2)))",
        "return await asyncio.gather(*map(refund, (1, 2)))",
        "jobs = [refund(n) for n in (1, 2)]\nreturn await asyncio.gather(*jobs)",
        "jobs = [refund(n) for n in (1, 2)]\nassert jobs == [10, 20]\nreturn await asyncio.gather(*jobs)",
        "a, b = asyncio.create_task(refund(1)), asyncio.ensure_future(refund(2))\nreturn [await a, await b]",
        "return [await asyncio.wait_for(refund(1), 60), await asyncio.wait_for(refund(2), timeout=None)]",
        "async with asyncio.TaskGroup() as g:\n    t = [g.create_task(refund(n)) for n in (1, 2)]\n"
        "return [x.result() for x in t]",
        "return [await job for job in asyncio.as_completed([refund(1), refund(2)])]",
        "from asyncio import gather\nasync def main():\n    return await gather(refund(1), refund(2))\n"
        "return asyncio.run(main())",
        "return [asyncio.run(refund(1)), refund(2)]",
        "return [refund(1), await refund(2)]",
    ],
)
def test_async_tools_work_with_asyncio_and_without(code):
    shop = Shop()
    assert result_of(code, shop=shop, refund=shop.refund) == [10, 20]
    assert sorted(shop.refunded) == [1, 2]


def test_gathered_tools_run_together_and_their_errors_can_be_collected():
    barrier = asyncio.Barrier(2)

    async def meet(n):
        await asyncio.wait_for(barrier.wait(), 60)
        return 1 / n

    code = (
        "jobs = [meet(n) for n in (0, 2)]\nreturn list(map(str, await asyncio.gather(*jobs, return_exceptions=True)))"
    )
    assert result_of(code, meet=meet) == ["division by zero", "0.5"]


def test_a_timeout_cancels_the_tool_and_is_replayed_after_a_crash():
    ends = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            ends.append("cancelled")

    code = "try:\n    await asyncio.wait_for(hang(), 0.05)\nexcept asyncio.TimeoutError:\n    late = True"
    assert (play([code, "import os\nos._exit(1)", "return late"], hang=hang)[0], ends) == (True, ["cancelled"])


def test_a_tool_named_like_a_function_of_asyncio_gets_results():
    shop = Shop()
    assert result_of("return await create_task(refund(1))", refund=shop.refund, create_task=lambda n: n + 1) == 11


@pytest.fixture(params=["sqlite3", "SQLAlchemy"])
def database(request):
    """Makes a tool that counts the tables of an in-memory database, opened in this thread."""
    with contextlib.ExitStack() as stack:

        def make(shared=False):
            if request.param == "sqlite3":
                db = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:", check_same_thread=not shared)))
                db.execute("create table t (n)")
                return lambda: db.execute("select count(*) from sqlite_master").fetchone()[0]
            remedy = {"poolclass": sqlalchemy.StaticPool, "connect_args": {"check_same_thread": False}}
            engine = sqlalchemy.create_engine("sqlite://", **(remedy if shared else {}))
            stack.callback(engine.dispose)
            with engine.begin() as connection:
                connection.exec_driver_sql("create table t (n)")
            return lambda: len(sqlalchemy.inspect(engine).get_table_names())

        yield make


def model():
    return Scripted(lambda request: "return count()")


ELSEWHERE = {
    "ainvoke": lambda count: asyncio.run(ainvoke(model(), count=count)),
    "asend": lambda count: asyncio.run(Agent(model(), count=count).session().asend("count")),
}


@pytest.mark.parametrize("call", ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_database_of_another_thread_is_refused_with_a_remedy_that_works(database, call):
    count = database()
    with pytest.raises(errors.UsageError, match=r"count ran in another thread.*check_same_thread=False"):
        call(count)
    assert invoke(model(), count=count) == 1
    assert call(database(shared=True)) == 1


def test_an_async_tool_uses_the_database_of_the_caller_of_ainvoke(database):
    plain = database()

    async def count():
        return plain()

    assert ELSEWHERE["ainvoke"](count) == 1


def test_an_in_memory_engine_works_in_invoke_many():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.begin() as connection:
        connection.exec_driver_sql("create table t (n)")
    assert invoke_many([{}], model(), count=lambda: len(sqlalchemy.inspect(engine).get_table_names())) == [1]
    engine.dispose()


@in_new_thread
def test_a_sqlite3_connection_is_refused_in_a_fan_out_and_model_code_is_told_if_that_is_its_own():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        with pytest.raises(errors.UsageError, match="check_same_thread=False"):
            invoke_many([{}], model(), count=db.commit)
        code = "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(count).result()"
        assert "Call it directly" in feedback_on(code, count=db.commit)


def test_the_caller_does_not_get_an_empty_database_after_a_tool_filled_it_elsewhere():
    engine = sqlalchemy.create_engine("sqlite://")
    ELSEWHERE["ainvoke"](lambda: engine.connect().exec_driver_sql("create table t (n)").close())
    with pytest.raises(errors.UsageError, match="StaticPool"):
        engine.connect()
