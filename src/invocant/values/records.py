"""What crosses of a record, an enum or a history."""

import enum
from collections.abc import Container
from typing import Any

from msgspec import Struct

from invocant.values import kinds
from invocant.values.history import History, HistoryEntry


def contents(value: Any) -> Any:
    """A record's fields, or an enum member's value."""
    if isinstance(value, enum.Enum):
        return value.value
    fields = {name: getattr(value, name, UNSET) for name in kinds.field_names(type(value)) or ()}
    fields |= getattr(value, "__pydantic_extra__", None) or {}
    return {name: field for name, field in fields.items() if field is not UNSET}


UNGIVEN = "__ungiven__"  # where a model's stand-in keeps the names of the fields that were not set
PRIVATE = "__private__"  # where a stand-in keeps its `Receipt`


class Receipt(Struct, frozen=True):
    """For what a record holds besides its fields, which the host keeps."""

    token: str
    can_change: bool

    def __deepcopy__(self, memo: Any) -> "Receipt":
        if self.can_change:
            raise TypeError(
                "this record has private attributes in the host, so it cannot be copied deeply. "
                "Make a shallow copy, or a new record from its fields"
            )
        return self


def marks(value: Any, private: Any = None) -> list[Any]:
    """The end of a record's payload, as far as needed: the fields that only have their default, then `private`."""
    if kinds.is_model(type(value)):
        ungiven = [name for name in type(value).model_fields if name not in value.model_fields_set]
    else:
        ungiven = list(getattr(value, "__dict__", {}).get(UNGIVEN, ()))
    if private is not None:
        return [ungiven, private]
    return [ungiven] if ungiven else []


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
