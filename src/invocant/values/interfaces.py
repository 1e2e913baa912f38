"""What can be done with a function or an object, found without running its code and said without its data."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_SECRET_NAME = re.compile(r"(?i)key|token|secret|pass|pwd|auth|credential|dsn|cookie")
_HARMLESS_WORDS = re.compile(r"[A-Za-z_ ,.-]{0,16}\d?")
_QUALIFIERS = re.compile(r"(?<![\w'.])([A-Za-z_]\w*\.|<locals>\.)+(?=[A-Za-z_])")
_UNTYPED_RECORDS = re.compile(r"(list\[)?dict(\[str, (Any|object)\])?\]?")


class Member(NamedTuple):
    value: Any  # as it is stored
    is_own: bool  # the instance holds it, and not its class


def members(obj: object) -> dict[str, Member]:
    """The public attributes."""
    found: dict[str, Member] = {}
    for base in reversed(type(obj).__mro__):
        if base.__module__ != "pydantic.main":
            found |= {name: Member(value, is_own=False) for name, value in vars(base).items()}
    if type(obj).__dictoffset__ and not isinstance(obj, type):
        stored = object.__getattribute__(obj, "__dict__")
        found |= {name: Member(value, is_own=True) for name, value in stored.items()}
    return {name: member for name, member in found.items() if isinstance(name, str) and not name.startswith("_")}


def methods(obj: object) -> dict[str, Callable[..., object]]:
    """The public methods, found without running a property or `__getattr__`."""
    found = {}
    for name, (value, is_own) in members(obj).items():
        is_function = callable(value) and not isinstance(value, type)
        if is_own:
            if is_function:
                found[name] = value
        elif is_function or isinstance(value, classmethod | functools.partialmethod):
            found[name] = value.__get__(obj, type(obj)) if hasattr(value, "__get__") else value
    return found


def doc(thing: Any) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    has_own = inspect.isroutine(thing) or isinstance(thing, type)
    text = thing.__doc__ if has_own else type(thing).__doc__
    if not isinstance(text, str):
        return ""
    # A dataclass with no docstring is given one that spells out its defaults.
    is_generated = text.startswith(f"{getattr(thing, '__name__', type(thing).__name__)}(")
    return "" if is_generated else inspect.cleandoc(text)


def call(function: Callable[..., object], name: str) -> str:
    """The name and the signature, with short annotations and only those defaults that can hold no secret."""
    name = name or getattr(function, "__name__", "")
    if (found := _signature(function)) is None:
        return f"{name}(...)"
    parameters = [
        parameter.replace(annotation=_short(parameter.annotation), default=_default(parameter))
        for parameter in found.parameters.values()
    ]
    return f"{name}{found.replace(parameters=parameters, return_annotation=_short(found.return_annotation))}"


def gives_unknown_keys(function: Callable[..., object]) -> bool:
    """Whether it returns a dict, or a list of them, whose annotation says nothing of the keys."""
    found = _signature(function)
    return found is not None and bool(_UNTYPED_RECORDS.fullmatch(str(_short(found.return_annotation))))


def _signature(function: Callable[..., object]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


class _Verbatim(str):
    __repr__ = str.__str__


def _short(annotation: object) -> object:
    if annotation is inspect.Signature.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _Verbatim(_QUALIFIERS.sub("", text))


def _default(parameter: inspect.Parameter) -> object:
    value = parameter.default
    if type(value) is str:
        is_shown = bool(_HARMLESS_WORDS.fullmatch(value)) and not _SECRET_NAME.search(parameter.name)
    elif type(value) in (int, float):
        is_shown = abs(value) < 1e6
    else:
        is_shown = value is None or value is parameter.empty or type(value) is bool
    return value if is_shown else _Verbatim("...")
