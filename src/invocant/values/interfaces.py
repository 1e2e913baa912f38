"""What can be done with a function or an object, found without running its code and said without its data."""

import enum
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

from invocant.values import signatures, typetext
from invocant.values.patterns import pattern

_SECRET_NAME = pattern(r"(?i)key|token|secret|pass|pwd|auth|credential|dsn|cookie")
_HARMLESS_WORDS = pattern(r"[A-Za-z_ ,.-]{0,16}\d?")
_QUALIFIERS = pattern(r"(?<![\w'.])([A-Za-z_]\w*\.|<locals>\.)+(?=[A-Za-z_])")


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
    if (found := signatures.of(function)) is None:
        return f"{name}(...)"
    hints = signatures.hints(function)
    parameters = [_as_shown(parameter, hints) for parameter in found.parameters.values()]
    result = _annotation(found.return_annotation, hints.get("return", Any))
    return f"{name}{found.replace(parameters=parameters, return_annotation=result)}"


def types_used(function: Callable[..., object]) -> list[Any]:
    """Those of its parameters and of its result."""
    found = signatures.of(function)
    hints = signatures.hints(function)
    return [hints[name] for name in (*found.parameters, "return") if name in hints] if found else []


def annotation(written: object, resolved: Any = Any) -> str:
    """A type as one would write it. `resolved` has `Any` in place of each name that was not found."""
    if resolved is not Any and not (isinstance(written, str) and Any in typetext.walk(resolved)):
        return typetext.name(resolved)
    return _QUALIFIERS.sub("", written if isinstance(written, str) else inspect.formatannotation(written))


def is_harmless(name: str, default: object) -> bool:
    """Whether a default can hold no secret."""
    if type(default) is str:
        return bool(_HARMLESS_WORDS.fullmatch(default)) and not _SECRET_NAME.search(name)
    if isinstance(default, int | float):
        return abs(default) < 1e6
    return default is None


class _Verbatim(str):
    __repr__ = str.__str__


def _as_shown(parameter: Parameter, hints: dict[str, Any]) -> Parameter:
    hint = hints.get(parameter.name, Any)
    default = parameter.default
    if type(default).__name__ == "FieldInfo":  # pydantic's, which holds the real default and what else to know
        hint = Annotated[hint, default]
    if isinstance(default, enum.Enum):
        default = _Verbatim(f"{type(default).__name__}.{default.name}")
    elif not (default is Parameter.empty or is_harmless(parameter.name, default)):
        default = _Verbatim("...")
    return parameter.replace(annotation=_annotation(parameter.annotation, hint), default=default)


def _annotation(written: object, resolved: Any) -> object:
    if written is Parameter.empty and resolved is Any:
        return written
    return _Verbatim(annotation(written, resolved))
