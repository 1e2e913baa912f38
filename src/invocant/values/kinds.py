"""What kind of value something is. Previews, the boundary and the marks of a call all ask here, so they agree."""

import dataclasses
import enum
import functools
import sys
import types
from collections import abc
from pathlib import PurePath
from typing import Any

from invocant.values.codec import VERSION, forms
from invocant.values.codec.refusals import table_refusal
from invocant.values.history import History, HistoryEntry


class Kind(enum.Enum):
    # Copied as they are.
    DATA = enum.auto()
    TABLE = enum.auto()  # of pandas, polars or Arrow
    PATH = enum.auto()
    HISTORY = enum.auto()  # or one of its entries
    # Copied into a stand-in class.
    RECORD = enum.auto()
    ENUM = enum.auto()
    # Imported by name.
    MODULE = enum.auto()
    # Left in the host, behind a reference. A class of records or enums gets a stand-in.
    CLASS = enum.auto()
    FUNCTION = enum.auto()
    OBJECT = enum.auto()
    # Neither copied nor lent. `refusal` says why.
    REFUSED = enum.auto()


ATOMS = frozenset({type(None), bool, int, float, str, bytes})  # which hold no other value, and cannot change
FUNCTIONS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)

_INTERNALS = (types.FrameType, types.CodeType, types.TracebackType, types.CellType)
_TABLES = {"pandas": ("DataFrame",), "polars": ("DataFrame",), "pyarrow": ("Table", "RecordBatch")}
_SCALARS = {
    "builtins": ("int", "float", "complex", "range"),
    "datetime": ("date", "time", "timedelta"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "numpy": ("generic",),
    "uuid": ("UUID",),
}
_VALIDATORS = ("validators", "field_validators", "model_validators", "field_serializers", "model_serializers")


def of(cls: type, version: int = VERSION) -> Kind:
    """The kind of this class's instances, in this version of the format."""
    if is_data(cls, version):
        if issubclass(cls, PurePath):
            return Kind.PATH
        return Kind.TABLE if table_name(cls) else Kind.DATA
    if issubclass(cls, History | HistoryEntry):
        return Kind.HISTORY
    if issubclass(cls, enum.Enum):
        return Kind.ENUM
    if _has_only_fields(cls):
        return Kind.RECORD
    if issubclass(cls, types.ModuleType):
        return Kind.MODULE
    if issubclass(cls, FUNCTIONS):
        return Kind.FUNCTION
    if refusal(cls, version):
        return Kind.REFUSED
    return Kind.CLASS if issubclass(cls, type) else Kind.OBJECT


def refusal(cls: type, version: int = VERSION) -> str | None:
    """Why an instance cannot be lent, given that it cannot be copied."""
    if issubclass(cls, _INTERNALS):
        return f"a {cls.__name__} object is not available to model code"
    if version > 1 and (reason := table_refusal(cls)):
        return reason
    # Users expect these to be copied. By reference, their methods would read, write and evaluate in the host.
    for base in () if issubclass(cls, type) else cls.__mro__:
        plain = {"pandas": "DataFrame", "pathlib": "Path"}.get(library(base))
        if plain or base.__name__ == "ndarray":
            return f"a {cls.__name__} cannot be copied; give a plain {plain or 'ndarray'} or other data"
    return None


# Libraries that may not have been imported.


def extends(cls: type, module: str, *names: str) -> bool:
    """`issubclass`, without importing the module: until something has, nothing can be of its classes."""
    loaded = sys.modules.get(module)
    return loaded is not None and issubclass(cls, tuple(getattr(loaded, name, ()) for name in names))


def is_a(value: Any, module: str, *names: str) -> bool:
    """`extends`, for a value. A reference is not taken for the object behind it."""
    return extends(type(value), module, *names)


def library(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


# Data.


def is_data(cls: type, version: int = VERSION) -> bool:
    """Whether the codec copies values of exactly this class by itself."""
    return cls in ATOMS or cls is list or forms.of(cls, version) is not None


def is_scalar(cls: type) -> bool:
    """A number, a moment or the like, other than text."""
    return cls is type(None) or any(extends(cls, module, *names) for module, names in _SCALARS.items())


def table_name(cls: type) -> tuple[str, str] | None:
    """The library and the name of the kind of table that this class is or extends."""
    for module, names in _TABLES.items():
        for name in names:
            if extends(cls, module, name):
                return module, name
    return None


def is_column(cls: type) -> bool:
    """Of polars or Arrow. A pandas Series also has labels."""
    return extends(cls, "polars", "Series") or extends(cls, "pyarrow", "Array", "ChunkedArray")


def is_row(cls: type) -> bool:
    return library(cls) in ("sqlite3", "sqlalchemy") and issubclass(cls, abc.Sequence | abc.Mapping)


# Classes with fields.


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def is_root_model(cls: type) -> bool:
    return bool(getattr(cls, "__pydantic_root_model__", False))


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def field_names(cls: Any) -> list[str] | None:
    """The fields of a dataclass, a pydantic model or a named tuple; None for any other class."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if is_model(cls):
        return list(cls.model_fields)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return list(cls._fields)
    return None


def can_stand_in(hint: Any) -> bool:
    """Whether this is an enum or a class with fields, whatever code it also has."""
    return isinstance(hint, type) and (issubclass(hint, enum.Enum) or field_names(hint) is not None)


def is_frozen(cls: Any) -> bool:
    if is_model(cls):
        return bool(cls.model_config.get("frozen"))
    return dataclasses.is_dataclass(cls) and bool(cls.__dataclass_params__.frozen)  # type: ignore[union-attr]


def is_value(cls: type) -> bool:
    """Whether its fields say what an instance is: it has no methods, or it is frozen. It may have properties."""
    return field_names(cls) is not None and (is_frozen(cls) or _has_only_fields(cls, apart_from=property))


def _has_only_fields(cls: type, apart_from: type = type) -> bool:
    fields = field_names(cls)
    if fields is None or any(name.startswith("_") for name in fields):
        return False
    for base in cls.__mro__:
        if library(base) in ("builtins", "pydantic", "typing"):
            continue
        for name, member in vars(base).items():
            if name in fields or name.startswith(("_", "model_")) or isinstance(member, type | apart_from):
                continue
            if hasattr(member, "__get__") and not _is_validator(cls, name):
                return False
    return True


def _is_validator(cls: type, name: str) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    return any(name in getattr(decorators, group, ()) for group in _VALIDATORS)
