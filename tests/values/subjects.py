"""Real objects, and things that code does with them."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import sqlite3
import types
import typing
import uuid

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import sqlalchemy


@dataclasses.dataclass(frozen=True, order=True)
class Money:
    cents: int

    def euros(self):
        return self.cents / 100

    def __add__(self, other):
        return Money(self.cents + other.cents) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __mul__(self, factor):
        return Money(self.cents * factor) if isinstance(factor, int) else NotImplemented

    __rmul__ = __mul__

    def __neg__(self):
        return Money(-self.cents)

    def __float__(self):
        return self.euros()

    def __format__(self, spec):
        return f"{self.euros():{spec}} EUR"


@dataclasses.dataclass
class Basket:
    items: list

    def count(self):
        return len(self.items)

    def __iadd__(self, item):
        self.items.append(1)
        return self


@dataclasses.dataclass(order=True, unsafe_hash=True)
class Ranked:
    rank: int
    note: str = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Version:
    major: int

    def __str__(self):
        return f"v{self.major}"

    def __bool__(self):
        return self.major > 0

    def __lt__(self, other):
        return self.major > other.major if isinstance(other, Version) else NotImplemented


@dataclasses.dataclass
class Account:
    balance: int
    log: list


@attrs.frozen(order=True)
class Spot:
    x: int
    name: str


@attrs.define
class Tally:
    n: int


class User(pydantic.BaseModel):
    id: int
    tags: list[str] = []


class Visitor(pydantic.BaseModel):
    id: int
    _visits: int = 0


def visitor(n):
    made = Visitor(id=n // 2)
    made._visits = n
    return made


class Customer(pydantic.BaseModel, extra="allow"):
    name: str


class Pay(pydantic.BaseModel):
    cents: int
    note: str = ""

    @pydantic.field_validator("cents")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


@dataclasses.dataclass
class Line:
    price: float
    note: str = ""

    def __post_init__(self):
        self.price *= 1.2


@dataclasses.dataclass
class Row:
    qty: int
    total: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.total = self.qty * 2


class Greeter(pydantic.BaseModel, frozen=True):
    name: str

    def greet(self):
        return f"hello {self.name}"


class Tags(pydantic.RootModel[list[str]]):
    pass


class Level(enum.Enum):
    LOW, MID, HIGH = range(3)

    def __str__(self):
        return self.name.title()


class Point(typing.NamedTuple):
    x: int
    y: int


class Span(typing.NamedTuple):
    start: int
    end: int

    def length(self):
        return self.end - self.start


@functools.total_ordering
class Caseless:
    def __init__(self, word):
        self.word = word

    def __eq__(self, other):
        return self.word.lower() == other.word.lower() if isinstance(other, Caseless) else NotImplemented

    def __lt__(self, other):
        return self.word.lower() < other.word.lower() if isinstance(other, Caseless) else NotImplemented

    def __hash__(self):
        return hash(self.word.lower())

    def __repr__(self):
        return f"Caseless({self.word!r})"


class Sku(str):
    def upper(self):
        return "SKU"


class Id(int):
    def __repr__(self):
        return f"Id({int(self)})"


class Client:
    def __init__(self):
        self._held = "canary"

    def __repr__(self):
        return f"Client({self._held})"


class Shelf:
    def __init__(self, things):
        self._things = things

    def get(self, at):
        return self._things[at]


Ratio, Blob = type("Ratio", (float,), {}), type("Blob", (bytes,), {})
Config, Stack, Bag = type("Config", (dict,), {}), type("Stack", (list,), {}), type("Bag", (set,), {})
Day, Price = type("Day", (datetime.date,), {}), type("Price", (decimal.Decimal,), {})
WORDS = ("a", "A", "b")
_engine = sqlalchemy.create_engine("sqlite://")


def sqlite_row(n):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("select ? as id, 'a' as name", (n,)).fetchone()


def alchemy_row(n):
    with _engine.connect() as connection:
        return connection.execute(sqlalchemy.text("select :n as id, 'a' as name"), {"n": n}).one()


# Each makes a new object from 0, 1 or 2.
SUBJECTS = {
    "sqlite row": sqlite_row,
    "SQLAlchemy row": alchemy_row,
    "SQLAlchemy mapping": lambda n: alchemy_row(n)._mapping,
    "HttpUrl": lambda n: pydantic.HttpUrl(f"https://example.org/{n}"),
    "frozen dataclass with methods": Money,
    "dataclass with methods": lambda n: Basket([n]),
    "ordered dataclass": lambda n: Ranked(n // 2, WORDS[n]),
    "dataclass with special methods": Version,
    "dataclass": lambda n: Account(n, [n]),
    "frozen attrs": lambda n: Spot(n, "a"),
    "attrs": Tally,
    "model": lambda n: User(id=n, tags=["a"]) if n else User(id=n),
    "model with private attributes": visitor,
    "model with methods": lambda n: Greeter(name=WORDS[n]),
    "model with extra fields": lambda n: Customer(name="a", id=n),
    "model with a validator": lambda n: Pay(cents=n),
    "dataclass that converts": lambda n: Line(n + 0.5),
    "dataclass that computes": Row,
    "root model": lambda n: Tags(list(WORDS[:n])),
    "enum": Level,
    "named tuple": lambda n: Point(n, 1),
    "named tuple with methods": lambda n: Span(n, 1),
    "class with equality": lambda n: Caseless(WORDS[n]),
    "client": lambda n: Client(),
    "str subclass": lambda n: Sku(WORDS[n]),
    "int subclass": Id,
    "float subclass": lambda n: Ratio(n / 2),
    "bytes subclass": lambda n: Blob(b"a" * n),
    "dict subclass": lambda n: Config(id=n),
    "list subclass": lambda n: Stack([n, 1]),
    "set subclass": lambda n: Bag({n, 1}),
    "date subclass": lambda n: Day(2025, 1, n + 1),
    "Decimal subclass": Price,
    "address": lambda n: ipaddress.ip_address(f"192.0.2.{n}"),
    "namespace": lambda n: types.SimpleNamespace(id=n),
    "UserDict": lambda n: collections.UserDict(id=n),
    "mapping proxy": lambda n: types.MappingProxyType({"id": n}),
    "keys": lambda n: {n: 1, 1: 1}.keys(),
    "int": int,
    "str": WORDS.__getitem__,
    "tuple": lambda n: (n, "a"),
    "list": lambda n: [n, 1, 0],
    "nested list": lambda n: [[n], {"id": [1]}],
    "dict": lambda n: {"id": n},
    "set": lambda n: {n, 1},
    "Counter": lambda n: collections.Counter(id=n + 1),
    "deque": lambda n: collections.deque([n, 1]),
    "date": lambda n: datetime.date(2025, 1, n + 1),
    "Decimal": decimal.Decimal,
    "Decimal to round": lambda n: decimal.Decimal(n) + decimal.Decimal("0.665"),
    "Fraction": lambda n: fractions.Fraction(n, 2),
    "UUID": lambda n: uuid.UUID(int=n),
    "numpy": lambda n: np.array([n, 1]),
    "pandas": lambda n: pd.DataFrame({"id": [n, 1]}),
    "pandas column": lambda n: pd.Series([n, 1], name="id"),
    "polars": lambda n: pl.DataFrame({"id": [n, 1]}),
    "polars column": lambda n: pl.Series("id", [n, 1]),
    "Arrow": lambda n: pa.table({"id": [n, 1]}),
}


def spoil(value):
    """A tool that changes what it is given."""
    if isinstance(value, list | collections.deque):
        if isinstance(value[0], list):
            value[0].append(7)
        value.reverse()
        value.append(7)
    elif isinstance(value, dict | collections.UserDict | pd.DataFrame):
        value["new"] = 7
    elif isinstance(value, set):
        value.add(7)
    elif isinstance(value, np.ndarray | pd.Series | pl.Series):
        value[0] = 7
    elif isinstance(value, pl.DataFrame):
        value[0, "id"] = 7
    elif isinstance(value, Account):
        value.balance += 7
        value.log.append(7)
    elif isinstance(value, User):
        value.tags.append("new")
    elif isinstance(value, Visitor):
        value._visits += 7


def spoil_first(first, second):
    """Gives what it then sees of the second."""
    spoil(first)
    return [second]


_ARITHMETIC = ["+", "-", "*", "/", "//", "%", "|", "&", "^"]
_FUNCTIONS = "bool int float abs round len list tuple dict sorted sum str repr format json.dumps math.floor"
_KINDS = "str int float dict list tuple abc.Mapping abc.Sequence abc.Iterable abc.Sized abc.Hashable numbers.Number"

# Each sets `r`, from `a` and `b`.
ON_TWO = [
    *(f"r = a {op} b" for op in ["==", "!=", "<", "<=", ">", ">=", *_ARITHMETIC]),
    *(f"c = a; a {op}= b; r = a, c" for op in ("+", "-", "|")),
    "r = a in [b]",
    "r = [a, b].count(a)",
    "r = hash(a) == hash(b) or a != b",
    "r = len({a, b})",
    "r = {a: 1}.get(b)",
    "r = len(collections.Counter([a, b, a]))",
    "r = sorted([a, b])",
    "r = max(a, b)",
    "r = sum([a, b])",
    "r = divmod(a, b)",
    "r = [a, b]; c = r[0]; spoil(r); r = r, c",
    "r = echo({a: b})",
    "r = spoil_first(a, b), a",
    "r = pd.DataFrame([a, b]).shape",
    "r = np.array([a, b]).shape",
    "r = pd.Series([a, b]).nunique()",
]
ON_ONE = [
    *(f"r = {name}(a)" for name in _FUNCTIONS.split()),
    *(f"r = isinstance(a, {kind})" for kind in _KINDS.split()),
    *(f"r = {text}" for text in ("-a", "+a", "~a", "a * 2", "2 * a", "a + 1", "1 - a", "a ** 2", "a == None")),
    *(f"r = {text}" for text in ("f'{a}'", "f'{a!r}'", "f'{a:>8}'", "f'{a:.2f}'", "'%s' % (a,)", "str([a])")),
    *(f"r = {text}" for text in ("a[0]", "a[-1]", "a[:1]", "a['id']", "a.id", "1 in a", "'id' in a", "[*a]", "{**a}")),
    *(f"r = {text}" for text in ("list(reversed(a))", "[10, 11, 12][a]", "'-'.join([a])", "a.upper()", "a._asdict()")),
    *(f"r = {text}" for text in ("a.model_dump()", "a.model_dump_json()", "type(a).__name__", "echo(a) == a")),
    "r = hasattr(a, 'model_dump') or dataclasses.asdict(a)",
    "r = pd.Series(a).shape",
    "r = pd.DataFrame([a]).shape",
    "c = twice(a); spoil(c[0]); r = c",
    "r = io.StringIO(); csv.writer(r).writerow(a); r = r.getvalue()",
    "r = json.dumps([a], default=str)",
    "r = json.dumps(a, indent=1)",
    "r = [0]; c = r; r += a; r = c",
    "r = {}; r.update(a)",
    "r = a.model_dump(exclude_unset=True)",
    "r = a.get('id', object()) == 1",
    "x, y = a; r = x, y",
    "r = io.StringIO(); print(a, file=r); r = r.getvalue()",
    "spoil(a); r = a",
    "r = spoil_first(a, a), a",
    "r = spoil_first(second={1: (a,)}, first=a), a",
    "c = [a]; r = spoil_first(c, [c, c]), c",
    "r = echo(a)",
    "r = round(a, 2)",
    "r = pl.DataFrame([a, a, a]); r = r.columns, r.shape",
    "spoil(echo([a])[0]); r = a",
    "r = [name for name in vars(a) if name not in (getattr(a, 'model_extra', None) or ())]",
    "a.note = 'ok'; r = echo(a)",
    "r = type(a)(qty=a.qty + 7); r = r.total, r",
    "r = type(a)(cents=len(a.note) + a.cents); r = r.cents, r",
    "r = dataclasses.replace(a, note='ok'); r = str(r), r",
    "r = a.model_copy(update={'note': 'ok'})",
    "a['id'] = 7; r = a",
    "a.append(7); r = a",
    "c = [a]; spoil(a); spoil(a); r = c",
    "c = copy.deepcopy(a); spoil(c); r = a, c",
]
