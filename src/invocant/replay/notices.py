"""The wording in `notices.toml`."""

from functools import cache
from pathlib import Path
from typing import Literal

Why = Literal["unrepeatable", "diverged", "crashed", "block"]  # a cell was not run again


def notice(name: str, /, **fields: object) -> str:
    return _load()[name].format(**fields).strip()


@cache
def _load() -> dict[str, str]:
    import tomllib  # slow to import, and most calls need no notice

    return tomllib.loads(Path(__file__).with_name("notices.toml").read_text("utf-8"))
