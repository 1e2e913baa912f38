"""`invoke`, `ainvoke` and `invoke_many`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, overload

from invocant.blocks import LeftBehind, entered
from invocant.core.awaiting import in_thread as in_thread
from invocant.core.message import Message, MessageId
from invocant.core.root import Root
from invocant.core.run import CallName, Place, Run
from invocant.core.settings import Settings, Within
from invocant.errors import CallFailed, UsageError
from invocant.journal.journal import Journal
from invocant.options import Option
from invocant.replay.identity.roster import Arrival
from invocant.stop import Stop
from invocant.values import fanout
from invocant.values.inputs import split
from invocant.values.preview import is_instruction

T = TypeVar("T")
R = TypeVar("R", bound=Root)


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
    given, root = prepare(options, inputs, Root)
    with _places(given, [root]) as (place,):
        return root.run(place)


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
    prepared = [prepare((*options, stop), item, Root, batch=(index, len(items))) for index, item in enumerate(items)]
    if not prepared:
        return []
    roots = [root for _, root in prepared]
    with _places(prepared[0][0], roots) as places:
        jobs = [partial(root.run, place) for root, place in zip(roots, places, strict=True)]
        try:
            return fanout.spread(jobs, concurrency, return_exceptions, Exception if return_exceptions else CallFailed)
        finally:
            stop.set()


def prepare(
    arguments: tuple[Any, ...], inputs: Mapping[str, Any], kind: type[R], **more: Any
) -> tuple[list[Option], R]:
    for option in entered.get():
        if isinstance(option, LeftBehind):
            raise UsageError(
                f"This call is in another process than {option.names_of_guards}, and would not be covered. Use "
                "threads or invoke_many, or give the options inside the function that the other process runs."
            )
    try:
        options, named, returns = split((*entered.get(), *arguments), inputs, Option)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if kind is not Message and any(isinstance(option, MessageId) for option in options):
        raise UsageError("MessageId names a message: pass it positionally to session.send. In a Run, use CallName.")
    return options, kind(Settings.root(options), named, returns, **more)


def title_of(inputs: Mapping[str, Any]) -> str:
    instructions = [value for name, value in inputs.items() if is_instruction(name, value)]
    task = inputs.get("task") if is_instruction("task", inputs.get("task")) else next(iter(instructions), None)
    return (task or ", ".join(inputs))[:200]


@contextmanager
def _places(options: list[Option], roots: list[Root]) -> Iterator[list[Place]]:
    if runs := [option for option in options if isinstance(option, Run)]:
        name = next((option for option in reversed(options) if isinstance(option, CallName)), None)
        if name and len(roots) > 1 and not callable(name.name):
            raise UsageError("Each call of invoke_many needs a name of its own: CallName(lambda inputs: ...).")
        with runs[-1].claim([_arrival(root, name) for root in roots]) as places:
            yield places
    elif within := roots[0].settings.within:
        yield [Place(within.journal, _id_within(within, root)) for root in roots]
    else:
        yield [Place(Journal(), "root") for _ in roots]


def _arrival(root: Root, name: CallName | None) -> Arrival:
    title = title_of(root.inputs)
    return Arrival(
        root.identity, title, name.of(root.inputs) if name else None, root.settings, root.digest_in_version_1
    )


def _id_within(within: Within, root: Root) -> str:
    """A tool that is repeated after a restart finds its calls again, unless their inputs have changed."""
    tool, number = within.key.rpartition(".")[2], next(within.numbers)
    if not within.journal.writer:
        return f"{tool}-{number}-"
    if (
        within.journal.has_version_1
        and (id := f"{tool}-{number}-{root.digest_in_version_1()}") in within.journal.records
    ):
        return id
    digest = root.digest_with_files()
    return f"{tool}-{next(within.occurrences[digest])}-{digest}"
