"""Values that cross as fields: dataclasses, pydantic models, named tuples, enums and histories."""

import dataclasses
import enum
import sys
from collections.abc import Container
from typing import Any

from invocant.values.history import History, HistoryEntry


def is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def is_root_model(kind: type) -> bool:
    return bool(getattr(kind, "__pydantic_root_model__", False))


def field_names(kind: type) -> list[str] | None:
    """The fields of a record class; None for any other class."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if is_model(kind):
        return list(kind.model_fields)  # type: ignore[attr-defined]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def contents(value: Any) -> Any:
    """A record's fields, or an enum member's value."""
    if isinstance(value, enum.Enum):
        return value.value
    fields = {name: getattr(value, name, UNSET) for name in field_names(type(value)) or ()}
    fields |= getattr(value, "__pydantic_extra__", None) or {}
    return {name: field for name, field in fields.items() if field is not UNSET}


UNGIVEN = "__ungiven__"  # where a model's stand-in keeps the names of the fields that were not set


def ungiven(value: Any) -> list[list[str]]:
    """The end of a record's payload: a model's fields that only have their default, if it has any."""
    if is_model(type(value)):
        names = [name for name in type(value).model_fields if name not in value.model_fields_set]
    else:
        names = list(getattr(value, "__dict__", {}).get(UNGIVEN, ()))
    return [names] if names else []


def mark_given(record: Any, names: Container[str]) -> None:
    if UNGIVEN in vars(record):
        vars(record)[UNGIVEN] = [name for name in vars(record)[UNGIVEN] if name not in names]


class _Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<not set>"


UNSET = _Unset.UNSET


def pack_history(value: History | HistoryEntry) -> tuple[str, Any]:
    if isinstance(value, History):
        return "history", list(value)
    return "entry", (value.index, value.llm_response, value.repl_output, value.repl_exception)


def unpack_history(tag: str, body: Any) -> History | HistoryEntry:
    match tag, body:
        case "history", list():
            return History(body)
        case "entry", (int(), str(), str(), str() | None):
            return HistoryEntry(*body)
    raise ValueError("not a history")
