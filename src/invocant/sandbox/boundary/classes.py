"""The host's record classes: which of them are copied, and what their stand-ins are made from."""

import dataclasses
import enum
import inspect
from typing import Any

from invocant.values import operators, records
from invocant.values.specs import Behaviour


def outline(kind: Any) -> tuple[str, str, str, list[Any], list[str]]:
    """What `repl.standins.stand_in` builds a class from."""
    fields: list[Any]
    hidden: list[str] = []  # from its repr, and so from previews
    if issubclass(kind, enum.Enum):
        base = next(b for b in (enum.IntFlag, enum.Flag, enum.IntEnum, enum.StrEnum, enum.Enum) if issubclass(kind, b))
        form = f"{vars(kind)['_member_type_'].__name__} {base.__name__}"
        fields = [(name, member.value) for name, member in kind.__members__.items()]
    else:
        hidden = [name for name, field in _declared(kind).items() if field.repr is False]
        form, defaults = (
            "tuple" if issubclass(kind, tuple) else "frozen" if _is_frozen(kind) else "record",
            _defaults(kind),
        )
        fields = [(name, defaults[name]) if name in defaults else (name,) for name in records.field_names(kind) or ()]
    return path_of(kind), kind.__name__, form, fields, hidden


def behaviour(kind: Any) -> Behaviour:
    options = getattr(kind, "__dataclass_params__", None)
    forwarded = [op for op in (*operators.ALL, "hash") if op not in ("enter", "exit") and _is_written(kind, op)]
    if not options:
        return Behaviour(lineage(kind), forwarded, [], [], records.is_model(kind))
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


def is_plain(kind: type, tolerated: type = type) -> bool:
    """Whether a record's fields are all there is to it."""
    if issubclass(kind, enum.Enum):
        return True
    if (fields := records.field_names(kind)) is None or any(name.startswith("_") for name in fields):
        return False
    own = (base for base in kind.__mro__ if base.__module__.partition(".")[0] not in ("builtins", "pydantic", "typing"))
    members = ((name, member) for base in own for name, member in vars(base).items() if name not in fields)
    return not any(
        not name.startswith(("_", "model_"))
        and not isinstance(member, type | tolerated)
        and hasattr(member, "__get__")
        and not _validates(kind, name)
        for name, member in members
    )


def has_validators(kind: type) -> bool:
    return hasattr(kind, "__post_init__") or hasattr(kind, "__pydantic_validator__")


def assemble(kind: Any, fields: dict[str, Any]) -> Any:
    if records.is_model(kind):
        return kind.model_construct(**fields)
    record = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def mark_ungiven(record: Any, ungiven: list[Any]) -> None:
    """`ungiven` is from `records.ungiven`, in the sandbox."""
    match ungiven:
        case [list(names)] if records.is_model(type(record)):
            record.model_fields_set.difference_update(name for name in names if isinstance(name, str))


def _is_frozen(kind: Any) -> bool:
    options = getattr(kind, "__dataclass_params__", None)
    return bool(kind.model_config.get("frozen") if records.is_model(kind) else options and options.frozen)


def is_value(kind: type) -> bool:
    """Whether a record that goes by reference, for its properties or methods, still cannot change itself."""
    return records.field_names(kind) is not None and (_is_frozen(kind) or is_plain(kind, property))


def _validates(kind: type, name: str) -> bool:
    found = getattr(kind, "__pydantic_decorators__", None)
    groups = ("validators", "field_validators", "model_validators", "field_serializers", "model_serializers")
    return any(name in getattr(found, group, ()) for group in groups)


def _declared(kind: Any) -> dict[str, Any]:
    return dict(kind.model_fields if records.is_model(kind) else getattr(kind, "__dataclass_fields__", {}))


def _defaults(kind: Any) -> dict[str, Any]:
    """The defaults that are plain data. The host fills in the others."""
    if (found := getattr(kind, "_field_defaults", None)) is None:
        fields = _declared(kind)
        empty = (list, dict, set)
        found = {n: f.default_factory() if f.default_factory in empty else f.default for n, f in fields.items()}
    simple = (type(None), bool, int, float, str)
    return {name: v for name, v in found.items() if type(v) in simple or (type(v) in (list, dict, set) and not v)}
