"""Refuses code of the program that would miss what the caller's thread has set in a `threading.local`."""

import dis
import functools
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

from invocant.core.home import Home
from invocant.errors import UsageError
from invocant.replay.identity.fields import closure_of
from invocant.replay.identity.objects import is_ours
from invocant.replay.identity.slots import Slot
from invocant.replay.identity.variables import Variable, is_own, reached_from
from invocant.stop import Stop

MAX_OBJECTS = 2_000


def check(code: list[Any], home: Home, stop: Stop) -> None:
    """`code` holds functions, objects and classes that are about to be used in another thread than the home."""
    reached = _reached(code)
    if not (locals_ := [item for item in reached if issubclass(type(item), threading.local)]):
        return
    held = home.result(home.post(lambda: {name for local in locals_ for name in vars(local)}), stop)
    for function in reached:
        if type(function) is FunctionType and (names := held & _only_read(function.__code__)):
            raise UsageError(
                f"{function.__qualname__} reads `{min(names)}`, which your thread has set in a threading.local, but it "
                "would run in another thread. Hooks and validators do so under stream and in fan-outs, and async tools "
                "always. Use a contextvars.ContextVar, or pass the value in."
            )


def _reached(roots: list[Any]) -> list[Any]:
    found = list(filter(_is_followed, roots))
    seen = set(map(id, found))
    for item in found:  # which grows
        with suppress(Exception):  # a proxy with nothing behind it
            for part in filter(_is_followed, _parts_of(item)):
                if id(part) not in seen and len(found) < MAX_OBJECTS:
                    seen.add(id(part))
                    found.append(part)
    return found


def _is_followed(item: Any) -> bool:
    kind = type(item)
    return kind in (MethodType, threading.local) or is_own(item) or is_ours(kind.__module__)


def _parts_of(item: Any) -> Iterator[Any]:
    for part in reached_from(item):
        yield Slot(*part).get() if type(part) is Variable else part
    if type(item) is FunctionType:
        yield from (value for _, value in closure_of(item))
    elif type(item) is MethodType:
        yield item.__self__
    elif not isinstance(item, type) and is_own(type(item)):
        yield from list(getattr(item, "__dict__", {}).values())


@functools.lru_cache(1_000)
def _only_read(code: CodeType) -> set[str]:
    """Code that sets an attribute too makes its own value in each thread."""
    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_CONST") and type(step.argval) is str}
    return read - {step.argval for step in steps if step.opname == "STORE_ATTR"}
