"""What a copy lacks: a record's private attributes, and the host object that a part came from."""

import collections
import dataclasses
import typing

import numpy as np
import pandas as pd
import pydantic
import pytest
from support.script import feedback_on, play, result_of
from values.subjects import Account, Visitor, visitor

from invocant import Agent, Run, Sandbox, errors, invoke
from invocant.testing import Scripted


def visit(who: Visitor):
    who._visits += 1
    return who._visits


def test_private_attributes_reach_a_tool_and_come_back_in_the_result():
    given = visitor(5)
    code = "who.id = 9\ncopy = who.model_copy()\nreturn [visit(who), visit(who), visit(copy), who == copy], who"
    seen, returned = result_of(code, who=given, visit=visit)
    assert (seen, returned.id, returned._visits, given._visits) == ([6, 7, 6, False], 9, 7, 5)


def test_private_attributes_of_a_record_that_model_code_made_last_between_tools():
    assert result_of("who = Visitor(id=1)\nreturn visit(who), visit(who)", visit=visit) == (1, 2)


class Logged(pydantic.BaseModel):
    name: str
    _log: list = pydantic.PrivateAttr(default_factory=list)


class Signed(pydantic.BaseModel):
    name: str
    _signature: str = ""

    def model_post_init(self, context):
        self._signature = self.name.upper()


def test_private_attributes_are_not_made_anew_or_shown():
    signed = Signed(name="a")
    signed._signature = "canary"
    unsigned = Signed(name="a")
    unsigned._signature = ""

    def log(record):
        record._log.append(1)
        return len(record._log)

    replies = ["print(vars(signed), dict(signed))", "return signed, unsigned, [log(logged), log(logged)]"]
    result, seen = play(replies, signed=signed, unsigned=unsigned, logged=Logged(name="a"), log=log)
    assert (result[0]._signature, result[1]._signature, result[2]) == ("canary", "", [1, 2])
    assert "canary" not in "".join(seen)


def test_a_deep_copy_that_would_share_private_attributes_is_refused():
    logged = Logged(name="a")
    logged._log.append(1)
    assert "cannot be copied deeply" in feedback_on("logged.model_copy(deep=True)", logged=logged)


def test_a_dataclass_keeps_the_attributes_that_are_not_its_fields():
    account = Account(1, [])
    account.owner = "Ada"
    assert result_of("return owner(account)", account=account, owner=lambda a: a.owner) == "Ada"


@dataclasses.dataclass
class Order:
    prices: list
    total = 0

    def __post_init__(self):
        self.total = sum(self.prices)


def test_a_dataclass_keeps_what_its_post_init_worked_out():
    seen, returned = result_of("return total(order), order", order=Order([1, 2]), total=lambda order: order.total)
    assert (seen, returned.total) == (3, 3)


def test_a_stored_result_has_its_private_attributes():
    def attempt(*replies):
        return invoke(Scripted(replies), Run("private result"), Visitor, make=lambda: visitor(5))

    assert [attempt("return make()")._visits, attempt()._visits] == [5, 5]


def test_after_a_restart_private_attributes_are_those_of_the_input_or_reported_lost():
    def attempt(model):
        return invoke(model, Run("private restart"), who=visitor(5), make=lambda: visitor(3), visit=visit)

    with pytest.raises(errors.ModelError):
        attempt(Scripted(["made = make()"]))
    model = Scripted(["visit(made)", "return visit(who)"])
    assert attempt(model) == 6
    assert "private attributes of this Visitor were lost" in model.requests[1].messages[-1]["content"]


class Pair(typing.NamedTuple):
    items: list


@dataclasses.dataclass
class Shop:
    parts: dict

    def open(self): ...


PARTS = {
    "list": (lambda: [1], "part", "kept.append(2)"),
    "dict": (lambda: {"a": [1]}, "part", "kept['a'].append(2)"),
    "set": (lambda: {1}, "part", "kept.add(2)"),
    "array": (lambda: np.zeros(4), "part[::2]", "kept[0] = 2"),
    "table": (lambda: pd.DataFrame({"a": [1]}), "part", "kept['b'] = 2"),
    "deque": (lambda: collections.deque([1]), "[part]", "kept[0].append(2)"),
    "record": (lambda: Account(1, []), "part", "kept.balance = 2"),
    "field of a record": (lambda: Account(1, []), "part.log", "kept.append(2)"),
    "field of a named tuple": (lambda: Pair([1]), "part", "kept.items.append(2)"),
}


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize("kind", PARTS)
def test_a_write_to_a_copy_fails_in_a_later_cell_and_after_a_checkpoint(kind, checkpointed, tmp_path):
    make, keep, write = PARTS[kind]
    keeping = f"part = shop.parts['it']\nkept = {keep}\ndel part\n"
    shop = Shop({"it": make()})
    if checkpointed:
        # A cell that writes to a granted folder is not run again, so its variables go into a checkpoint.
        (folder := tmp_path / "out").mkdir()
        model = Scripted([f"{keeping}(folder / 'note').write_text('a')\nreturn 1", write, "return 2"])
        chat = Agent(model, Sandbox(write=[folder]), shop=shop, folder=folder).session(store=tmp_path / "store.db")
        assert [chat.send("keep"), chat.send("write")] == [1, 2]
    else:
        model = Scripted([keeping, write, "return 2"])
        assert invoke(model, shop=shop) == 2
    feedback = model.requests[2].messages[-1]["content"]
    assert "would not reach it" in feedback or "read-only" in feedback
