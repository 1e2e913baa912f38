"""Host objects as model code sees them: proxies, stand-in classes and read-only copies."""

import dataclasses
import enum
import functools
import importlib
import sys
from collections import namedtuple
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, NoReturn

from invocant.repl import codec, records
from invocant.repl.history import Entry, History
from invocant.repl.records import UNSET

if TYPE_CHECKING:
    from invocant.repl.kernel import Kernel


def _forward(op: str) -> Any:
    return lambda self, *args: self._kernel.tools.use(self._id, op, "", args, {})


class Reference:
    """An object that stays in the host."""

    _kernel: "Kernel"
    _id: str
    _methods: list[str]

    def __init__(self, kernel: "Kernel", id: str, methods: list[str]) -> None:
        vars(self).update(_kernel=kernel, _id=id, _methods=methods)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{name} is private to the host")
        if name in self._methods:
            return Function(self._kernel, self._id, [], name)
        return self._kernel.tools.use(self._id, "getattr", name, (), {})

    def __setattr__(self, name: str, value: Any) -> None:
        self._kernel.tools.use(self._id, "setattr", name, (value,), {})

    def __dir__(self) -> list[str]:
        return self._methods

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._id)

    def __deepcopy__(self, memo: Any) -> NoReturn:
        raise TypeError("a host object cannot be copied")

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        return self._kernel.tools.use(self._id, "exit", "", (kind.__name__, str(error)) if kind else (), {})

    async def __aenter__(self) -> Any:
        return self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> Any:
        return self.__exit__(*exc_info)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for item in self:
            yield item

    def __repr__(self) -> str:
        return self.__preview__

    @property
    def __preview__(self) -> str:
        return self._kernel.tools.describe(self)

    __len__, __bool__, __contains__ = _forward("len"), _forward("bool"), _forward("contains")
    __getitem__, __setitem__, __delitem__ = _forward("getitem"), _forward("setitem"), _forward("delitem")
    __iter__, __next__, __enter__ = _forward("iter"), _forward("next"), _forward("enter")


class Function(Reference):
    """A host callable, or the method `_method` of a host object."""

    _method: str

    def __init__(self, kernel: "Kernel", id: str, methods: list[str], method: str = "") -> None:
        super().__init__(kernel, id, methods)
        vars(self).update(_method=method, __name__=method or id.rpartition(" ")[2])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._kernel.tools.use(self._id, "call", self._method, args, kwargs)


@functools.lru_cache(maxsize=4096)
def stand_in(spec: bytes) -> Any:
    """A class with the name and fields of a host class, and none of its code."""
    _, name, form, fields, hidden = codec.decode_data(spec)
    kind: Any
    if form in ("tuple", "frozen", "record"):
        defaults = [(field, default[0] if default else UNSET) for field, *default in fields]
        if form == "tuple":
            make: Any = namedtuple
            kind = make(name, dict(defaults), defaults=[value for _, value in defaults], rename=True)
        else:
            declared = [(field, Any, _field(default, field not in hidden)) for field, default in defaults]
            kind = dataclasses.make_dataclass(name, declared, frozen=form == "frozen")
    else:
        mixin, base = form.split(" ")
        kind = getattr(enum, base)(name, fields, type={"int": int, "str": str}.get(mixin) if base == "Enum" else None)
    kind.__module__, kind.__host__ = "__main__", spec
    return kind


def _field(default: Any, shown: bool) -> Any:
    if type(default) in _READ_ONLY:
        return dataclasses.field(default_factory=default.copy, repr=shown)
    return dataclasses.field(default=default, repr=shown)


def resolve(kernel: "Kernel", payload: Any) -> Any:
    match payload:
        case "ref", id, is_callable, methods:
            return (Function if is_callable else Reference)(kernel, id, methods)
        case "class", spec:
            return stand_in(spec)
        case "record", spec, body:
            kind = stand_in(spec)
            if issubclass(kind, enum.Enum):
                return kind(body)
            if issubclass(kind, tuple):
                return kind(*body.values())
            record = kind()
            vars(record).update(body)
            return record
        case "module", name, file:
            module = importlib.import_module(name)
            if getattr(module, "__file__", None) != file:
                raise ImportError(f"the host's module {name!r} is not the installed one")
            return module
    return records.unpack_history(*payload)


def refer(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, Reference):
        return "ref", value._id, vars(value).get("_method", "")
    if isinstance(value, History | Entry):
        return records.pack_history(value)
    if isinstance(value, _ReadOnly):
        return "data", _thaw(value)
    if spec := vars(kind).get("__host__"):
        return "record", spec, records.contents(value)
    if isinstance(value, enum.Enum) or records.field_names(kind) is not None:
        return "own", kind.__name__, records.contents(value)
    raise codec.Untransferable(
        f"a {kind.__name__} object cannot leave the sandbox. Give data instead, such as numbers, text, lists and dicts"
    )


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
