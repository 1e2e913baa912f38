"""Running a tool: what it binds to, awaiting it, and its errors."""

import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, TypeVar

from invocant.sandbox.boundary.arguments import classes_used as classes_used
from invocant.sandbox.boundary.lending import Lent, is_public
from invocant.sandbox.boundary.operations import OPERATIONS, READS
from invocant.stop import Stop
from invocant.values import codec, operators, returns
from invocant.values.exceptions import both_ends
from invocant.values.kinds import ATOMS

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

F = TypeVar("F", bound=Callable[..., Any])


def repeatable(function: F) -> F:
    """Mark a tool as safe to call again if the host dies while it runs."""
    vars(function)["__invocant_repeatable__"] = True
    return function


def is_repeatable(function: Any, op: str) -> bool:
    return op in READS or (op == "call" and getattr(function, "__invocant_repeatable__", False) is True)


def _set(target: Any, name: str, value: Any) -> None:
    try:
        before = getattr(target, name)
    except AttributeError as error:
        raise AttributeError(f"{error}, and none can be added to a host object") from None
    if callable(before):
        raise AttributeError(f"{name} is a method and cannot be replaced")
    setattr(target, name, value)


def bind(lent: Lent, op: str, name: str) -> Callable[..., Any]:
    """The operation as a function of its arguments. It is refused if it reaches for what is not public."""
    if name and (not is_public(lent.value, name) or lent.is_function or (op == "call" and name not in lent.methods)):
        raise AttributeError(f"{lent.name} has no public attribute {name!r}")
    if op == "call":
        return getattr(lent.value, name) if name else lent.value  # type: ignore[no-any-return]
    if op in ("getattr", "setattr"):
        return functools.partial(getattr if op == "getattr" else _set, lent.value, name)
    if op == operators.TRAITS:
        return lambda: lent.traits
    if op not in OPERATIONS:
        raise TypeError(f"{op!r} is not an operation")
    return functools.partial(OPERATIONS[op], lent.value)


def gives_part(lent: Lent, op: str) -> bool:
    """Whether the result may still belong to the host object, so that changing a copy of it would mislead."""
    return op in ("getattr", "getitem") or (op == "next" and type(lent.value).__name__.endswith("iterator"))


def may_give_kept(lent: Lent, op: str) -> bool:
    """Whether the result is either fresh or still held."""
    return not gives_part(lent, op) and lent.id != operators.RECORD


def reads_collection(lent: Lent, op: str) -> bool:
    """Whether this only steps through a built-in collection."""
    kind = type(lent.value)
    return (
        op == "next"
        and kind.__module__ == "builtins"
        and kind.__name__.startswith(("list_", "tuple_", "dict_", "set_"))
    )


def describe_error(error: BaseException, *more: bytes) -> bytes:
    """What `values.exceptions.rebuild` needs. No traceback or cause travels, and no text beyond the message."""
    if isinstance(error, StopAsyncIteration):
        error = StopIteration()
    if isinstance(error, codec.Untransferable | codec.Malformed | returns.Mismatch):
        error = TypeError(str(error))
    lineage = [
        (
            "" if kind.__module__.startswith("invocant.") else kind.__module__,
            kind.__name__,
            [base.__name__ for base in kind.__bases__ if issubclass(base, Exception)],
        )
        for kind in reversed(type(error).__mro__)
        if issubclass(kind, Exception)
    ]
    plain = type(error).__module__ == "builtins" and all(type(arg) in (str, int) for arg in error.args)
    message = both_ends(str(error), 100_000)
    attributes = {
        name: value
        for name, value in vars(error).items()
        if name[0] != "_"
        and (type(value) in (int, float, bool, type(None)) or (type(value) is str and value in message))
    }
    return codec.encode((lineage, message, error.args if plain else (message,), attributes, *more), repr)


_loops: dict[int, "AbstractEventLoop"] = {}  # by process
_starting = threading.Lock()


def wait_for(result: Any, loop: "AbstractEventLoop | None", stop: Stop, timeout: float | None = None) -> Any:
    """Await `result` if it needs that: on the caller's loop if it is free, or else on one that all calls share."""
    if type(result) in ATOMS or not inspect.isawaitable(result):
        return result
    import asyncio

    with _starting:
        if not loop and not (loop := _loops.get(os.getpid())):
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="invocant-async-tools", daemon=True).start()

    box = []  # or the loop's task would hold the result for a moment, and it would pass for one that the host keeps

    async def collect(awaitable: Awaitable[Any]) -> None:
        box.append(await awaitable)

    async def wait(awaitable: Awaitable[Any]) -> None:
        await (collect(awaitable) if timeout is None else asyncio.wait_for(collect(awaitable), timeout))

    future = asyncio.run_coroutine_threadsafe(wait(result), loop)
    try:
        with stop.watch(future.cancel):
            future.result()
            return box.pop()
    except CancelledError:
        stop.check()
        raise
    finally:
        future.cancel()
