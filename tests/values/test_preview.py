import functools
import json
import os
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from invocant.values.history import History
from invocant.values.interfaces import methods
from invocant.values.preview import is_instruction, preview, signature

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
        (list(range(5000)), "list[int] of length 5000: [0, 1, 2, 3, 4, ...]"),
        ("2024-11-30", "str: '2024-11-30'"),
        ({"a": 1.5}, "dict[str, float] of length 1: {'a': 1.5}"),
        (Counter("aab"), "Counter[str, int] of length 2: {'a': 2, 'b': 1}"),
        (date(2024, 1, 2), "date: datetime.date(2024, 1, 2)"),
        (np.arange(4).reshape(2, 2), "numpy array of int64, shape (2, 2): [0, 1, 2, 3]"),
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
    assert "'a', 'b'" in preview(pd.DataFrame({"label": list("aaaab")}))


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
    assert signature(Client().order, "order").endswith("-> int\nOrder an item.\n\nThe long story.")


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


@pytest.mark.parametrize("data", [b"a,b\n1,2\n", b"\xef\xbb\xbfa,b\r\n1,2\r\n", b"a,b\r1,2"])
def test_a_text_file_shows_its_first_lines_however_it_was_saved(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    assert preview(tmp_path / "t.csv").splitlines()[1:3] == ["  a,b", "  1,2"]


@pytest.mark.parametrize(
    ("file", "text", "usage"),
    [
        ("t.csv", "a,b\n1,2\n", "pd.read_csv(source)"),
        ("t.jsonl", '{"a": 1}\n{"a": 2}\n', "[json.loads(line) for line in source.open()]"),
        ("t.log", "started\n", "source.read_text().splitlines()"),
        ("t.csv", "a;b\n1;2\n", "source.read_text().splitlines()"),
        ("t.csv", "Sales\na,b\n1,2\n", "source.read_text().splitlines()"),
    ],
)
def test_a_file_comes_with_a_way_to_read_it_that_fits(tmp_path, file, text, usage):
    (tmp_path / file).write_text(text)
    assert preview(tmp_path / file, "source").endswith(f"Read it with {usage}")


def test_a_json_file_shows_its_structure_or_else_its_first_lines(tmp_path):
    file = tmp_path / "t.json"
    file.write_text(json.dumps({"rows": [{"n": n} for n in range(500)], "last": 1}, indent=2))
    assert "{'rows': [{'n': 0}, " in preview(file) and "'last': 1" in preview(file)
    file.write_text('{"rows": [')
    assert '{"rows": [' in preview(file)


def test_other_paths_are_named_for_what_they_are(tmp_path):
    (tmp_path / "image").write_bytes(b"\x89PNG\0\0")
    (tmp_path / "line").write_text("x" * 1_000_000)
    (tmp_path / "sub").mkdir()
    os.mkfifo(tmp_path / "pipe")
    assert "binary" in preview(tmp_path / "image")
    assert preview(tmp_path / "line").splitlines()[1].endswith("xxx...")
    assert "not a regular file" in preview(tmp_path / "pipe")
    assert "does not exist" in preview(Path(tmp_path, "gone"))
    assert "'image', 'line', 'pipe', 'sub/'" in preview(tmp_path)


def test_only_text_addressed_to_the_model_is_an_instruction():
    assert all(is_instruction(name, "Go.") for name in ("task", "question", "message", "system_prompt"))
    assert not is_instruction("text", "Go.")
    assert not is_instruction("task", ["Go."])
    assert not is_instruction("task", "x" * 1_000_000)


def look_up() -> dict: ...


@pytest.mark.parametrize(
    ("value", "expected"), [(Client(), "shop.order("), (Client().order, "function: shop("), (look_up, "print(shop(")]
)
def test_a_proxy_goes_by_the_name_of_its_variable(value, expected):
    assert expected in preview(type("Proxy", (), {"__preview__": preview(value)})(), "shop")
