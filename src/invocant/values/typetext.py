"""Types as text for the prompt."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from invocant.values import kinds

_CONSTRAINTS = "gt ge lt le multiple_of min_length max_length pattern max_digits decimal_places description"


def target(kind: Any) -> Any:
    """What a NewType or an alias stands for."""
    attribute = {"NewType": "__supertype__", "TypeAliasType": "__value__"}.get(type(kind).__name__)
    return getattr(kind, attribute) if attribute else None


def hints(kind: type) -> dict[str, Any]:
    """A record's field types. A class made inside a function may name itself."""
    try:
        return typing.get_type_hints(kind, localns={**vars(kind), kind.__name__: kind}, include_extras=True)
    except (NameError, TypeError):
        return dict(getattr(kind, "__annotations__", {}))


class Field(NamedTuple):
    name: str
    hint: Any
    default: str  # as text; "" if it has none
    metadata: list[Any]


def fields(kind: Any) -> Iterator[Field]:
    """Of a record or a TypedDict; none for any other type."""
    if not (kinds.is_typed_dict(kind) or kinds.can_stand_in(kind)) or issubclass(kind, enum.Enum):
        return
    if kinds.is_model(kind):
        for key, info in kind.model_fields.items():
            yield Field(key, info.annotation, _default(info), [info])
        return
    known = hints(kind)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            info = [] if isinstance(field.default, str) else [field.default]  # It may be a pydantic Field.
            yield Field(field.name, known.get(field.name, field.type), _default(field), [*info, field.metadata])
    elif kinds.is_typed_dict(kind):
        for key, hint in known.items():
            is_marked = get_origin(hint) in (typing.Required, typing.NotRequired)
            yield Field(key, hint if is_marked or key in kind.__required_keys__ else typing.NotRequired[hint], "", [])
    else:
        for key in kind._fields:
            default = _value(kind._field_defaults[key]) if key in kind._field_defaults else ""
            yield Field(key, known.get(key, Any), default, [])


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
    found = [kind]
    seen = {id(kind)}
    for part in found:
        origin = get_origin(part)
        args = get_args(part)[:1] if origin is Annotated else get_args(part)
        if origin is Literal:
            args = tuple(type(arg) for arg in args if isinstance(arg, enum.Enum))
        for child in (origin, *args, target(part), *(field.hint for field in fields(part))):
            if child is not None and child is not ... and id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def named_types(kind: Any) -> list[type]:
    """The dataclasses, pydantic models, NamedTuples and enums in `kind`, however deep."""
    return [part for part in walk(kind) if kinds.can_stand_in(part)]


def name(kind: Any, libraries: bool = True) -> str:
    """A type as one would write it. With `libraries`, a table or a column has its library's name before its own."""

    def names(parts: Any, separator: str = ", ") -> str:
        return separator.join(name(part, libraries) for part in parts)

    origin = get_origin(kind)
    args = get_args(kind)
    if isinstance(kind, list):
        return f"[{names(kind)}]"
    if origin is Annotated:
        notes = _notes(args[1:])
        return f"Annotated[{names(args[:1])}, {', '.join(notes)}]" if notes else names(args[:1])
    if origin is Literal:
        return f"Literal[{', '.join(_value(arg) if isinstance(arg, enum.Enum) else repr(arg) for arg in args)}]"
    if origin in (typing.Union, types.UnionType):
        return names(args, " | ")
    if origin is not None:
        return name(origin, libraries) + (f"[{names(args)}]" if args else "")
    if kind is type(None) or kind is ...:
        return "..." if kind is ... else "None"
    if libraries and isinstance(kind, type) and _is_tabular(kind):
        return f"{kinds.library(kind)}.{kind.__name__}"
    return str(getattr(kind, "__forward_arg__", None) or getattr(kind, "__name__", kind))


def _is_tabular(kind: type) -> bool:
    """The libraries use the same names for these."""
    has_rows = kinds.table_name(kind) or kinds.is_column(kind) or kinds.extends(kind, "pandas", "Series")
    return bool(has_rows) and kinds.is_data(kind)


def definition(kind: Any, shows_default: Callable[[Field], bool] = lambda field: True) -> str:
    """The definition of a record, an enum or an alias; "" for other types."""
    if get_origin(kind) is None and (meant := target(kind)) is not None:
        return f"{name(kind)} = {name(meant)}"
    if not (kinds.can_stand_in(kind) or kinds.is_typed_dict(kind)):
        return ""
    lines = []
    doc = " ".join((vars(kind).get("__doc__") or "").split())
    if doc and not doc.startswith(f"{kind.__name__}("):  # Dataclasses and NamedTuples make one up.
        lines.append(f'"""{doc}"""')
    if issubclass(kind, enum.Enum):
        lines += [f"{key} = {member.value!r}" for key, member in kind.__members__.items()]
    for field in fields(kind):
        lines.append(_line(field._replace(default="...") if field.default and not shows_default(field) else field))
    return "\n    ".join([f"class {kind.__name__}{_base(kind)}:", *(lines or ["pass"])])


def _base(kind: type) -> str:
    if issubclass(kind, enum.Enum):
        return "(Enum)"
    if kinds.is_typed_dict(kind):
        return "(TypedDict)"
    return "(NamedTuple)" if issubclass(kind, tuple) else ""


def _line(field: Field) -> str:
    hint = field.hint
    metadata = field.metadata
    if get_origin(hint) is Annotated:
        hint, *annotations = get_args(hint)
        metadata = [*annotations, *metadata]
    line = f"{field.name}: {name(hint)}"
    if field.default:
        line += f" = {field.default}"
    if notes := ", ".join(_notes(metadata)):
        line += f"  # {notes}"
    return line
