"""The parameters that a tool really takes, and their types."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any
from weakref import WeakKeyDictionary

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_hints: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def of(tool: Callable[..., object]) -> Signature | None:
    """A wrapper's own, unless it only passes its arguments on. `inspect.signature` gives the innermost."""
    try:
        return _signature(tool)
    except (TypeError, ValueError, RecursionError):
        return None


def _signature(tool: Any) -> Signature:
    if (inner := _wrapped(tool)) is None:
        return inspect.signature(tool)
    try:
        own = inspect.signature(tool, follow_wrapped=False)
    except ValueError:  # a wrapper written in C, such as a cache
        return _signature(inner)
    if not any(parameter.kind in _VARIADIC for parameter in own.parameters.values()):
        return own
    passed_on = _signature(inner)
    added = [p for p in own.parameters.values() if p.kind not in _VARIADIC and p.name not in passed_on.parameters]
    if any(parameter.kind is not Parameter.KEYWORD_ONLY for parameter in added):
        return own
    return passed_on.replace(parameters=sorted([*passed_on.parameters.values(), *added], key=lambda p: p.kind))


def _wrapped(tool: Any) -> Any:
    """The tool without its outermost decorator; None if it has none."""
    if isinstance(tool, types.MethodType):
        inner = _wrapped(tool.__func__)
        return None if inner is None else types.MethodType(inner, tool.__self__)
    if isinstance(tool, functools.partial):
        inner = _wrapped(tool.func)
        return None if inner is None else functools.partial(inner, *tool.args, **tool.keywords)
    if inspect.getattr_static(tool, "__signature__", None):
        return None
    inner = inspect.getattr_static(tool, "__wrapped__", None)
    return inner if callable(inner) else None


def _annotated(tool: Any) -> Any:
    """The Python function whose annotations describe the tool, if there is one."""
    while not isinstance(tool, types.FunctionType):
        if isinstance(tool, functools.partial):
            tool = tool.func
        elif isinstance(tool, types.MethodType | staticmethod | classmethod):
            tool = tool.__func__
        elif isinstance(tool, type):
            return tool.__init__ if isinstance(tool.__init__, types.FunctionType) else None  # type: ignore[misc]
        elif wrapped := inspect.getattr_static(tool, "__wrapped__", None):
            tool = wrapped
        elif not isinstance(tool := inspect.getattr_static(type(tool), "__call__", None), types.FunctionType):
            return None
    return tool


def hints(tool: Any) -> dict[str, Any]:
    """The annotations that resolve. One that does not takes nothing from the others."""
    if (function := _annotated(tool)) is None:
        return {}
    if (found := _hints.get(function)) is None:
        inner = _annotated(inspect.unwrap(function)) or function
        written = inner.__annotations__ | function.__annotations__
        names = dict(inner.__globals__) if written else {}
        for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
            with suppress(ValueError):
                names[name] = cell.cell_contents
        found = _hints[function] = {name: _resolve(hint, names) for name, hint in written.items()}
    return found


def _resolve(hint: Any, names: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    unknown: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(holder, names, unknown, include_extras=True)["hint"]
        except NameError as error:  # such as a class that is imported only for type checkers
            if not error.name or error.name in unknown:
                return Any
            unknown[error.name] = Any
        except Exception:
            return Any
