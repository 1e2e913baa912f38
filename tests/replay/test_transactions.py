"""A finished tool call is not made again, so its writes must not be rolled back in silence."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from support.crashing import Crash, crash

from invocant import Run, errors, invoke
from invocant.testing import Scripted


class Base(orm.DeclarativeBase):
    pass


class Refund(Base):
    __tablename__ = "refunds"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


@contextmanager
def plain(engine):
    with closing(sqlite3.connect(engine.url.database)) as db:
        yield db, lambda n: db.execute("insert into refunds values (?)", [n]) and None


@contextmanager
def core(engine):
    with engine.connect() as db:
        yield db, lambda n: db.execute(sa.text("insert into refunds values (:n)"), {"n": n}) and None


@contextmanager
def pending(engine):
    with orm.Session(engine) as db:
        yield db, lambda n: db.add(Refund(id=n))


@contextmanager
def flushed(engine):
    with orm.Session(engine) as db:
        yield db, lambda n: db.add(Refund(id=n)) or db.flush()


@pytest.fixture(params=[plain, core, pending, flushed])
def opened(request):
    return request.param


@pytest.fixture
def engine(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'shop.db'}")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


def saved(engine):
    with engine.connect() as db:
        return db.scalars(sa.select(Refund.id)).all()


def refunding(crash_at=None):
    def reply(request):
        if not request.call.turns:
            return "refund(n)"
        return crash() if request.call.inputs["n"] == crash_at else "return 1"

    return Scripted(reply)


def test_writes_that_a_crash_rolled_back_are_refused(opened, engine, store):
    def program(crash_at, **accepted):
        with opened(engine) as (db, refund), Run("r", store=store, **accepted):
            for n in range(3):
                invoke(refunding(crash_at), n=n, refund=refund)
            db.commit()

    with pytest.raises(Crash):
        program(crash_at=1)
    with pytest.raises(errors.OtherInputs, match=r"wrote to `refund\.db` in a transaction"):
        program(None)
    program(None, same_inputs=True)
    assert saved(engine) == [2]


def test_a_retry_goes_on_only_while_the_transaction_is_open(opened, engine, store):
    with opened(engine) as (db, refund), Run("r", store=store):
        for _ in range(2):
            with pytest.raises(errors.ModelError):
                model = Scripted(lambda request: errors.ModelError("down") if request.call.turns else "refund(1)")
                invoke(model, refund=refund)
        db.rollback()
        with pytest.raises(errors.OtherInputs, match="not seen to commit"):
            invoke(Scripted(["return 1"]), refund=refund)


def test_what_the_program_commits_between_calls_or_after_the_run_is_not_refused(opened, engine, store):
    def program(model):
        with opened(engine) as (db, refund):
            with Run("r", store=store):
                invoke(model, n=0, refund=refund)
                db.commit()
                invoke(Scripted([crash]) if model is first else Scripted(["return 1"]), "Rest")
                invoke(model, n=1, refund=refund)
            db.commit()

    with pytest.raises(Crash):
        program(first := refunding())
    program(refunding())
    program(Scripted([]))
    assert saved(engine) == [0, 1]


def test_a_tool_that_commits_or_only_reads_is_not_refused(opened, engine, store):
    def program(replies):
        with opened(engine) as (db, add), Run("r", store=store):

            def refund(n):
                add(n)
                db.commit()

            invoke(Scripted(replies[0]), refund=refund)
            add(7)  # the program's own, which it makes again
            invoke(Scripted(replies[1]), is_open=lambda: db is not None)
            db.commit()

    with pytest.raises(Crash):
        program([["refund(1)\nreturn 1"], ["is_open()", crash]])
    program([[], ["return 1"]])
    assert saved(engine) == [1, 7]


def test_an_edit_of_a_row_that_a_tool_looked_up_is_refused(engine, store):
    def program(replies):
        with orm.Session(engine) as db, Run("r", store=store):
            db.merge(Refund(id=1))
            db.commit()
            invoke(Scripted(replies), renumber=lambda: setattr(db.get(Refund, 1), "id", 2))

    with pytest.raises(Crash):
        program(["renumber()", crash])
    with pytest.raises(errors.OtherInputs, match="not seen to commit"):
        program(["return 1"])
