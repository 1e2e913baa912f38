"""Which recorded call a call is: each gets its own result, or a refusal, and never another's."""

import dataclasses
import email
import io
import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, suppress
from datetime import datetime
from functools import partial, reduce

import attrs
import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pyarrow as pa
import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from support.crashing import Crash, crash

from invocant import Budget, CallName, Children, Run, Sandbox, errors, invoke, invoke_many
from invocant.testing import Scripted


@dataclasses.dataclass
class Order:
    id: object
    euros: int = 10
    status: str = "open"

    def close(self):
        self.status = "closed"


class Ticket:
    def __init__(self, number):
        self._number = number

    def number(self):
        return self._number


class Settings:
    def __init__(self, **fields):
        vars(self).update(fields)


class Slotted:
    __slots__ = ("lines",)

    def __init__(self, number):
        self.lines = [{"sku": number}]


@attrs.define
class Parcel:
    order: Order


class Invoice(pydantic.BaseModel):
    code: str

    def pay(self):
        pass


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    number: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    label: orm.Mapped[str | None]


def stored_customer(number):
    Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
    with orm.Session(engine) as session:
        session.add(customer := Customer(number=number))
        session.commit()  # which empties its attributes
    engine.dispose()
    return customer


def sqlite_row(number):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select ? as n", [number]).fetchone()


THINGS = {
    "id": Order,
    "text id": lambda n: Order(f"ord_{n}", n),
    "private field": Ticket,
    "slots": Slotted,
    "nested": lambda n: Parcel(Order(n)),
    "pydantic": lambda n: Invoice(code=f"A{n}"),
    "dict": lambda n: {"id": n, "euros": 10},
    "partial": lambda n: partial(str, n),
    "closure": lambda n: lambda: n,
    "default": lambda n: lambda n=n: n,
    "method": lambda n: Order(n).close,
    "list": lambda n: [Ticket(n), Ticket(n + 100)],
    "orm": stored_customer,
    "row": sqlite_row,
    "image": lambda n: PIL.Image.new("L", (4, 4), n),
    "stream": lambda n: io.BytesIO(bytes([n])),
    "e-mail": lambda n: email.message_from_string(f"To: {n}@example.org\n\nHello"),
    "random id": lambda n: Order(uuid.UUID(int=n * 7**40), n),
    "late in a list": lambda n: Ticket([0] * 2_000 + [n]),
    "late in a table": lambda n: Ticket(pd.DataFrame({"a": [0] * 2_000 + [n]})),
    "deep": lambda n: reduce(lambda inner, _: Ticket(inner), range(9), n),
    "named like a secret": lambda n: Settings(max_tokens=n),
    "a word": lambda n: Settings(token=f"word {n}"),
    "a secretary": lambda n: Settings(secretary=f"number {n}"),
}
TABLES = {
    "arrow": lambda n: pa.table({"a": [n]}),
    "polars": lambda n: pl.DataFrame({"a": [n]}),
    "pandas": lambda n: pd.DataFrame({"a": [n]}),
    "array in an object": lambda n: Ticket(np.full(5, n)),
    "tool": lambda n: [abs, len, min][n],
}


def loop(store, numbers, make, *options, stop_at=None, **run):
    """One call for each number, whose result says which it was first made for. Gives those that were asked too."""
    results, asked = [], []
    with suppress(Crash), Run("r", store=store, **run):
        for number in numbers:
            asked_now = partial(lambda number, _: asked.append(number) or f"return {number}", number)
            model = Scripted(crash if number == stop_at else asked_now)
            results.append(invoke(model, *options, "Handle it", thing=make(number)))
    return results, asked


@pytest.mark.parametrize("make", THINGS.values(), ids=THINGS)
def test_a_restarted_loop_gives_each_item_its_own_result_whichever_it_skips(store, make):
    assert loop(store, [1, 2, 3], make, stop_at=3) == ([1, 2], [1, 2])
    assert loop(store, [3, 4, 5], make, stop_at=5) == ([3, 4], [3, 4])
    assert loop(store, [6, 2, 5], make) == ([6, 2, 5], [6, 5])
    assert loop(store, range(1, 7), make) == ([1, 2, 3, 4, 5, 6], [])


@pytest.mark.parametrize("make", (THINGS | TABLES).values(), ids=THINGS | TABLES)
def test_the_same_id_with_another_object_is_refused(store, make):
    assert invoke(Run("r", store=store), Scripted(["return 1"]), thing=make(1)) == 1
    with pytest.raises(errors.OtherInputs, match="`thing"):
        invoke(Run("r", store=store), Scripted([]), thing=make(2))
    assert invoke(Run("r", store=store), Scripted([]), thing=make(1)) == 1


def test_what_the_program_changes_late_in_one_shared_list_tells_calls_apart(store):
    def set_last(number):
        shared._number[-1] = number
        return shared

    shared = Ticket([0] * 2_000)
    loop(store, [1, 2], set_last)
    assert loop(store, [2, 3], set_last) == ([2, 3], [3])


def test_a_call_after_the_loop_is_made_although_items_were_skipped(store):
    loop(store, [1, 2], Order)
    with Run("r", store=store), Scripted(["return 3", "return 'report'"]):
        assert [invoke("Handle it", thing=Order(3)), invoke("Report", count=1)] == [3, "report"]


def test_the_call_after_a_named_loop_is_made_although_all_of_it_was_skipped(store):
    loop(store, [1, 2], Order, CallName(lambda inputs: inputs["thing"].id))
    with Run("r", store=store):
        assert invoke(Scripted(["return 'report'"]), "Report", count=1) == "report"


def test_a_batch_of_the_items_that_are_left_goes_on(store):
    model = Scripted(lambda _: "return order.id")
    for ids in ([1, 2, 3], [3, 4], [4, 1]):
        assert invoke_many([{"order": Order(id)} for id in ids], model, Run("r", store=store)) == ids
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    "changed", [lambda n: Order(f"ord_{n}", n, "refunded"), lambda n: Order(uuid.uuid4().hex, n)], ids=["state", "id"]
)
def test_an_item_that_has_changed_is_not_taken_for_a_new_one(store, changed):
    loop(store, [1, 2, 3], THINGS["text id"])
    with pytest.raises(errors.OtherInputs, match=r"`thing\.(status|id)` changed"):
        loop(store, [1, 2, 3], changed)
    assert loop(store, [1, 2, 3], changed, same_inputs=True) == ([1, 2, 3], [])


@pytest.mark.parametrize("make", [lambda v: Settings(to=v), lambda v: {"to": v}, Order], ids=["object", "dict", "id"])
@pytest.mark.parametrize(
    "before, now",
    [("Zoë{}@Example.org", "zoe{}@example.org"), ("+1 555-010{}", "1555010{}"), (" 00{}", "{}")],
)
def test_an_item_that_is_only_spelt_otherwise_is_not_taken_for_a_new_one(store, make, before, now):
    loop(store, [1, 2], lambda n: make(before.format(n)))
    with pytest.raises(errors.OtherInputs, match=r"`thing\.(to|id)` changed"):
        loop(store, [1, 2, 3], lambda n: make(now.format(n)))
    assert loop(store, [3], lambda n: make(before.format(n))) == ([3], [3])


def test_what_the_run_itself_changes_in_an_object_does_not_count(store):
    class Shop:
        def __init__(self, token):
            self.sold, self.api_token = 0, token

        def sell(self):
            self.sold += 1
            return self.sold

    def program(model, shop, orders):
        with Run("r", store=store), model:
            return [invoke(shop=shop, order=order) for order in orders]

    orders, shop = [Order(1), Order(2)], Shop("old")
    assert program(Scripted(lambda _: "order.close()\nreturn shop.sell()"), shop, orders) == [1, 2]
    assert program(Scripted([]), shop, orders) == [1, 2]
    orders, shop = [Order(1), Order(2)], Shop("new")
    assert program(Scripted([]), shop, orders) == [1, 2]
    assert (vars(shop), orders[1].status) == ({"sold": 2, "api_token": "new"}, "closed")


@pytest.mark.parametrize("done", [[1], [1, 2]])
@pytest.mark.parametrize("has_payee", [True, False])
def test_items_whose_ids_and_times_are_drawn_afresh_are_not_taken_for_new_ones(store, done, has_payee):
    def job(number):
        return Settings(id=uuid.uuid4(), made=datetime.now(), to=number if has_payee else None)

    loop(store, done, job)
    with pytest.raises(errors.OtherInputs, match=r"`thing\.id`, `thing\.made` changed"):
        loop(store, [1, 2, 3], job)


@pytest.mark.parametrize("fields", [lambda n: {"ref": f"AB12C{n}"}, lambda n: {"made": datetime(2020, 1, n)}])
def test_an_item_is_known_by_its_code_or_its_time_when_all_else_has_changed(store, fields):
    loop(store, [1, 2], lambda n: Settings(euros=n, **fields(n)))
    with pytest.raises(errors.OtherInputs, match=r"`thing\.euros` changed"):
        loop(store, [1, 2], lambda n: Settings(euros=n + 10, **fields(n)))
    assert loop(store, [3], lambda n: Settings(euros=n, **fields(n))) == ([3], [3])


def test_a_stream_that_the_call_has_read_is_still_compared(store, tmp_path):
    file = tmp_path / "a.txt"

    def opened(text):
        if not file.exists() or file.read_text() != text:
            file.write_text(text)
        return file.open()

    for id, make in ("memory", io.StringIO), ("disk", opened):
        with make("old") as stream:
            assert invoke(Run(id, store=store), Scripted(["return x.read()"]), x=stream) == "old"
        with make("old") as stream:
            assert invoke(Run(id, store=store), Scripted([]), x=stream) == "old"
            assert stream.read() == ""
        with make("new") as stream, pytest.raises(errors.OtherInputs, match="changed"):
            invoke(Run(id, store=store), Scripted([]), x=stream)


def test_a_result_that_came_from_an_iterator_is_not_given_for_another(store):
    assert invoke(Run("r", store=store), Scripted(["return sum(x)"]), x=(n for n in [1])) == 1
    with pytest.raises(errors.OtherInputs, match="the iterator `x`"):
        invoke(Run("r", store=store), Scripted([]), x=(n for n in [2]))


def test_calls_that_differ_only_in_a_secret_are_not_mixed_up(store):
    loop(store, [1, 2], tenant := lambda n: Settings(api_key=f"key {n}"))
    with pytest.raises(errors.OtherInputs, match="cannot be told apart"):
        loop(store, [2], tenant)


@pytest.mark.parametrize("cut_short", [False, True])
def test_what_was_set_on_rows_and_never_committed_is_set_again(store, tmp_path, cut_short):
    Base.metadata.create_all(engine := sa.create_engine(f"sqlite:///{tmp_path}/shop.db"))
    with orm.Session(engine) as session, session.begin():
        session.add_all([Customer(number=number) for number in (1, 2, 3)])

    def program(replies):
        with orm.Session(engine) as session, Run("r", store=store), Scripted(replies):
            for customer in session.scalars(sa.select(Customer)).all():
                invoke(customer=customer)
            session.commit()
            return session.scalars(sa.select(Customer.label)).all()

    replies = ["customer.label = f'seen {customer.number}'", "return 1"] * 3
    stop = 3 if cut_short else 4
    with pytest.raises(Crash):
        program([*replies[:stop], crash])
    assert program(replies[stop:]) == program([]) == ["seen 1", "seen 2", "seen 3"]
    engine.dispose()


def opaque(number):
    return iter([number])


def test_calls_that_cannot_be_told_apart_are_refused_unless_they_are_named(store, tmp_path):
    loop(store, [1, 2], opaque)
    with pytest.raises(errors.OtherInputs, match=r"cannot be told apart.*CallName"):
        loop(store, [3], opaque)
    assert loop(store, [1, 2], opaque, same_inputs=True) == ([1, 2], [])

    def named(numbers, replies):
        with Run("named", store=store), Scripted(replies):
            return [invoke(CallName(number), rows=opaque(number)) for number in numbers]

    assert named([1, 2], ["return next(rows)"] * 2) == [1, 2]
    assert named([3, 2], ["return next(rows)"]) == [3, 2]


def test_a_name_lets_a_loop_over_plain_values_skip_but_not_change_one(store):
    def program(jobs):
        model = Scripted(lambda _: "return text")
        with Run("r", store=store), CallName(lambda inputs: inputs["n"]):
            return invoke_many([{"n": n, "text": text} for n, text in jobs], model), len(model.requests)

    assert program([(1, "a"), (2, "b")]) == (["a", "b"], 2)
    assert program([(3, "c"), (2, "b")]) == (["c", "b"], 1)
    with pytest.raises(errors.OtherInputs, match="`text` changed"):
        program([(1, "z")])
    with pytest.raises(errors.UsageError, match="a name of its own"):
        invoke_many([{}, {}], Scripted([]), CallName("all"), Run("other", store=store))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data" / "deep").mkdir(parents=True)
    (tmp_path / "data" / "deep" / "a.txt").write_text("old")
    return tmp_path / "data"


def keep_time(path, text):
    status = path.stat()
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "content": lambda file: file.write_text("new"),
    "content but not time": lambda file: keep_time(file, "new"),
    "added": lambda file: file.with_name("b.txt").touch(),
    "removed": lambda file: file.unlink(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_file_is_a_changed_input_and_one_saved_again_is_not(store, folder, change):
    file = folder / "deep" / "a.txt"
    assert invoke(Run("r", store=store), Scripted(["return 1"]), data={"in": folder}) == 1
    file.write_text("old")
    assert invoke(Run("r", store=store), Scripted([]), data={"in": folder}) == 1
    change(file)
    with pytest.raises(errors.OtherInputs, match=r"deep/[ab]\.txt changed"):
        invoke(Run("r", store=store), Scripted([]), data={"in": folder})


def test_files_that_the_run_wrote_do_not_count_until_someone_else_edits_them(folder):
    def program(replies):
        with Run("r", store=folder / "store.db"), Sandbox(write=folder), Scripted(replies):
            result = invoke(folder=folder, save=lambda: (folder / "by_tool").write_text("x"))
            (folder / "by_program").write_text("x")
        return result

    assert program(["save()\n(folder / 'deep/a.txt').write_text('by cell')\nreturn 1"]) == program([]) == 1
    assert program([]) == 1
    (folder / "by_tool").write_text("edited")
    with pytest.raises(errors.OtherInputs, match="by_tool changed"):
        program([])


def test_one_file_that_is_rewritten_for_each_call_tells_them_apart(store, tmp_path):
    def write(number):
        (tmp_path / "item").write_text(str(number))
        return tmp_path / "item"

    loop(store, [1, 2, 3], write, stop_at=3)
    assert loop(store, [2, 3], write) == ([2, 3], [3])
    with pytest.raises(errors.OtherInputs, match="item changed"):
        loop(store, [4], write)


def billing(fail_first):
    log, failures = [], [fail_first]

    def policy(request):
        if request.call.turns and failures and request.call.inputs.get("who") != "bob":
            return failures.pop()
        return ["note('charge')", "note('mail')\nreturn 'done'"][request.call.turns]

    return log, Scripted(policy)


@pytest.mark.parametrize("many", [False, True])
def test_a_call_that_is_made_again_after_an_error_goes_on(store, many):
    log, model = billing(errors.ModelError("down"))

    def call():
        if many:
            return invoke_many([{"who": "bob"}, {"who": "ann"}], model, note=log.append, concurrency=1)
        return [invoke(model, note=log.append)]

    for _ in range(2):
        with Run("r", store=store):
            try:
                results = call()
            except errors.ModelError:
                results = call()
        assert (set(results), log) == ({"done"}, ["charge", "mail"] * len(results))


def test_a_call_goes_on_once_its_budget_is_raised_and_an_equal_one_after_it_is_new(store):
    log, model = billing("note('mail')\nreturn 'done'")
    with Run("r", store=store), Budget(calls=1) as budget:
        with pytest.raises(errors.BudgetExceeded):
            invoke(model, note=log.append)
        budget.calls += 3
        assert invoke(model, note=log.append) == invoke(model, note=log.append) == "done"
    assert (log, budget.spent.calls) == (["charge", "mail"] * 2, 4)


@pytest.mark.parametrize("done", [[1], [1, 2, 3]])
def test_a_shared_budget_counts_the_calls_that_a_restart_skips(store, done):
    loop(store, done, Order, Budget(calls=5))
    loop(store, [4], Order, budget := Budget(calls=5))
    assert budget.spent.calls == len(done) + 1
    loop(store, [5], Order, budget := Budget(calls=5))
    assert budget.spent.calls == len(done) + 2


def test_a_budget_of_one_call_is_not_charged_for_the_others(store):
    for ids in ([1, 2], [3, 1]):
        with Run("r", store=store), Scripted(lambda _: "return 1"), Children(Budget(calls=9)):
            for id in ids:
                invoke(budget := Budget(calls=1), order=Order(id))
                assert budget.spent.calls == 1


def test_looking_at_a_database_that_the_host_has_open_leaves_its_locks(store, folder):
    with closing(sqlite3.connect(folder / "live.db", isolation_level=None)) as db:
        db.execute("create table t (n)")
        db.execute("begin exclusive")
        invoke(Run("r", store=store), Scripted(["return 1"]), file=folder / "live.db", folder=folder)
        program = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('insert into t values (1)')"
        other = subprocess.run([sys.executable, "-c", program, folder / "live.db"], capture_output=True, text=True)
    assert "database is locked" in other.stderr
