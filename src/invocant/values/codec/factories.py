"""The factory of a `defaultdict`, as one field: None, the name of a type, or a list of the value that it makes.

A factory is never a reference: the host would call it on a missing key, and no hook would see that call.
"""

from __future__ import annotations

import builtins
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from invocant.values.codec.checks import Untransferable, need, require

_BUILT_IN = (bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset)
_MODULES = {kind.__name__: kind.__module__ for kind in (*_BUILT_IN, Counter, OrderedDict, defaultdict, deque)}
_MODULES |= {"Decimal": "decimal", "Fraction": "fractions", "timedelta": "datetime"}


def split(factory: Any) -> Any:
    if factory is None:
        return None
    if _is_named(factory):
        return factory.__name__
    if _is_constant(factory):
        with suppress(Exception):
            if _is_data(made := factory()):
                return [made]
    raise Untransferable(
        f"a defaultdict whose factory is {getattr(factory, '__name__', type(factory).__name__)} cannot be copied: "
        "give dict(it), or use a factory such as int, list or `lambda: 0` that depends on no variable"
    )


def split_as_version_1(factory: Any) -> str | None:
    """Version 1 wrote "" for any other factory, which is read as a plain dict."""
    if factory is None:
        return None
    return next((kind.__name__ for kind in _BUILT_IN if kind is factory), "")


def build(kind: Any, field: Any) -> Any:
    if need(field, str, list, type(None)) is None:
        return kind(None)
    if type(field) is str:
        return kind(_named(field)) if field else {}
    (made,) = field
    require(_is_data(made), "a defaultdict's factory makes something other than data")
    return kind(partial(deepcopy, made))


def _named(name: str) -> Any:
    return getattr(import_module(_MODULES[name]), name)


def _is_named(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__name__ in _MODULES and kind is _named(kind.__name__)


def _is_constant(factory: Any) -> bool:
    """Whether it makes an equal value each time and does nothing else, as `lambda: [0, set()]` does."""
    if type(factory) is partial:
        arguments = [*factory.args, *factory.keywords.values()]
        pure = factory.func is deepcopy or _is_named(factory.func)
        return pure and all(_is_named(argument) or _is_data(argument) for argument in arguments)
    if type(factory) is not FunctionType or factory.__name__ != "<lambda>":
        return False
    takes_nothing = not (factory.__closure__ or factory.__defaults__ or factory.__kwdefaults__)
    return takes_nothing and _names_only_types(factory.__code__, factory.__globals__)


def _names_only_types(code: CodeType, names: dict[str, Any]) -> bool:
    used = [names.get(name, getattr(builtins, name, None)) for name in code.co_names]
    inner = [constant for constant in code.co_consts if type(constant) is CodeType]
    return all(map(_is_named, used)) and all(_names_only_types(lambda_code, names) for lambda_code in inner)


def _is_data(value: Any) -> bool:
    if value is None:
        return True
    if not _is_named(type(value)):
        return False
    if isinstance(value, dict):
        return all(map(_is_data, value.items()))
    return not isinstance(value, list | tuple | set | frozenset | deque) or all(map(_is_data, value))
