"""The host's record classes: what their stand-ins are made from, and how their instances are put together."""

import dataclasses
import enum
import inspect
from typing import Any, NamedTuple

from invocant.values import kinds, operators
from invocant.values.specs import Behaviour


class Outline(NamedTuple):
    """What `repl.standins.stand_in` builds a class from."""

    path: str
    name: str
    form: str
    fields: list[Any]  # each a name, with its value or its default if it has one
    hidden: list[str]  # from its repr, and so from previews


def outline(kind: Any) -> Outline:
    if issubclass(kind, enum.Enum):
        base = next(b for b in (enum.IntFlag, enum.Flag, enum.IntEnum, enum.StrEnum, enum.Enum) if issubclass(kind, b))
        form = f"{vars(kind)['_member_type_'].__name__} {base.__name__}"
        members = [(name, member.value) for name, member in kind.__members__.items()]
        return Outline(path_of(kind), kind.__name__, form, members, [])
    form = "frozen" if kinds.is_frozen(kind) else "record"
    if issubclass(kind, tuple):
        form = "tuple"
    defaults = _defaults(kind)
    fields = [(name, defaults[name]) if name in defaults else (name,) for name in kinds.field_names(kind) or ()]
    hidden = [name for name, field in _declared(kind).items() if field.repr is False]
    return Outline(path_of(kind), kind.__name__, form, fields, hidden)


def behaviour(kind: Any) -> Behaviour:
    options = getattr(kind, "__dataclass_params__", None)
    forwarded = [op for op in (*operators.ALL, "hash") if op not in ("enter", "exit") and _is_written(kind, op)]
    if not options:
        return Behaviour(lineage(kind), forwarded, [], [], kinds.is_model(kind))
    compared = [field.name for field in dataclasses.fields(kind) if field.compare]
    candidates = ("eq", "lt", "le", "gt", "ge", "hash")
    generated = [op for op in candidates if op not in forwarded and inspect.isfunction(getattr(kind, f"__{op}__"))]
    return Behaviour(lineage(kind), forwarded, generated, None if kind.__eq__ is object.__eq__ else compared, False)


def _is_written(kind: type, op: str) -> bool:
    """Whether the class's author wrote this special method, and not the library that makes such classes."""
    name = f"__{op}__"
    method: Any = next((inspect.unwrap(vars(base)[name]) for base in kind.__mro__ if name in vars(base)), None)
    if not inspect.isfunction(method) or method.__code__.co_qualname.startswith("__create_fn__"):
        return False
    return str(method.__module__).partition(".")[0] not in ("collections", "dataclasses", "enum", "pydantic", "typing")


def lineage(kind: type) -> list[str]:
    return [path_of(base) for base in kind.__mro__ if base is not object]


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def has_validators(kind: type) -> bool:
    return hasattr(kind, "__post_init__") or hasattr(kind, "__pydantic_validator__")


def assemble(kind: Any, fields: dict[str, Any]) -> Any:
    if kinds.is_model(kind):
        return kind.model_construct(**fields)
    record = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def mark_ungiven(record: Any, names: Any) -> None:
    if type(names) is list and kinds.is_model(type(record)):
        record.model_fields_set.difference_update(name for name in names if isinstance(name, str))


def _declared(kind: Any) -> dict[str, Any]:
    return dict(kind.model_fields if kinds.is_model(kind) else getattr(kind, "__dataclass_fields__", {}))


def _defaults(kind: Any) -> dict[str, Any]:
    """The defaults that are plain data. The host fills in the others."""
    if (found := getattr(kind, "_field_defaults", None)) is None:
        fields = _declared(kind)
        empty = (list, dict, set)
        found = {n: f.default_factory() if f.default_factory in empty else f.default for n, f in fields.items()}
    simple = (type(None), bool, int, float, str)
    return {name: v for name, v in found.items() if type(v) in simple or (type(v) in (list, dict, set) and not v)}
