import ast
import functools
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from invocant.values.history import History
from invocant.values.interfaces import methods
from invocant.values.preview import is_instruction, preview, within
from invocant.values.usage import manual

SECRET = "sk-9f8e7d6c"


class Client:
    """Talks to the shop."""

    def __init__(self):
        self.token = SECRET
        self.notify = lambda text: None
        self.evaluated = False

    def __repr__(self):
        return f"Client({self.token})"

    @property
    def balance(self):
        self.evaluated = True

    def order(
        self, item: str, count: int = 1, via: str = "post", url=f"https://{SECRET}@shop", password="hunter"
    ) -> int:
        """Order an item.

        The long story.
        """

    @classmethod
    def connect(cls): ...

    @staticmethod
    def version():
        return 3

    def _hidden(self): ...


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (list(range(5000)), "list[int] of length 5000, shown in part: [0, 1, 2, 3, 4, ...]"),
        ("2024-11-30", "str: '2024-11-30'"),
        ({"a": 1.5}, "dict[str, float] of length 1: {'a': 1.5}"),
        (Counter("aab"), "Counter[str, int] of length 2: {'a': 2, 'b': 1}"),
        (date(2024, 1, 2), "date: datetime.date(2024, 1, 2)"),
        (np.arange(4).reshape(2, 2), "numpy array of int64, shape (2, 2): [[0, 1], [2, 3]]"),
        (pd, "module pandas"),
    ],
)
def test_data_is_shown_by_type_size_and_head(value, expected):
    assert preview(value) == expected


def test_every_key_of_the_first_record_is_shown():
    row = {f"column_{i}": i for i in range(14)}
    assert repr(row) in preview([row] * 1000)


def test_a_frame_shows_columns_types_and_first_rows():
    text = preview(pd.DataFrame({"n": range(1000), "city": "Oslo"}))
    assert all(part in text for part in ("1000 rows", "'n' (int64): 0, 1, 2", "'city'", "'Oslo'"))
    assert "999" not in text
    assert "'a', 'b', ..." in preview(pd.DataFrame({"label": list("aaaab") * 10}))


@pytest.mark.parametrize(("width", "room"), [(40, 1_800), (40, 42_000), (900, 42_000)])
def test_a_wide_frame_shows_every_column_name(width, room):
    names = [f"answer_to_question_number_{i}" for i in range(width)]
    text = within(pd.DataFrame(1.5, range(100), names), "survey", room).text
    assert all(repr(name) in text for name in names) and len(text) <= room


def test_a_frame_that_is_too_wide_says_so():
    assert "900 columns, shown in part: 0, 1, 2" in preview(pd.DataFrame(1.5, range(100), range(900)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 20_000_000,
        lambda: {"k" * 5_000_000: [b"\0" * 5_000_000] * 100_000},
        lambda: 1 << 20_000_000,
        lambda: np.zeros((2000, 2000)).T,
        lambda: pd.DataFrame(np.zeros((100, 20_000))),
        lambda: pd.Series(["y" * 5_000_000] * 20, dtype=object),
        lambda: functools.reduce(lambda inner, _: [inner] * 10, range(500), []),
    ],
)
def test_a_huge_value_is_previewed_without_a_copy(make):
    value = make()
    tracemalloc.start()
    try:
        text = preview(value)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(text) < 1000 and not text.endswith(" object")
    assert peak < 1_000_000


@settings(derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters()) | st.decimals(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_any_data_has_a_short_preview_that_names_its_type(value):
    text = preview(value)
    assert text.startswith(type(value).__name__) and ": " in text
    assert len(text.encode().decode()) < 1000


@settings(derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.recursive(
            st.none() | st.integers() | st.binary() | st.text(st.characters()) | st.sets(st.integers()),
            lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        )
    ),
    st.integers(900, 3_000),
)
def test_data_keeps_to_its_room_and_is_exact_unless_it_says_that_it_is_cut(value, room):
    found = within(value, "value", room)
    title, _, literal = found.text.partition(": ")
    assert len(found.text.encode()) <= room
    assert title.endswith("shown in part") if found.is_cut else ast.literal_eval(literal) == value


def test_an_iterator_is_not_consumed():
    numbers = (n for n in range(3))
    assert "once" in preview(numbers, "numbers")
    assert list(numbers) == [0, 1, 2]


def test_an_object_shows_its_interface_and_runs_nothing():
    client = Client()
    text = preview(client, "shop")
    assert "shop.order(item: str, count: int = 1, via: str = 'post', url=..., password=...) -> int  # Order an" in text
    assert "balance" in text and "_hidden" not in text
    assert set(methods(client)) == {"order", "connect", "version", "notify"}
    assert methods(client)["version"]() == 3
    assert not client.evaluated


@dataclass
class Login:
    user: str
    token: str = field(repr=False)


@dataclass
class Service:
    token: str = SECRET

    def call(self): ...


class Settings(pydantic.BaseModel):
    token: pydantic.SecretStr


class Vault(dict):
    pass


@pytest.mark.parametrize(
    "value",
    [
        Client(),
        Client().order,
        {"clients": [Client()]},
        pd.DataFrame({"client": [Client()]}),
        functools.partial(Client().order, via=SECRET),
        Login("ana", SECRET),
        Service(),
        Service,
        Settings(token=SECRET),
        Vault(token=SECRET),
    ],
    ids=lambda value: type(value).__name__,
)
def test_secrets_stay_out_of_previews(value):
    assert SECRET not in preview(value, "thing")


def test_help_has_the_whole_docstring():
    assert manual(Client().order, "order").endswith("-> int\nOrder an item.\n\nThe long story.")


def test_a_large_catalogue_points_to_help():
    catalogue = type("Tools", (), {f"tool_{i}": lambda self, x: x for i in range(500)})()
    text = preview(catalogue, "tools")
    assert "500 methods" in text and "help(tools.method)" in text and "tool_0" in text
    assert len(text) < 1000


def test_a_proxy_speaks_for_itself_and_a_broken_one_does_not_raise():
    assert preview(type("Proxy", (), {"__preview__": "from the host"})()) == "from the host"
    assert preview(type("Proxy", (), {"__preview__": property(lambda self: 1 / 0)})()) == "Proxy object"


def test_a_history_shows_its_length():
    assert "0 turns" in preview(History([]), "past")


def test_only_text_addressed_to_the_model_is_an_instruction():
    assert all(is_instruction(name, "Go.") for name in ("task", "question", "message", "system_prompt"))
    assert not is_instruction("text", "Go.")
    assert not is_instruction("task", ["Go."])
