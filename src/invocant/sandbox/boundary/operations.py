"""What model code can do with a host object, and which of those uses only read."""

import builtins
import functools
import math
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from invocant.sandbox.boundary import text
from invocant.sandbox.boundary.lending import is_public
from invocant.values import kinds, operators

_SHIFTS = {*operators.SHIFTS, *(f"r{op}" for op in operators.SHIFTS)}  # `<<` and `>>` often send or connect
READS = {"getattr", "view", "len", "contains", "getitem", "iter", "reversed", "vars", operators.TRAITS}
READS |= {*operators.COMPARISONS, *operators.UNARY, *operators.CONVERSIONS, *operators.TEXT}
READS |= {*operators.BINARY, *operators.REFLECTED} - _SHIFTS

_OF_SEQUENCES = {op: getattr(operator, op) for op in ("add", "mul", "iadd", "imul")}

DUMPS = ("model_dump", "model_dump_json")
_VIEWS = {"keys", "values", "items", "get", "count", "index", "_asdict", *DUMPS}
_VIEW_OWNERS = {"builtins", "collections", "sqlite3", "sqlalchemy", "pydantic"}


def is_view(owner: Any, method: str) -> bool:
    """Whether this is a method of a standard collection, row or model that changes nothing."""
    if method not in _VIEWS:
        return False
    home = next((base for base in type(owner).__mro__ if method in vars(base)), None)
    is_data = isinstance(owner, dict | list | tuple) or kinds.is_row(type(owner)) or method in DUMPS
    return is_data and home is not None and kinds.library(home) in _VIEW_OWNERS


def _attribute_names(target: Any) -> list[str]:
    """Of those that `vars` gives. Some of them would pass for all, so it is refused if any is private."""
    names = list(getattr(target, "__dict__", ()))
    public = [name for name in names if is_public(target, name)]
    if len(public) < len(names) or not hasattr(target, "__dict__"):
        advice = f"Read its public attributes: {', '.join(public):.500}" if public else "Use its public attributes"
        raise TypeError(f"the __dict__ of this {type(target).__name__} is private to the host. {advice}")
    return names


def _enter(target: Any) -> Any:
    return _special(target, "enter")()


def _exit(target: Any, name: Any = None, message: Any = "") -> Any:
    if name is None:
        return _special(target, "exit")(None, None, None)
    kind = getattr(builtins, str(name), None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)) or issubclass(kind, UnicodeError | ExceptionGroup):
        kind = RuntimeError
    return _special(target, "exit")(kind, kind(message), None)


def _special(target: Any, name: str) -> Any:
    """`__name__`, or its async twin."""
    for method in (f"__{name}__", f"__a{name}__"):
        if hasattr(type(target), method):
            return getattr(target, method)
    raise TypeError(f"a {type(target).__name__} object has no __{name}__")


def _parts(values: Any) -> Iterable[Any]:
    return values.values() if isinstance(values, Mapping) else values if isinstance(values, tuple) else ()


def _with_operand(op: str, target: Any, other: Any, *more: Any) -> Any:
    """Only the object's own method. If that declines, Python tries the other operand's in the sandbox."""
    if op in ("mod", "imod", "rmod"):  # `%r` would give the repr of any object
        template, values = (other, target) if op == "rmod" else (target, other)
        if hasattr(template, "splitlines"):
            for value in (template, values, *_parts(values)):
                text.refuse_secret(value)
    if (method := getattr(type(target), f"__{op}__", None)) is None:
        return NotImplemented
    if op in _OF_SEQUENCES and getattr(method, "__objclass__", None) in (list, tuple, deque):
        return _OF_SEQUENCES[op](target, other)  # these never decline, since Python tries them last
    return getattr(target, f"__{op}__")(other, *more)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(_with_operand, op) for op in operators.WITH_OPERAND},
    **{op: getattr(operator, op) for op in ("neg", "pos", "abs", "invert", "index")},
    **{op: getattr(operator, op) for op in ("contains", "getitem", "setitem", "delitem")},
    **{op: getattr(math, op) for op in ("trunc", "floor", "ceil")},
    **{op: getattr(builtins, op) for op in ("len", "bool", "round", "reversed")},
    **{op: functools.partial(lambda op, target: _special(target, op)(), op) for op in ("int", "float", "complex")},
    "bytes": lambda target: _special(target, "bytes")(),
    "vars": _attribute_names,
    "fspath": os.fspath,
    "str": text.as_str,
    "repr": text.as_repr,
    "format": text.as_format,
    "iter": lambda target: aiter(target) if hasattr(type(target), "__aiter__") else iter(target),
    "next": lambda target: _special(target, "next")(),
    "enter": _enter,
    "exit": _exit,
}
