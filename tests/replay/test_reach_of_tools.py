"""A tool's changes are put back wherever it made them: in globals, in classes, and anywhere in a large object."""

import io
import subprocess
import sys
import types
from pathlib import Path

import pytest
from support.crashing import Crash, crash

from invocant import Run, errors, invoke, invoke_many, repeatable
from invocant.testing import Scripted

HEAD = """
import collections, dataclasses, functools, io, itertools, logging, os, random, re, sqlite3, threading, time, types
import numpy as np, pandas as pd

@dataclasses.dataclass
class Account:
    id: int
    euros: int = 0
"""


@pytest.fixture
def start(monkeypatch):
    """Gives a program's module as a new process would have it, beside a module `state` of its own."""

    def start(source):
        for name, code in ("state", "count, found = 0, []"), ("program", HEAD + source):
            monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
            exec(code, vars(module))
        return module

    return start


def use_twice(store, module, replies=("tool(1)", "tool(2)\nreturn 1"), **run):
    invoke(Run("r", store=store, **run), Scripted(list(replies)), tool=module.tool)
    return repr(module.seen())


def program(setup, change, seen):
    return f"{setup}\ndef tool(n):\n    {change}\nseen = lambda: {seen}"


CHANGES = {
    "a global list": ("FOUND = []", "FOUND.append(n)", "FOUND"),
    "a global number": ("total = 0", "global total; total += n", "total"),
    "a new global": ("", "global last; last = n", "globals().get('last')"),
    "through globals()": ("total = 0", "globals()['total'] += n", "total"),
    "a list through globals()": ("FOUND = []", "globals()['FOUND'].append(n); FOUND.append(0)", "FOUND"),
    "a computed name": ("", "globals()[f'row{n}'] = [n]", "[globals().get(f'row{n}') for n in (1, 2)]"),
    "a function by its name": ("LOG = []\ndef add(n): LOG.append(n)", "globals()['add'](n)", "LOG"),
    "its own module": ("import sys; total = 0", "setattr(sys.modules[__name__], 'total', n)", "total"),
    "a module's computed name": ("import state", "setattr(state, 'count', n)", "state.count"),
    "through a helper": (
        "SEEN = {'a', 'b'}\ndef add(n): [SEEN.add(m) for m in [n]]",
        "add(n)",
        "sorted(map(str, SEEN))",
    ),
    "behind a decorator": ("LOG = []\n@functools.cache\ndef add(n): LOG.append(n)", "add(n)", "LOG"),
    "another module": ("import state", "state.count += n; state.found.append(n)", "(state.count, state.found)"),
    "a late import": ("import sys", "from state import found; found.append(n)", "sys.modules['state'].found"),
    "a method": ("LOG = []\nclass A:\n def go(self, n): LOG.append(n)", "A().go(n)", "LOG"),
    "a class": ("class A: n, all = 0, []", "A.n += n; A().all.append(n)", "(A.n, A.all)"),
    "a function's attribute": ("", "tool.calls = getattr(tool, 'calls', 0) + n", "vars(tool)"),
    "a global object": ("BANK = {'a': Account(1)}; mine = BANK['a']", "BANK['a'].euros += n", "mine"),
    "a namespace": ("S = types.SimpleNamespace(n=0)", "S.n += n", "S"),
    "a subclass of dict": ("class D(dict): pass\nd = D()", "d[n] = n", "d"),
    "a list in a tuple": ("alias = []; PAIR = (alias, 'x')", "PAIR[0].append(n)", "alias"),
    "an array in a dict": ("alias = np.zeros(3); d = {'a': alias}", "d['a'][n] = n", "(alias, d['a'] is alias)"),
    "another array in a dict": ("raw = np.zeros(3); d = {'a': raw}", "d['a'] = d['a'] + n", "(raw, d)"),
    "Arrow in a dict": ("import pyarrow as pa; d = {'a': pa.array([0])}", "d['a'] = pa.array([n])", "d['a'][0]"),
    "bytes": ("data = alias = bytearray(3)", "data[n] = n", "alias"),
    "polars": (
        "import polars as pl; t = alias = pl.DataFrame({'a': range(2_000)})",
        "t[-n, 'a'] = 0",
        "alias['a'].sum()",
    ),
    "an image": (
        "import PIL.Image; im = alias = PIL.Image.new('L', (3, 3))",
        "im.putpixel((n, n), 9)",
        "alias.tobytes()",
    ),
    "a library's data": ("import email.message; mail = email.message.Message()", "mail['To'] = str(n)", "mail.items()"),
    "a counter": ("IDS = itertools.count(5)", "next(IDS)", "IDS"),
    "beside a time": ("STATS = {'began': time.time(), 'n': 0}", "STATS['n'] += n", "STATS['n']"),
    "late in a list": ("rows = [0] * 5_000", "rows[-n] = n", "rows[-3:]"),
    "late in rows": ("rows = [{'n': [n]} for n in range(5_000)]", "rows[-n]['n'].append(0)", "rows[-3:]"),
    "late in a dict": ("rows = collections.Counter(range(5_000))", "rows[4_000] += n", "rows[4_000]"),
    "a swap in a set": ("s = set(range(5_000))", "s.remove(n); s.add(-n)", "sum(s)"),
    "a late object": ("a = list(map(Account, range(1_500))); mine = a[-1]", "a[-1].euros += n", "mine"),
    "deep": (
        "a = b = Account(0)\nfor _ in range(80): a = Account(a)",
        "c = a\n    while c.id: c = c.id\n    c.euros += n",
        "b",
    ),
    "an array": ("grid = alias = np.zeros((3_000, 2))", "grid[-n, 1] = n", "alias.sum()"),
    "a table": (
        "t = alias = pd.DataFrame({'a': range(20_000), 's': 'x'})",
        "t.loc[9_000 + n, 'a'] = 0",
        "alias.a.sum()",
    ),
    "a table's text": ("t = pd.DataFrame({'s': ['x'] * 20_000})", "t.iat[-n, 0] = 'y'", "list(t.s[-3:])"),
    "a table's lists": ("t = pd.DataFrame({'a': [[] for _ in range(10_001)]})", "t.a[9_000].append(n)", "t.a[9_000]"),
}


@pytest.mark.parametrize("parts", CHANGES.values(), ids=CHANGES)
def test_a_change_is_there_after_a_restart(store, start, parts):
    before = repr(start(program(*parts)).seen())
    assert before != use_twice(store, start(program(*parts))) == use_twice(store, start(program(*parts)), [])


ORDINARY = {
    "a logger": ("log = logging.getLogger('shop')", "log.info('%s', n)"),
    "loggers with no handler": (
        "log = logging.Logger('shop'); log.manager = logging.Manager(log)",
        "log.manager.getLogger(f'item {n}').info('sold')",
    ),
    "a lock and dice": ("lock, dice = threading.Lock(), random.Random()", "with lock: dice.random()"),
    "a connection on first use": (
        "db = None",
        "global db; db = db or sqlite3.connect(':memory:'); db.execute('select 1')",
    ),
    "a pool": ("CONNECTIONS = {}", "CONNECTIONS[n] = threading.Lock()"),
    "a model on first use": ("MODEL = None", "global MODEL; MODEL = MODEL or {'pattern': re.compile('a')}"),
    "a cache": ("_cache = {}", "_cache[n] = re.compile('a') if n > 1 else n"),
    "a token": ("HEADERS = {'Accept': 'json'}", "HEADERS['Authorization'] = f'Bearer {n}' + 'q' * 20"),
    "a stream that is closed": ("out = io.StringIO('a')", "out.close()"),
    "a proxy": (
        "class P:\n def __getattribute__(self, name): raise RuntimeError\nrequest = P(); both = [request]",
        "request, both",
    ),
    "the environment": ("from os import environ", "environ['SHOP'] = 'x'; del environ['SHOP']"),
    "an HTTP client": (
        "import httpx; web = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))",
        "web.get('http://shop')",
    ),
    "a table that is read": (
        "t = pd.DataFrame({'a': range(50_000)}); t['b'] = t.a % 3; t['c'] = t.b.astype('category')",
        "t.values, t.T, t.describe(), t.groupby('c').a.sum(), t.iloc[n], t.a.is_unique",
    ),
    "SQLAlchemy": (
        """import sqlalchemy as sa; from sqlalchemy import orm
class Base(orm.DeclarativeBase): pass
class Row(Base):
    __tablename__ = 'rows'
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
rows = Row.__table__
Base.metadata.create_all(engine := sa.create_engine('sqlite://'))""",
        "with orm.Session(engine) as s, s.begin(): s.add(Row()); s.get(Row, 1); s.execute(rows.select())",
    ),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("parts", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_program_goes_on_and_its_tool_still_works(tmp_path, start, parts):
    use_twice(tmp_path / "s.db", start(program(*parts, None)))
    use_twice(tmp_path / "s.db", module := start(program(*parts, None)), [])
    assert module.tool(3) is None
    assert b"q" * 20 not in (tmp_path / "s.db").read_bytes()


def test_a_global_that_cannot_be_stored_is_named(store, start):
    source = program("OUT = []", "OUT.append(io.BytesIO())", "len(OUT)")
    use_twice(store, start(source))
    with pytest.raises(errors.OtherInputs, match=r"`program\.OUT` in memory.*same_inputs"):
        use_twice(store, start(source), [])
    assert use_twice(store, start(source), [], same_inputs=True) == "0"


def test_a_change_goes_to_its_own_item_or_is_refused(store, start):
    def bank(ids):
        change = "next(a for a in BANK if a.id == 2).euros += n"
        return start(program(f"BANK = list(map(Account, {ids}))", change, "{a.id: a.euros for a in BANK}"))

    use_twice(store, bank([1, 2]))
    assert use_twice(store, bank([2, 3, 1]), []) == "{2: 3, 3: 0, 1: 0}"
    with pytest.raises(errors.OtherInputs, match=r"`program\.BANK\[\]\.euros`"):
        use_twice(store, bank([1, 3]), [])


def test_what_the_program_resets_between_calls_is_filled_again(store, start):
    def run():
        module, seen = start(program("FOUND, last = [], None", "global last; last = 1; FOUND.append(n)", None)), []
        with Run("r", store=store), Scripted(lambda _: "for n in range(count):\n    tool(n)\nreturn 1"):
            for count in (1, 3, 2):
                invoke(tool=module.tool, count=count)
                seen.append((module.last, list(module.FOUND)))
                module.last = module.FOUND.clear()
        return seen

    assert run() == run() == [(1, [0]), (1, [0, 1, 2]), (1, [0, 1])]


def test_a_batch_gets_back_what_each_call_did_to_shared_objects(store, start):
    def run():
        module = start(program("BANK = list(map(Account, range(1_200)))", "BANK[-n].euros = n", "BANK[-9:]"))
        model = Scripted(lambda _: "tool(n)\nreturn n")
        invoke_many([{"n": n} for n in range(1, 9)], model, Run("r", store=store), tool=module.tool)
        return [account.euros for account in module.seen()]

    assert run() == run() == [0, 8, 7, 6, 5, 4, 3, 2, 1]


def test_a_late_change_by_the_run_is_no_changed_input(store, start):
    shop = start(
        "class Shop:\n def __init__(self): self.rows = [0] * 2_000\n def sell(self): self.rows[-1] += 1"
    ).Shop()
    for replies in ["shop.sell()\nreturn 1"], []:
        invoke(Run("r", store=store), Scripted(replies), shop=shop)
    assert shop.rows[-1] == 1


@pytest.mark.parametrize("make, result", [(int, "[0, 1]"), (lambda _: io.BytesIO(), "unknown")])
def test_a_tool_that_is_repeated_gets_back_what_its_own_calls_had_gathered(store, make, result):
    def run(inner, last):
        @repeatable
        def gather():
            found = []
            for n in range(2):
                invoke(Scripted(inner), n=n, keep=lambda n: found.append(make(n)))
            return last(found)

        code = "try:\n    return gather()\nexcept OutcomeUnknown:\n    return 'unknown'"
        return invoke(Run("r", store=store, same_inputs=True), Scripted([code]), gather=gather)

    with pytest.raises(Crash):
        run(["keep(n)\nreturn 1"], crash)
    assert run([], str) == result


def test_a_program_that_is_installed_like_a_library_is_watched_too(store):
    source = "FOUND = []\ndef keep(n): FOUND.append(n)\ninvoke(Run('r', store=store), model, keep=keep)"
    for replies in ["keep(1)\nreturn 1"], []:
        module = sys.modules["installed.jobs"] = types.ModuleType("installed.jobs")
        module.__file__, module.__package__ = "/lib/site-packages/installed/jobs.py", "installed"
        vars(module).update(invoke=invoke, Run=Run, store=store, model=Scripted(replies))
        exec(source, vars(module))
        assert sys.modules.pop("installed.jobs").FOUND == [1]


TOO_LARGE = """
import os, sys
from invocant import Run, invoke
from invocant.replay.identity import alterations
from invocant.testing import Scripted

alterations.QUICK, alterations.ALLOWANCE = 1e-9, 0  # as if each look took long
store, how = sys.argv[1:]
rows = [0, 0, 0]
def put(n):
    rows[n] = 1
def die(*_):
    os._exit(9)
CELL = "for n in range(3):\\n    put(n)\\n"
replies = {"in the cell": [CELL + "die()"], "after it": [CELL, die]}.get(how, ["return 1"])
invoke(Run("r", store=store, same_inputs=how == "agrees"), Scripted(replies), put=put, die=die)
print(rows)
"""


def test_a_kill_amid_calls_that_there_was_no_time_to_check_is_reported(tmp_path):
    def run(store, how):
        command = [sys.executable, "-c", TOO_LARGE, Path(tmp_path, store), how]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout.strip() or done.stderr

    run("a.db", "after it")
    assert run("a.db", "again") == "[1, 1, 1]"
    run("b.db", "in the cell")
    assert "too large to check after each" in run("b.db", "again")
    assert run("b.db", "agrees") == "[1, 0, 0]"
