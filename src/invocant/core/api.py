"""`invoke` and `invoke_many`, and their async twins."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from typing_extensions import TypeForm

from invocant.blocks import LeftBehind, entered
from invocant.core.arguments import Arguments
from invocant.core.awaiting import in_thread as in_thread
from invocant.core.home import Home
from invocant.core.settings import Settings
from invocant.errors import CallFailed, Suspended, UsageError
from invocant.loading import load
from invocant.options import Option
from invocant.stop import Stop
from invocant.values import fanout
from invocant.values.inputs import split

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from invocant.core.run import Place

T = TypeVar("T")
Batch = Iterable[Mapping[str, Any]]


# For type checkers: no return type; one that comes first; one anywhere; one that they cannot read.
@overload
def invoke(*options: Option | str, **inputs: Any) -> Any: ...
@overload
def invoke(returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
def invoke(*options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
@overload
def invoke(*options: Any, **inputs: Any) -> Any: ...
def invoke(*options: Any, **inputs: Any) -> Any:
    """Have a model write the body of this call, in a REPL where each keyword is a variable.

    A positional string is `task`, a positional type is the return type, and the rest are options.
    """
    arguments = prepare(options, inputs)
    with _jobs([arguments]) as (job,):
        return job()


@overload
async def ainvoke(*options: Option | str, **inputs: Any) -> Any: ...
@overload
async def ainvoke(returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
@overload
async def ainvoke(*options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
@overload
async def ainvoke(*options: Any, **inputs: Any) -> Any: ...
async def ainvoke(*options: Any, **inputs: Any) -> Any:
    """`invoke` for async code. Async tools run on the caller's loop, and cancelling stops the work."""
    return await in_thread(partial(invoke, *options, **inputs))


@overload
def invoke_many(
    inputs: Batch, /, *options: Option | str, return_exceptions: Literal[False] = ..., **shared: Any
) -> list[Any]: ...
@overload
def invoke_many(
    inputs: Batch,
    returns: TypeForm[T],
    /,
    *options: Option | str,
    return_exceptions: Literal[False] = ...,
    **shared: Any,
) -> list[T]: ...
@overload
def invoke_many(
    inputs: Batch, /, *options: Option | str | TypeForm[T], return_exceptions: Literal[False] = ..., **shared: Any
) -> list[T]: ...
@overload
def invoke_many(inputs: Batch, /, *options: Any, return_exceptions: bool = ..., **shared: Any) -> list[Any]: ...
def invoke_many(
    inputs: Batch,
    /,
    *options: Any,
    concurrency: int = fanout.CONCURRENCY,
    return_exceptions: bool = False,
    executor: "Executor | None" = None,
    **shared: Any,
) -> list[Any]:
    """One `invoke` for each dict of inputs, `concurrency` at a time. Other keywords go to all. Results are in order.

    If a call fails, the others still finish. The first failure is then raised, with all of them in its `.results`,
    unless `return_exceptions` asks for that list. With an `executor`, such as Dask's, the calls run on its workers.
    """
    try:
        items = fanout.checked(inputs, concurrency, shared)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise UsageError(f"executor takes a concurrent.futures.Executor, not a {type(executor).__name__}.")
    stop, home = Stop(), Home()
    options += (stop, home) if executor is None else (stop,)
    batch = [prepare(options, item, batch=(index, len(items))) for index, item in enumerate(items)]
    if not batch:
        return []
    crew = None if executor is None else load("core.remote.coordinator").Crew(executor, concurrency, batch[0].settings)
    with _jobs(batch, crew.run if crew else None) as jobs:
        try:
            return _spread(jobs, concurrency, return_exceptions, batch[0].settings.home or home)
        finally:
            stop.set()
            home.close()


@overload
async def ainvoke_many(
    inputs: Batch, /, *options: Option | str, return_exceptions: Literal[False] = ..., **shared: Any
) -> list[Any]: ...
@overload
async def ainvoke_many(
    inputs: Batch,
    returns: TypeForm[T],
    /,
    *options: Option | str,
    return_exceptions: Literal[False] = ...,
    **shared: Any,
) -> list[T]: ...
@overload
async def ainvoke_many(
    inputs: Batch, /, *options: Option | str | TypeForm[T], return_exceptions: Literal[False] = ..., **shared: Any
) -> list[T]: ...
@overload
async def ainvoke_many(inputs: Batch, /, *options: Any, return_exceptions: bool = ..., **shared: Any) -> list[Any]: ...
async def ainvoke_many(inputs: Batch, /, *options: Any, **shared: Any) -> list[Any]:
    """`invoke_many` for async code, as `ainvoke` is to `invoke`."""
    return await in_thread(partial(invoke_many, inputs, *options, **shared))


def _spread(jobs: list[Callable[[], Any]], concurrency: int, return_exceptions: bool, home: Home) -> list[Any]:
    """A call that is suspended makes room for the next. The batch is then suspended, whatever else has failed."""
    waiting: list[Suspended] = []

    def run(job: Callable[[], Any]) -> Any:
        try:
            return job()
        except Suspended as error:
            waiting.append(error)
            return error

    tolerated = Exception if return_exceptions else CallFailed
    try:
        runs = [partial(run, job) for job in jobs]
        results = fanout.spread(runs, concurrency, return_exceptions, tolerated, home.join)
    except CallFailed as failure:
        if not waiting:
            raise
        results = vars(failure)["results"]
    if not waiting:
        return results
    questions = [question for error in waiting for question in error.questions]
    error = Suspended(f"{len(waiting):,} of {len(jobs):,} calls are suspended. {waiting[0]}", questions)
    vars(error)["results"] = results
    raise error


@contextmanager
def _jobs(
    batch: list[Arguments], elsewhere: "Callable[[Arguments, Place], Any] | None" = None
) -> Iterator[list[Callable[[], Any]]]:
    """A function for each call, which runs it in its place."""
    # Only now, so that these load while the sandbox is starting, if the arguments have asked for it.
    load("core.places")
    from invocant.core.places import places_of
    from invocant.core.root import Root

    def run(arguments: Arguments, place: "Place") -> Any:
        return Root(arguments, place).run()

    with places_of(batch) as places:
        yield [partial(elsewhere or run, arguments, place) for arguments, place in zip(batch, places, strict=True)]


def prepare(positional: tuple[Any, ...], inputs: Mapping[str, Any], **more: Any) -> Arguments:
    """`more` holds other fields of the result."""
    for option in entered.get():
        if isinstance(option, LeftBehind):
            raise UsageError(
                f"This call is in another process than {option.names_of_guards}, and would not be covered. Use "
                "threads or invoke_many, or give the options inside the function that the other process runs."
            )
    try:
        options, named, returns = split((*entered.get(), *positional), inputs, Option)
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings = Settings.root(options)
    return Arguments(options, settings, settings.scope | named, returns, **more)
