"""Values as they enter and leave the sandbox: references, records and read-only copies."""

import dataclasses
import enum
import importlib
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from invocant.repl import proxies
from invocant.repl.proxies import Function, Proxy, Reference
from invocant.repl.standins import stand_in
from invocant.values import codec, records, sharing
from invocant.values.history import History, HistoryEntry

if TYPE_CHECKING:
    from invocant.repl.kernel import Kernel

__all__ = ["Function", "Reference", "stand_in"]  # checkpoints find them here


def resolve(kernel: "Kernel", payload: Any) -> Any:
    match payload:
        case "ref", id, is_callable, methods:
            return proxies.make(kernel, id, methods, is_callable, None)
        case "ref", id, is_callable, methods, spec, *key:
            return proxies.make(kernel, id, methods, is_callable, spec, *key)
        case "class", spec:
            return stand_in(spec)
        case "record", spec, body, *ungiven:
            kind = stand_in(spec)
            if issubclass(kind, enum.Enum):
                return kind(body)
            if issubclass(kind, tuple):
                return kind(*body.values())
            record = kind()
            vars(record).update(body)
            vars(record).pop(records.UNGIVEN, None)
            if ungiven:
                vars(record)[records.UNGIVEN] = ungiven[0]
            return record
        case "shared", value, links:
            return sharing.restore(value, links)
        case "module", name, file:
            module = importlib.import_module(name)
            if getattr(module, "__file__", None) != file:
                raise ImportError(f"the host's module {name!r} is not the installed one")
            return module
    return records.unpack_history(*payload)


def refer(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, Proxy):
        return "ref", value._id, vars(value).get("_method", "")
    if isinstance(value, History | HistoryEntry):
        return records.pack_history(value)
    if isinstance(value, _ReadOnly):
        return "data", _thaw(value)
    if spec := vars(kind).get("__outline__"):
        return "record", spec, records.contents(value), *records.ungiven(value)
    if kind.__name__ == "TextClause" and kind.__module__.startswith("sqlalchemy."):
        bound = {name: bind.value for name, bind in value._bindparams.items() if not bind.required}
        if all(bind.type._isnull or not bind.required for bind in value._bindparams.values()):
            return "sql", value.text, bound
    if kind.__module__.startswith("sqlalchemy."):
        raise codec.Untransferable(f"a {kind.__name__} cannot leave the sandbox. Give plain SQL, as text('...')")
    if isinstance(value, enum.Enum) or records.field_names(kind) is not None:
        return "own", kind.__name__, records.contents(value)
    raise codec.Untransferable(
        f"a {kind.__name__} object cannot leave the sandbox. Give data instead, such as numbers, text, lists and dicts"
    )


def is_read_only(value: Any) -> bool:
    return isinstance(value, _ReadOnly)


class _ReadOnly:
    """A copy of part of a host object. A write to it would be lost, so it fails. Copies of it are ordinary."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        thawed = _thaw(self)
        return type(thawed), (thawed,)


def _thaw(value: Any) -> Any:
    return type(value).__bases__[1](value)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(LOST_WRITE)


LOST_WRITE = (
    "this is a copy of part of a host object, so a change would not reach it. "
    "Use the object's methods, or copy the value, change it and assign it back"
)
_WRITES = """__setitem__ __delitem__ append extend insert remove pop clear sort reverse popitem setdefault update add
    discard difference_update intersection_update symmetric_difference_update"""
_READ_ONLY: dict[type, Any] = {
    base: type(
        base.__name__,
        (_ReadOnly, base),
        {name: _refuse for name in _WRITES.split() if hasattr(base, name)}
        # `obj.items += [x]` then makes a new value and assigns it, which does reach the host.
        | {
            f"__i{op}__": getattr(base, f"__{op}__")
            for op in ("add", "mul", "or", "and", "sub", "xor")
            if hasattr(base, f"__{op}__")
        },
    )
    for base in (list, dict, set)
}
_SCALARS = {type(None), bool, int, float, str, bytes}


def read_only(value: Any, watch: list[tuple[Any, bytes]]) -> Any:
    """Lock a copied value. What cannot be locked goes into `watch` with its encoding, to be compared later."""
    kind = type(value)
    if issubclass(kind, Proxy):
        return value
    if kind in (list, tuple, set):
        items = value if kind is set or _SCALARS.issuperset(map(type, value)) else [read_only(v, watch) for v in value]
        return _READ_ONLY.get(kind, tuple)(items)
    if kind is dict:
        return _READ_ONLY[dict]({key: read_only(item, watch) for key, item in value.items()})
    if (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray and not value.dtype.hasobject:
        value.flags.writeable = False
    elif kind.__hash__ is None or dataclasses.is_dataclass(kind):
        watch.append((value, codec.encode(value, refer)))
    return value
