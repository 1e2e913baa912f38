"""The codec's limits and errors, shared with its tables."""

from importlib import import_module
from typing import Any

MAX_BYTES = 1 << 30
MAX_OBJECTS = 1 << 24
MAX_DEPTH = 100


class Untransferable(TypeError):
    """A value cannot cross the sandbox boundary."""


class Malformed(ValueError):
    """Bytes do not hold a value."""


def need(value: Any, *kinds: type) -> Any:
    """Check a field before a constructor sees it: `bytearray(10**12)` takes only a few bytes to ask for."""
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, not {type(value).__name__}")
    return value


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise Untransferable(problem)


class Late:
    """A module that is imported when first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)
