"""`str`, `repr` and `format` of a host object, given only where they can hold no secret."""

import dataclasses
import enum
from collections import UserDict, UserList, abc, deque
from collections.abc import Iterator
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from invocant.values import kinds, secrets
from invocant.values.specs import withheld

_COLLECTIONS = (list, tuple, set, frozenset, dict, deque, UserDict, UserList, MappingProxyType, abc.MappingView)
_SCALARS = (str, bytes, int, float, complex)
_MAX_DEPTH = 20


def is_secret_name(name: str) -> bool:
    return bool(secrets.NAME.search(name))


def has_own(kind: type, method: str) -> bool:
    """Whether the class has code for this special method, beyond what every object or model has."""
    owner = next(base for base in kind.__mro__ if method in vars(base))
    return owner is not object and owner.__module__ != "pydantic.main"


def has_own_str(kind: type) -> bool:
    return has_own(kind, "__str__") and kind.__str__ is not kind.__repr__


def as_repr(value: Any) -> str:
    if not has_own(type(value), "__repr__") and not kinds.is_model(type(value)):
        return repr(value).rpartition(" at 0x")[0] + ">"
    if not is_open(value):
        raise TypeError(withheld(type(value).__name__))
    return _checked(value, repr(value))


def as_str(value: Any) -> str:
    if has_own_str(type(value)):
        return _checked_own(value, str(value))
    shown = as_repr(value)
    return str(value) if kinds.is_model(type(value)) else shown


def as_format(value: Any, spec: str) -> str:
    if not spec and not has_own(type(value), "__format__"):
        return as_str(value)
    return _checked_own(value, format(value, spec))


def _checked_own(value: Any, text: str) -> str:
    """Text that the class means for people. It may still be made from a repr that shows what is private."""
    shows_private = any(private in text for private in _secrets(value, private=True))
    if shows_private and repr(value) in text:
        raise TypeError(withheld(type(value).__name__))
    return _checked(value, text)


def refuse_secret(value: Any) -> None:
    """Raise unless both kinds of its text may be shown."""
    as_repr(value)
    as_str(value)


def _checked(value: Any, text: str) -> str:
    if secrets.TEXT.search(text) or any(secret in text for secret in _secrets(value)):
        raise TypeError(withheld(type(value).__name__))
    return text


def _secrets(value: Any, private: bool = False, depth: int = 0) -> list[str]:
    """The text that the object holds under names that suggest a secret, or under any private name."""
    found = []
    for name, item in value.items() if type(value) is dict else state(value):
        suspect = isinstance(name, str) and (secrets.NAME.search(name) or (private and name.startswith("_")))
        if isinstance(item, str | bytes):
            found += [item if isinstance(item, str) else repr(item)[2:-1]] if suspect and item else []
        elif depth < 2 and not callable(item):
            found += _secrets(item, private, depth + 1)
    return found


def state(value: Any) -> Iterator[tuple[str, Any]]:
    """The attributes that the object stores, read without running its code."""
    with suppress(AttributeError):
        yield from list(object.__getattribute__(value, "__dict__").items())
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member).__name__ == "member_descriptor" and not name.startswith("__"):
                with suppress(AttributeError):
                    yield name, member.__get__(value)


def is_open(value: Any, depth: int = 0) -> bool:
    """Whether its repr is made of what model code can read anyway, none of which looks like a secret."""
    kind = type(value)
    if depth > _MAX_DEPTH:
        return False
    if value is None or isinstance(value, (*_SCALARS, enum.Enum)):
        return True
    if isinstance(value, _COLLECTIONS) or kinds.is_row(kind):
        named = value._asdict() if hasattr(kind, "_asdict") else value
        pairs = named.items() if isinstance(named, abc.Mapping) else enumerate(value)
        return all(is_open(key, depth + 1) and _is_open_as(key, item, depth) for key, item in pairs)
    if kinds.is_data(kind) or not (has_own(kind, "__repr__") or kinds.is_model(kind)):
        return True
    if not has_own(kind, "__eq__") and not kinds.is_model(kind):  # a client or a service, not a value
        return False
    if has_own_str(kind) and repr(value) in (f"{kind.__name__}({str(value)!r})", f"<{kind.__name__}({str(value)!r})>"):
        return True
    attributes = [(name, item) for name, item in state(value) if name not in _unshown(kind)]
    return bool(attributes) and all(name[0] != "_" and _is_open_as(name, item, depth) for name, item in attributes)


def _is_open_as(name: Any, item: Any, depth: int) -> bool:
    if isinstance(name, str) and secrets.NAME.search(name) and item.__class__ in (str, bytes, tuple, list, dict):
        return not item
    return is_open(item, depth + 1)


def _unshown(kind: Any) -> set[str]:
    """The fields that a record keeps out of its repr."""
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind) if not field.repr}
    if kinds.is_model(kind):
        return {name for name, field in kind.model_fields.items() if not field.repr}
    return {field.name for field in getattr(kind, "__attrs_attrs__", ()) if not field.repr}
