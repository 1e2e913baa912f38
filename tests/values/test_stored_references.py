"""References that release 0.1.0 stored, which say nothing of their object's class."""

import re

import pytest
from support.script import feedback_on, result_of
from values.subjects import Caseless, Client, Config, Money, Sku, sqlite_row

from invocant.sandbox.boundary.lending import Boundary


@pytest.fixture(autouse=True)
def _as_stored(monkeypatch):
    encode = Boundary.encode
    monkeypatch.setattr(Boundary, "encode", lambda *args, **kwargs: encode(*args, **kwargs | {"version": 1}))


def test_the_bytes_and_ids_are_those_that_were_stored():
    data = Boundary().encode([Money(1), len], "call input", name="input")
    assert data == (
        b"\x92\x92\xc7\x00\x01\x95\xc7\x00\x02\xa3ref\xb2call input#0 Money\xc2\x91\xa5"
        b"euros\x92\xc7\x00\x01\x95\xc7\x00\x02\xa3ref\xb0call input#1 len\xc3\x90"
    )


@pytest.mark.parametrize(
    "make", [Money, sqlite_row, lambda n: Caseless("aA"[n % 2]), lambda n: Sku(n), lambda n: Config(id=n)]
)
@pytest.mark.parametrize(
    "code",
    ["a == b", "a != b", "a in [b]", "str(a)", "f'{a}'", "isinstance(a, (str, dict))", "len({a, b})", "a < b", "-a"],
)
def test_they_act_as_new_ones_do(make, code):
    def attempt(run):
        body = f"try:\n    r = {code}\n    r = r if type(r) in (bool, int, str) else r.cents\n"
        return run(body + "except TypeError:\n    r = 'TypeError'\n", {"a": make(1), "b": make(1)})

    def plainly(body, names):
        exec(body, names)
        return names["r"]

    def sandboxed(body, names):
        return result_of(body + "return r", **names)

    assert str(attempt(sandboxed)) == re.sub(" at 0x[0-9a-f]+", "", str(attempt(plainly)))


def test_the_text_of_a_client_is_still_withheld():
    assert "withheld" in feedback_on("str(client)", client=Client())


def test_a_key_that_was_filed_by_its_identity_is_refused():
    assert "where equal objects are not found" in feedback_on("prices[next(iter(prices))]", prices={Money(1): 2})
