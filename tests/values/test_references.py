"""Operators, text and hashing on host objects."""

import contextlib
import dataclasses
import sqlite3

import pydantic
import pytest
import sqlalchemy
from support.script import feedback_on, play, result_of
from values.subjects import (
    Basket,
    Caseless,
    Client,
    Config,
    Money,
    Sku,
    Span,
    Tags,
    User,
    Version,
    alchemy_row,
    sqlite_row,
)

from invocant import Agent, Approve, Hook, Run, invoke
from invocant.journal.journal import Journal
from invocant.testing import Scripted


def test_rows_urls_and_records_compare_print_and_serve_as_keys():
    code = """
return [
    rows[0] == rows[1], len(set(rows)), dict(rows[2]), row == (1, 'a'), {(1, 'a'): 5}[row], str(row),
    dict(row._mapping), f'{url}', prices[cost], f'{cost + cost:.2f}',
    sorted([cost * 3, cost])[0] is cost, json.dumps(config),
]"""
    inputs = {"rows": [sqlite_row(n) for n in (1, 1, 2)], "row": alchemy_row(1), "config": Config(a=Sku("b"))}
    url = pydantic.HttpUrl("https://example.org/a")
    assert result_of(code, url=url, cost=Money(150), prices={Money(150): "tea", Money(1): "gum"}, **inputs) == [
        *(True, 2, {"id": 2, "name": "a"}, True, 5, "(1, 'a')", {"id": 1, "name": "a"}),
        *("https://example.org/a", "tea", "3.00 EUR", True, '{"a": "b"}'),
    ]


def test_reads_need_no_approval_and_a_change_in_place_does():
    asked, basket = [], Basket([])
    code = "cost + cost, cost < cost, str(cost), dict(row), user.model_dump(), [*row]\ncost += cost\nbasket += 1"
    approve = Approve(ask=lambda call: asked.append((call.name, call.op)))
    feedback = feedback_on(code, approve, cost=Money(1), row=sqlite_row(1), user=User(id=1), basket=basket)
    assert (asked, basket.items) == ([("basket", "iadd")], [])
    assert "not approved" in feedback


def test_only_a_change_waits_for_the_disk(monkeypatch):
    synced, commit = [], Journal.commit
    monkeypatch.setattr(Journal, "commit", lambda journal, sync=False: synced.append(sync) or commit(journal, sync))

    def syncs(code):
        synced.clear()
        result_of(f"{code}\nreturn 1", Run(f"syncs {len(code)}"), cost=Money(1), row=sqlite_row(1), basket=Basket([]))
        return sum(synced)

    assert syncs("cost + cost, cost == cost, str(cost), dict(row)") == syncs("pass") == syncs("basket += 1") - 1


@pytest.mark.parametrize("name", ["cost.cents", "cents"])
def test_printing_does_not_get_around_the_guard_on_an_attribute(name):
    feedback = feedback_on("print(repr(cost))", Approve(name, ask=lambda call: False), cost=Money(4242))
    assert "not approved" in feedback and "4242" not in feedback


def test_operators_pass_through_the_hooks():
    class Log(Hook):
        def call(self, tool_call, proceed):
            seen.append(tool_call.op)
            return proceed(tool_call)

    seen = []
    result_of("return a == a, -a, 2 * a, str(v)", Log(), a=Money(1), v=Version(1))
    assert seen == ["eq", "neg", "rmul", "str"]


@dataclasses.dataclass(frozen=True)
class Service:
    settings: object

    def get(self):
        pass


class Chatty:
    def __init__(self):
        self._password = "canary"

    def __str__(self):
        return f"logged in with {self._password}"


class Formatted(Client):
    def __format__(self, spec):
        return f"to {self!r}"


@pytest.mark.parametrize(
    "client",
    [
        Client(),
        Chatty(),
        Formatted(),
        Service(Client()),
        Service({"Authorization": "canary"}),
        Service("postgresql://ann:canary@db/shop"),
        Config(api_key="canary"),
        pydantic.HttpUrl("https://ann:canary@example.org"),
    ],
    ids=lambda client: type(client).__name__,
)
def test_a_secret_in_the_text_of_a_host_object_stays_hidden(client):
    uses = ["print(client)", "client", "print([client])", "print(template % (client,))", "return f'to {client}'"]
    _, seen = play(
        [*uses, "return None"],
        client=client,
        template=type("Template", (str,), {"__mod__": lambda a, b: str(a) % b})("%r"),
    )
    assert "canary" not in "".join(seen)
    assert "withheld" in seen[-1]


def test_references_as_keys_and_as_text_survive_a_checkpoint():
    model = Scripted(
        ["index = {word: 1, span: 2, sku: 3}\nreturn 0", "return index[other], index[0, 1], index['a'], sku.upper()"]
    )
    agent = Agent(model, word=Caseless("a"), other=Caseless("A"), span=Span(0, 1), sku=Sku("a"))
    agent.session("keys").send("first")
    assert agent.session("keys").send("second") == (1, 2, 3, "SKU")


def test_an_instance_of_a_subclass_or_with_methods_is_an_instance_of_the_declared_class():
    class Staff(User):
        pass

    def pay(user: User, cost: Money):
        pass

    code = "return isinstance(staff, User), isinstance(cost, Money), isinstance(cost, User)"
    assert result_of(code, pay=pay, staff=Staff(id=1), cost=Money(1)) == (True, True, False)


def test_a_root_model_is_returned_by_name_or_as_its_content():
    assert [result_of(f"return {code}", Tags) for code in ("Tags(root=['a'])", "Tags(['a'])", "['a']")] == [
        Tags(["a"])
    ] * 3
    scores = pydantic.RootModel[dict[str, int]]
    assert result_of("return given", scores, given=scores({"root": 1})) == scores({"root": 1})
    assert result_of("return [Tags(['a'])]", list[Tags]) == [Tags(["a"])]


def test_a_copied_model_dumps_as_the_real_one_does():
    class Line(pydantic.BaseModel):
        unit_price: int = pydantic.Field(alias="unitPrice")
        user: User

    line = Line(unitPrice=1, user=User(id=2))
    code = "line.unit_price = 5\nreturn line.model_dump(by_alias=True), line.user.model_dump_json(exclude={'tags'})"
    assert result_of(code, line=line) == ({"unitPrice": 5, "user": {"id": 2, "tags": []}}, '{"id":2}')


def test_a_part_that_a_value_holds_twice_is_one_object():
    user, row = User(id=1), [0]
    data = {"all": [user], "by_id": {1: user}, "grid": (row, row)}
    code = "data['all'][0].id = 7\ndata['grid'][0].append(1)\nreturn data['by_id'][1].id, data['grid']"
    assert result_of(code, data=data) == (7, ([0, 1], [0, 1]))


@pytest.fixture
def engine():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.begin() as connection:
        connection.exec_driver_sql("create table t as select 1 as n, 'a' as s union select 2, 'b'")
    yield engine
    engine.dispose()


@pytest.mark.parametrize(
    "code",
    [
        "pd.read_sql('select * from t where n > 1', engine).values.tolist()",
        "pd.read_sql_query(text('select * from t where n > :n'), engine, params={'n': 1}).values.tolist()",
        "pd.read_sql('select * from t where n > 1', con=engine.connect()).values.tolist()",
        "[list(row) for row in engine.connect().execute(text('select * from t where n > :n'), {'n': 1})]",
        "[[*engine.connect().execute(text('select * from t where n > :n').bindparams(n=1)).one()]]",
    ],
)
def test_an_engine_is_queried_as_in_plain_python(engine, code):
    assert result_of(f"from sqlalchemy import text\nreturn {code}", engine=engine) == [[2, "b"]]


def test_what_cannot_work_on_an_engine_says_what_does(engine):
    advice = (
        feedback_on("pd.read_sql_table('t', engine)", engine=engine).rpartition("like this: ")[2].partition("\n")[0]
    )
    code = f"import sqlalchemy\nquery, parameters = 'select n from t', {{}}\n{advice}\nreturn list(df.n)"
    assert result_of(code, engine=engine) == [1, 2]
    assert "host object" not in feedback_on("pd.read_sql('select nothing from t', engine)", engine=engine)
    assert "Give plain SQL" in feedback_on(
        "import sqlalchemy\nengine.connect().execute(sqlalchemy.select(1))", engine=engine
    )


@pytest.mark.parametrize("factory", [None, sqlite3.Row])
def test_pandas_reads_from_a_sqlite_connection(factory):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = factory
        table = invoke(Scripted(["return pd.read_sql('select 1 as n, ? as s', db, params=['a'])"]), db=db)
    assert table.to_dict("records") == [{"n": 1, "s": "a"}]
