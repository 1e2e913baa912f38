import enum
import functools
from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest
from support.script import feedback_on, play
from typing_extensions import TypedDict

from invocant import Agent, Hook
from invocant.testing import Scripted


def shown(**inputs):
    return play(["return 1"], "Go", **inputs)[1][0]


class Bank:
    """The shop's account."""

    def pay(self, to: str, amount: int) -> dict:
        """Pay a supplier. Each call pays out.

        The amount is in cents.
        """


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(TypedDict):
    street: str


class Parcel(pydantic.BaseModel):
    to: Address
    grams: int = pydantic.Field(le=2000, description="With the box")
    speed: Speed = Speed.SLOW
    api_key: str = "sk-9f8e7d6c"


def ship(parcels: "list[Parcel]", insured: Annotated[int, "in euros"] = 0, speed: Speed = Speed.FAST): ...


@pytest.mark.parametrize("tool", [Bank(), Bank().pay], ids=["an object", "a function"])
def test_a_docstring_is_shown_whole_and_no_call_is_advised(tool):
    prompt = shown(bank=tool)
    assert "The amount is in cents." in prompt and "print(bank" not in prompt


@pytest.mark.parametrize("tool", [ship, type("Post", (), {"ship": staticmethod(ship)})()], ids=["function", "method"])
def test_a_tool_shows_the_records_that_it_takes(tool):
    prompt = shown(post=tool)
    parts = [
        "(parcels: list[Parcel], insured: Annotated[int, in euros] = 0, speed: Speed = Speed.FAST)",
        "grams: int  # le=2000, With the box",
        "speed: Speed = Speed.SLOW",
        "street: str",
        "FAST = 'fast'",
        "api_key: str = ...",
    ]
    assert [part for part in parts if part not in prompt] == []


def with_connection(function):
    @functools.wraps(function)
    def wrapper(order: int):
        return function("connection", order)

    return wrapper


def retried(function):
    @functools.wraps(function)
    def wrapper(*args, tries=3, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def status(db, order: int) -> str: ...


class Orders:
    @retried
    def status(self, order: int) -> str: ...


@pytest.mark.parametrize(
    ("tool", "signature"),
    [
        (with_connection(status), "tool(order: int) -> str"),
        (functools.cache(with_connection(status)), "tool(order: int) -> str"),
        (retried(with_connection(status)), "tool(order: int, *, tries=3) -> str"),
        (functools.partial(retried(status), "connection"), "tool(order: int, *, tries=3) -> str"),
        (Orders(), "tool.status(order: int, *, tries=3) -> str"),
    ],
)
def test_a_wrapped_tool_shows_the_signature_that_is_called(tool, signature):
    assert signature in shown(tool=tool)


@dataclass
class Order:
    note: str
    cents: int
    token: str = "hunter2"

    @property
    def euros(self) -> float:
        """Tax included."""
        raise AssertionError("a preview runs no property")


def test_a_record_with_a_property_shows_its_fields_and_the_property():
    prompt = shown(order=Order(note := "Leave it at the door. " * 50, 250))
    assert f"order.note: str = {note!r}" in prompt and "order.cents: int = 250" in prompt
    assert "order.euros: float  # A property. Tax included." in prompt and "hunter2" not in prompt


def test_tools_in_a_collection_are_described_by_how_they_are_reached():
    prompt = shown(tools={"post": ship, "banks": [Bank()]})
    assert "tools['post'](parcels" in prompt and "tools['banks'][0].pay(to: str" in prompt


def test_a_tool_that_is_passed_on_goes_by_its_new_name():
    def long():
        pass

    long.__doc__ = "Words. " * 300 + "Like long(1), in cents."
    code = "return [invoke('Go', account=bank, pay=bank.pay, other=long, deputy=helper)]"
    _, (_, below) = play([code, "return 1"], "Go", bank=Bank(), long=long, helper=Agent(Scripted([])))
    parts = ("account.pay(to: str", "function: pay(to: str", "other()", "Like long(1), in cents.", "deputy(task")
    assert [part for part in parts if part not in below] == []


def test_showing_references_to_a_sub_call_uses_none_of_them():
    @dataclass(frozen=True)
    class Span:
        start: int

        def end(self): ...

    class Uses(Hook):
        def call(self, tool_call, proceed):
            raise AssertionError(tool_call.name)

    things = [Order("Hi", 250), Span(1), type("Table", (dict,), {})(a=1), type("Id", (str,), {})("abcdefghijklmnop")]
    code = "return [invoke('Go', one=things[0], things=things, text='tea ' * 1_000)]"
    _, (_, below) = play([code, "return 1"], "Go", Uses(), things=things)
    assert "one.cents: int = 250" in below and "things[1].end()" in below


def test_docs_that_are_cut_say_so_and_help_gives_them():
    def tool():
        pass

    tool.__doc__ = "Words. " * 3_000 + "In cents."
    assert "cut short; help(tool)" in shown(tool=tool)
    assert "In cents." in feedback_on("help(tool)", tool=tool)
