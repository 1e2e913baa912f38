"""Types as text for the prompt."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

_CONSTRAINTS = "gt ge lt le multiple_of min_length max_length pattern max_digits decimal_places description"


def _is_typed_dict(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def _is_named(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or issubclass(kind, enum.Enum) or dataclasses.is_dataclass(kind) or _is_model(kind)


def _is_model(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_fields__")


def _target(kind: Any) -> Any:
    """What a NewType or an alias stands for."""
    attribute = {"NewType": "__supertype__", "TypeAliasType": "__value__"}.get(type(kind).__name__)
    return getattr(kind, attribute) if attribute else None


def hints(kind: type) -> dict[str, Any]:
    """A record's field types. A class made inside a function may name itself."""
    try:
        return typing.get_type_hints(kind, localns={**vars(kind), kind.__name__: kind}, include_extras=True)
    except (NameError, TypeError):
        return dict(getattr(kind, "__annotations__", {}))


def _fields(kind: Any) -> Iterator[tuple[str, Any, str, list[Any]]]:
    """The name, type, default (as text) and metadata of each field of a record."""
    if not (_is_typed_dict(kind) or _is_named(kind)) or issubclass(kind, enum.Enum):
        return
    if _is_model(kind):
        for key, info in kind.__pydantic_fields__.items():
            yield key, info.annotation, _default(info), [info]
        return
    known = hints(kind)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            info = [] if isinstance(field.default, str) else [field.default]  # It may be a pydantic Field.
            yield field.name, known.get(field.name, field.type), _default(field), [*info, field.metadata]
    elif _is_typed_dict(kind):
        for key, hint in known.items():
            marked = get_origin(hint) in (typing.Required, typing.NotRequired)
            yield key, hint if marked or key in kind.__required_keys__ else typing.NotRequired[hint], "", []
    else:
        for key in kind._fields:
            yield key, known.get(key, Any), _value(kind._field_defaults[key]) if key in kind._field_defaults else "", []


def _default(field: Any) -> str:
    if type(field.default).__name__ == "FieldInfo":
        return _default(field.default)
    if field.default_factory not in (None, dataclasses.MISSING):
        return repr(field.default_factory()) if field.default_factory in (list, dict, set) else "..."
    unset = field.default is dataclasses.MISSING or type(field.default).__name__ == "PydanticUndefinedType"
    return "" if unset else _value(field.default)


def _value(value: Any) -> str:
    return f"{type(value).__name__}.{value.name}" if isinstance(value, enum.Enum) else reprlib.repr(value)


def _notes(metadata: Any) -> list[str]:
    notes = []
    for item in metadata:
        if isinstance(item, str):
            notes.append(item)
        elif isinstance(item, types.MappingProxyType):
            notes += [str(item["description"])] if "description" in item else []
        elif type(item).__module__.startswith(("pydantic", "annotated_types")):
            notes += _notes(getattr(item, "metadata", ()))
            for key in _CONSTRAINTS.split():
                if (value := getattr(item, key, None)) is not None:
                    notes.append(value if key == "description" else f"{key}={value!r}")
    return [" ".join(note.split()) for note in notes]


def walk(kind: Any) -> list[Any]:
    """`kind` and every type inside it, each once, outermost first."""
    found, seen = [kind], {id(kind)}
    for part in found:
        origin = get_origin(part)
        args = get_args(part)[:1] if origin is Annotated else get_args(part)
        if origin is Literal:
            args = tuple(type(arg) for arg in args if isinstance(arg, enum.Enum))
        for child in (origin, *args, _target(part), *(hint for _, hint, _, _ in _fields(part))):
            if child is not None and child is not ... and id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def named_types(kind: Any) -> list[type]:
    """The dataclasses, pydantic models, NamedTuples and enums in `kind`, however deep."""
    return [part for part in walk(kind) if _is_named(part)]


def name(kind: Any) -> str:
    """A type as one would write it."""
    origin, args = get_origin(kind), get_args(kind)
    if isinstance(kind, list):
        return f"[{', '.join(map(name, kind))}]"
    if origin is Annotated:
        notes = _notes(args[1:])
        return f"Annotated[{name(args[0])}, {', '.join(notes)}]" if notes else name(args[0])
    if origin is Literal:
        return f"Literal[{', '.join(_value(arg) if isinstance(arg, enum.Enum) else repr(arg) for arg in args)}]"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(name, args))
    if origin is not None:
        return f"{name(origin)}[{', '.join(map(name, args))}]" if args else name(origin)
    if kind is type(None) or kind is ...:
        return "..." if kind is ... else "None"
    return str(getattr(kind, "__forward_arg__", None) or getattr(kind, "__name__", kind))


def definition(kind: Any) -> str:
    """The definition of a record, an enum or an alias; "" for other types."""
    if get_origin(kind) is None and (target := _target(kind)) is not None:
        return f"{name(kind)} = {name(target)}"
    if not (_is_named(kind) or _is_typed_dict(kind)):
        return ""
    lines, base = [], "(TypedDict)" if _is_typed_dict(kind) else "(NamedTuple)" if issubclass(kind, tuple) else ""
    doc = " ".join((vars(kind).get("__doc__") or "").split())
    if doc and not doc.startswith(f"{kind.__name__}("):  # Dataclasses and NamedTuples make one up.
        lines.append(f'"""{doc}"""')
    if issubclass(kind, enum.Enum):
        base = "(Enum)"
        lines += [f"{key} = {member.value!r}" for key, member in kind.__members__.items()]
    for key, hint, default, metadata in _fields(kind):
        if get_origin(hint) is Annotated:
            hint, *metadata = *get_args(hint), *metadata
        notes = ", ".join(_notes(metadata))
        lines.append(f"{key}: {name(hint)}{default and ' = ' + default}{notes and '  # ' + notes}")
    return "\n    ".join([f"class {kind.__name__}{base}:", *(lines or ["pass"])])
