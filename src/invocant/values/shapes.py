"""A return type as a line that a model can copy and fill in: `return Answer(mean=<float>)`."""

import dataclasses
import enum
import types
import typing
from collections import abc
from typing import Any, get_args, get_origin

from invocant.values import kinds, typetext

MAX_LENGTH = 400  # characters; a longer line is tried again with less depth
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)
_LISTS = (list, abc.Sequence, abc.Iterable)


def line(kind: Any) -> str:
    """The line, or "" if the type's name says as much."""
    if not any(_is_record(part) or _is_enum(part) or _is_fixed_tuple(part) for part in typetext.walk(kind)):
        return ""
    shapes = (_shape(kind, depth, ()) for depth in (4, 3, 2, 1))
    shape = next((shape for shape in shapes if len(shape) <= MAX_LENGTH), "<")
    return "" if shape.startswith("<") else f"return {shape}"


def line_in(description: str | None) -> str:
    """The line that ends a text from `returns.describe`, if it has one."""
    last = (description or "").rpartition("\n")[2]
    return last if last.startswith("return ") else ""


def core(kind: Any) -> Any:
    """`kind` without aliases, annotations and `| None`."""
    for _ in range(10):  # an alias may stand for itself
        origin = get_origin(kind)
        choices = [arg for arg in get_args(kind) if arg is not type(None)]
        if origin in _WRAPPERS or (origin in (typing.Union, types.UnionType) and len(choices) == 1):
            kind = choices[0] if choices else None
        elif (meant := typetext.target(kind)) is not None:
            kind = meant
        else:
            break
    return kind


def given_fields(kind: Any) -> list[typetext.Field]:
    """The fields that a record is made from."""
    computed = [field.name for field in dataclasses.fields(kind) if not field.init] if _is_dataclass(kind) else []
    return [field for field in typetext.fields(kind) if field.name not in computed]


def _shape(declared: Any, depth: int, around: tuple[Any, ...]) -> str:
    """`around` holds the records that this is part of, since one may contain itself."""
    kind = core(declared)
    origin = get_origin(kind)
    args = get_args(kind)

    def inner(part: Any) -> str:
        return _shape(part, depth - 1, (*around, kind))

    if _is_enum(kind):
        return f"{kind.__name__}.<member>"
    if depth and kind not in around and _is_record(kind):
        return _record(kind, {field.name: inner(field.hint) for field in given_fields(kind)})
    if depth and _is_fixed_tuple(kind):
        return f"({', '.join(map(inner, args))}{',' if len(args) == 1 else ''})"
    if depth and origin in _LISTS and args and not (item := inner(args[0])).startswith("<"):
        return f"[{item}, ...]"
    if depth and origin in (dict, abc.Mapping) and len(args) == 2 and not (item := inner(args[1])).startswith("<"):
        return f"{{{inner(args[0])}: {item}, ...}}"
    while get_origin(declared) in _WRAPPERS:
        declared = get_args(declared)[0]
    return f"<{typetext.name(declared)}>"


def _record(kind: type, fields: dict[str, str]) -> str:
    if kinds.is_root_model(kind):
        return fields["root"]
    if kinds.is_typed_dict(kind) or not kind.__name__.isidentifier():  # model code has no such class
        return "{" + ", ".join(f"{name!r}: {shape}" for name, shape in fields.items()) + "}"
    return f"{kind.__name__}({', '.join(f'{name}={shape}' for name, shape in fields.items())})"


def _is_record(kind: Any) -> bool:
    return kinds.is_typed_dict(kind) or (kinds.can_stand_in(kind) and not _is_enum(kind))


def _is_dataclass(kind: Any) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind)


def _is_enum(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, enum.Enum)


def _is_fixed_tuple(kind: Any) -> bool:
    return get_origin(kind) is tuple and bool(get_args(kind)) and ... not in get_args(kind)
