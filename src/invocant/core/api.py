"""`invoke`, `ainvoke` and `invoke_many`."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, overload

from invocant.core.awaiting import in_thread as in_thread
from invocant.core.root import Root
from invocant.core.run import Run
from invocant.core.settings import Settings
from invocant.errors import CallFailed, UsageError
from invocant.journal.journal import Journal
from invocant.options import Option, entered, in_main_thread
from invocant.repl import calls, many
from invocant.repl.preview import is_instruction
from invocant.stop import Stop

T = TypeVar("T")


@overload
def invoke(returns: type[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
def invoke(first: Option | str, returns: type[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
def invoke(*options: Any, **inputs: Any) -> Any: ...
def invoke(*options: Any, **inputs: Any) -> Any:
    """Have a model write the body of this call, in a REPL where each keyword is a variable.

    A positional string is `task`, a positional type is the return type, and the rest are options.
    """
    given, root = prepare(options, inputs)
    with _places(given, [root]) as (place,):
        return root.run(*place)


@overload
async def ainvoke(returns: type[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
async def ainvoke(first: Option | str, returns: type[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
async def ainvoke(*options: Any, **inputs: Any) -> Any: ...
async def ainvoke(*options: Any, **inputs: Any) -> Any:
    """`invoke` for async code. Async tools run on the caller's loop, and cancelling stops the work."""
    return await in_thread(partial(invoke, *options, **inputs))


def invoke_many(
    inputs: Iterable[Mapping[str, Any]],
    /,
    *options: Any,
    concurrency: int = many.CONCURRENCY,
    return_exceptions: bool = False,
    **shared: Any,
) -> list[Any]:
    """One `invoke` for each dict of inputs, `concurrency` at a time. Other keywords go to all. Results are in order.

    If a call fails, the others still finish. The first failure is then raised, with all of them in its `.results`,
    unless `return_exceptions` asks for that list.
    """
    try:
        items = many.checked(inputs, concurrency, shared)
    except ValueError as error:
        raise UsageError(str(error)) from None
    stop = Stop()
    prepared = [prepare((*options, stop), item, batch=(index, len(items))) for index, item in enumerate(items)]
    if not prepared:
        return []
    roots = [root for _, root in prepared]
    with _places(prepared[0][0], roots) as places:
        jobs = [partial(root.run, *place) for root, place in zip(roots, places, strict=True)]
        try:
            return many.spread(jobs, concurrency, return_exceptions, Exception if return_exceptions else CallFailed)
        finally:
            stop.set()


def prepare(
    arguments: tuple[Any, ...], inputs: Mapping[str, Any], kind: type[Root] = Root, **more: Any
) -> tuple[list[Option], Root]:
    try:
        options, named, returns = calls.split((*entered.get(), *arguments), inputs, Option)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if entered.get(None) is None and threading.current_thread() is not threading.main_thread():
        for missed in set(map(type, in_main_thread.copy())) - set(map(type, options)):
            name = missed.__name__
            warnings.warn(f"`with {name}(...)` does not reach this thread's call. Pass it positionally.", stacklevel=3)
    return options, kind(Settings.root(options), named, returns, **more)


def title_of(inputs: Mapping[str, Any]) -> str:
    instructions = [value for name, value in inputs.items() if is_instruction(name, value)]
    task = inputs.get("task") if is_instruction("task", inputs.get("task")) else next(iter(instructions), None)
    return (task or ", ".join(inputs))[:200]


@contextmanager
def _places(options: list[Option], roots: list[Root]) -> Iterator[list[tuple[Journal, str]]]:
    """The journal and the id for each call."""
    if runs := [option for option in options if isinstance(option, Run)]:
        with runs[-1].claim([root.digest for root in roots], title_of(roots[0].inputs)) as (journal, ids):
            yield [(journal, id) for id in ids]
    elif within := roots[0].settings.within:
        # A tool that is repeated after a restart finds its calls again, unless their inputs have changed.
        tool, stored = within.key.rpartition(".")[2], within.journal.writer
        yield [(within.journal, f"{tool}-{next(within.numbers)}-{root.digest if stored else ''}") for root in roots]
    else:
        yield [(Journal(), "root") for _ in roots]
