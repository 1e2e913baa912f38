"""The variables of modules and classes that the program's own code can reach by name."""

import builtins
import dis
import enum
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from invocant.replay.identity.objects import is_ours


class Variable(NamedTuple):
    owner: dict[str, Any] | type  # a module's globals, or a class
    name: str

    @property
    def place(self) -> str:
        owner = self.owner.get("__name__") if isinstance(self.owner, dict) else self.owner.__qualname__
        return f"{owner}.{self.name}"


class Namespace(NamedTuple):
    """All the globals of a module, for code that can reach them by a name that it computes."""

    owner: dict[str, Any]

    @property
    def place(self) -> str:
        return f"{self.owner.get('__name__')}.globals()"

    def values(self) -> dict[str, Any]:
        return {name: value for name, value in list(self.owner.items()) if not name.startswith("__")}


class _Names(NamedTuple):
    """That a function's code has, with that of the functions inside it."""

    globals: tuple[str, ...]
    all: tuple[str, ...]  # also of attributes and imports
    assigned: tuple[str, ...]  # of attributes


def is_own(item: Any) -> bool:
    """Whether it is a function, a class or a module of the program."""
    kind = type(item)
    if kind is types.FunctionType:
        return is_ours(item.__globals__.get("__name__", ""))
    if issubclass(kind, type):
        return is_ours(str(item.__module__))
    return kind is types.ModuleType and is_ours(item.__name__)


def reached_from(item: Any) -> Iterator[Any]:
    """The variables, and the further code, that using this object can lead to."""
    kind = type(item)
    if kind is types.MethodType:
        yield item.__func__
    elif kind is types.FunctionType:
        yield from _named_by(item) if is_own(item) else ()
    elif issubclass(kind, type):
        yield from _members_of(item)
    elif is_own(kind):
        yield kind


def _named_by(function: types.FunctionType) -> Iterator[Variable | Namespace]:
    names, namespace = _names_in(function.__code__), function.__globals__
    modules = [namespace.get(name) for name in names.globals]
    modules += [
        sys.modules.get(name) or sys.modules.get(f"{namespace.get('__package__')}.{name}") for name in names.all
    ]
    for name in names.globals:
        if name in namespace or not hasattr(builtins, name):
            yield Variable(namespace, name)
    if "globals" in names.globals or {"sys", "modules"} <= {*names.all}:
        yield Namespace(namespace)
    seen = set()
    for module in modules:  # which grows, for `package.module.name`
        if type(module) is types.ModuleType and is_own(module) and module not in seen:
            seen.add(module)
            used = [name for name in names.all if name in vars(module) or name in names.assigned]
            yield from (Variable(vars(module), name) for name in used)
            if not {"getattr", "setattr", "vars"}.isdisjoint(names.globals):
                yield Namespace(vars(module))
            modules += map(vars(module).get, used)


def _members_of(kind: type) -> Iterator[Any]:
    for base in filter(is_own, kind.__mro__):
        for name, member in list(vars(base).items()):
            if type(member) is types.FunctionType:
                yield member
            elif type(member) in (property, classmethod, staticmethod, functools.cached_property):
                yield from (getattr(member, part, None) for part in ("fget", "fset", "__func__", "func"))
            elif hasattr(type(member), "__get__"):
                yield getattr(member, "__dict__", {}).get("__wrapped__")
            elif not (name.startswith(("__", "_sa_", "_abc_")) or issubclass(base, enum.Enum)):
                yield Variable(base, name)


@functools.lru_cache(10_000)
def _names_in(code: types.CodeType) -> _Names:
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
    steps = [step for each in codes for step in dis.get_instructions(each)]
    return _Names(
        globals=tuple(sorted({step.argval for step in steps if step.opname.endswith("_GLOBAL")})),
        all=tuple(sorted({name for each in codes for name in each.co_names if not name.startswith("__")})),
        assigned=tuple({step.argval for step in steps if step.opname == "STORE_ATTR"}),
    )
