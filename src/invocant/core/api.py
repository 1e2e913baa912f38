"""`invoke`, `ainvoke` and `invoke_many`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from typing_extensions import TypeForm

from invocant.blocks import LeftBehind, entered
from invocant.core.arguments import Arguments
from invocant.core.awaiting import in_thread as in_thread
from invocant.core.message import MessageId
from invocant.core.root import Root
from invocant.core.run import CallName, Place, Run
from invocant.core.settings import Settings, Within
from invocant.errors import CallFailed, UsageError
from invocant.journal.callid import UNSTORED, CallId
from invocant.journal.journal import Journal
from invocant.options import Option
from invocant.stop import Stop
from invocant.values import fanout
from invocant.values.inputs import split
from invocant.values.preview import is_instruction

if TYPE_CHECKING:
    from invocant.replay.identity.roster import Arrival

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
    with _places([arguments]) as (place,):
        return _run(arguments, place)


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
    **shared: Any,
) -> list[Any]:
    """One `invoke` for each dict of inputs, `concurrency` at a time. Other keywords go to all. Results are in order.

    If a call fails, the others still finish. The first failure is then raised, with all of them in its `.results`,
    unless `return_exceptions` asks for that list.
    """
    try:
        items = fanout.checked(inputs, concurrency, shared)
    except ValueError as error:
        raise UsageError(str(error)) from None
    stop = Stop()
    batch = [prepare((*options, stop), item, batch=(index, len(items))) for index, item in enumerate(items)]
    if not batch:
        return []
    with _places(batch) as places:
        jobs = [partial(_run, arguments, place) for arguments, place in zip(batch, places, strict=True)]
        try:
            return fanout.spread(jobs, concurrency, return_exceptions, Exception if return_exceptions else CallFailed)
        finally:
            stop.set()


def _run(arguments: Arguments, place: Place) -> Any:
    return Root(arguments, place).run()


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


def title_of(inputs: Mapping[str, Any]) -> str:
    instructions = [value for name, value in inputs.items() if is_instruction(name, value)]
    task = inputs.get("task") if is_instruction("task", inputs.get("task")) else next(iter(instructions), None)
    return (task or ", ".join(inputs))[:200]


@contextmanager
def _places(batch: list[Arguments]) -> Iterator[list[Place]]:
    """Where each call is recorded. They all have the same options."""
    options, settings = batch[0].options, batch[0].settings
    if any(isinstance(option, MessageId) for option in options):
        raise UsageError("MessageId names a message: pass it positionally to session.send. In a Run, use CallName.")
    if runs := [option for option in options if isinstance(option, Run)]:
        name = next((option for option in reversed(options) if isinstance(option, CallName)), None)
        if name and len(batch) > 1 and not callable(name.name):
            raise UsageError("Each call of invoke_many needs a name of its own: CallName(lambda inputs: ...).")
        with runs[-1].claim([_arrival(arguments, name) for arguments in batch], settings) as places:
            yield places
    elif within := settings.within:
        yield [Place(within.journal, _id_within(within, arguments)) for arguments in batch]
    else:
        yield [Place(Journal(), UNSTORED) for _ in batch]


def _arrival(arguments: Arguments, name: CallName | None) -> "Arrival":
    from invocant.replay.identity.roster import Arrival

    named = name.of(arguments.inputs) if name else None
    return Arrival(arguments.identity, title_of(arguments.inputs), named, arguments.digest_in_version_1)


def _id_within(within: Within, arguments: Arguments) -> CallId:
    """A tool that is repeated after a restart finds its calls again, unless their inputs have changed."""
    journal, number = within.journal, next(within.numbers)
    if not journal.writer:
        return within.key.made_by_tool(number, "")
    if journal.has_version_1:
        id = within.key.made_by_tool(number, arguments.digest_in_version_1())
        if id in journal.records:
            return id
    digest = arguments.digest_with_files()
    return within.key.made_by_tool(next(within.occurrences[digest]), digest)
