"""The places in host objects that a tool call can change, and that can be set again after a restart."""

import functools
import io
import itertools
import os
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from invocant.replay.identity.fields import closure_of, position_of
from invocant.replay.identity.fingerprints import is_table
from invocant.replay.identity.objects import ABSENT, CONTAINERS, attributes, is_inert, is_open
from invocant.replay.identity.variables import Namespace, Variable, is_own

VALUE = "__value__"  # the holder's own content
POSITION = "__position__"
_OF_THE_PROCESS = ("logging", "unittest.mock")  # their objects may hold only data, but none of the program's

Values = dict[str, Any]  # of one holder's fields, by name


class Slot(NamedTuple):
    holder: Any  # a plain dict holds a module's globals, unless the name is `VALUE`
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.holder), self.name

    def get(self) -> Any:
        holder, name = self
        if name == POSITION:
            return _position(holder)
        if name == VALUE:
            return holder.getvalue() if isinstance(holder, io.BytesIO | io.StringIO) else holder
        own = holder if type(holder) is dict else getattr(holder, "__dict__", {})
        if name in own or own is holder or self.is_cached:
            return own.get(name, ABSENT)
        return getattr(holder, name, ABSENT)

    def set(self, value: Any) -> None:
        holder, name = self
        base: Any = type if isinstance(holder, type) else object
        if type(holder) is itertools.count:
            while _position(holder) < value:
                next(holder)
        elif name == POSITION:
            holder.seek(value)
        elif name == VALUE:
            position = holder.tell()
            holder.truncate(holder.seek(0))
            holder.write(value)
            holder.seek(position)
        elif type(holder) is dict:
            holder.pop(name) if value is ABSENT else holder.update({name: value})
        elif value is ABSENT:
            base.__delattr__(holder, name)
        else:
            base.__setattr__(holder, name, value)

    @property
    def is_cached(self) -> bool:
        return isinstance(getattr(type(self.holder), self.name, None), functools.cached_property)


def slot_of(holder: Any, name: str, value: Any) -> Slot:
    """Where the field of `holder` with this name and value is."""
    if type(holder) is Variable:
        return Slot(*holder)
    if type(holder) is Namespace:
        return Slot(holder.owner, name)
    if type(holder) is types.FunctionType and name in holder.__code__.co_freevars and holder.__closure__:
        return Slot(holder.__closure__[holder.__code__.co_freevars.index(name)], "cell_contents")
    is_attribute = name in getattr(holder, "__dict__", ()) or value is ABSENT
    return Slot(value, VALUE) if isinstance(holder, INDIRECT) and not is_attribute else Slot(holder, name)


# These only lead to what can change. A named tuple is among them, and so is a `Variable`.
INDIRECT = (types.FunctionType, types.MethodType, types.BuiltinMethodType, functools.partial, tuple)


def reader_of(item: Any) -> Callable[[Any], Values] | None:
    """What gives the fields of this object. None if they belong to a connection, a database or the like."""
    kind = type(item)
    if kind is Variable:
        return lambda variable: {"": Slot(*variable).get()}
    if kind is Namespace:
        return Namespace.values
    if is_table(kind):
        return lambda table: {VALUE: table}
    if kind is types.FunctionType:
        return (lambda function: dict(closure_of(function)) | vars(function)) if is_own(item) else _of_wrapper
    if issubclass(kind, type | types.ModuleType) or item is os.environ or kind.__module__ in _OF_THE_PROCESS:
        return None
    if kind in (types.MethodType, types.BuiltinMethodType):
        return lambda method: {"__self__": method.__self__}
    if issubclass(kind, functools.partial):
        return lambda partial: {"func": partial.func} | _numbered("args", partial.args) | partial.keywords
    if issubclass(kind, io.BytesIO | io.StringIO):
        return lambda stream: {VALUE: stream.getvalue(), POSITION: stream.tell()}
    if is_open(kind) or kind is types.SimpleNamespace or is_inert(item):
        return None if hasattr(kind, "_sa_class_manager") else _of_instance
    if issubclass(kind, io.IOBase) and not item.closed and item.seekable() and not item.writable():
        return _of_position
    if kind is itertools.count:
        return _of_position
    return _of_wrapper if _of_wrapper(item) else None


def _of_wrapper(item: Any) -> Values:
    """A library's decorator leads to the program's function."""
    own = getattr(item, "__dict__", {})
    return {"__wrapped__": own["__wrapped__"]} if "__wrapped__" in own else {}


def _of_position(item: Any) -> Values:
    return {POSITION: _position(item)}


def _of_instance(item: Any) -> Values:
    values = dict(attributes(item))
    values.pop("__dict__", None)
    if isinstance(item, tuple):
        return values | _numbered("items", item)
    return values | {VALUE: item} if isinstance(item, CONTAINERS) else values


def _numbered(name: str, items: tuple[Any, ...]) -> Values:
    return {f"{name}[{number}]": item for number, item in enumerate(items)}


def _position(item: Any) -> Any:
    if type(item) is itertools.count:
        return int(repr(item).removeprefix("count(")[:-1].partition(",")[0])
    return position_of(item)
