"""`Hook`, and the four things that it can wrap."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeVar

from invocant.errors import UsageError
from invocant.hooks.meter import Meter
from invocant.models.base import Message, OutputRoom, Reply, Request, Usage
from invocant.models.model import Model
from invocant.options import Option
from invocant.stop import Stop
from invocant.values.attachments import File

T = TypeVar("T")
R = TypeVar("R")

AROUND_ANSWERS = ("invoke", "query", "execute")  # the methods of a hook that an answer passes through
METHODS = (*AROUND_ANSWERS, "call")


@dataclass(eq=False, repr=False)
class Call:
    """One `invoke`. A hook may change `inputs` and `model` before it proceeds."""

    inputs: dict[str, Any]
    model: Model
    id: str  # the same on resume
    hooks: tuple["Hook", ...]
    parent: "Call | None" = None
    returns: Any = None  # the return type, if the host declared one
    batch: tuple[int, int] | None = None  # in `invoke_many`: its index, and how many there are
    depth: int = 0
    loop: Any = None  # the event loop of the `ainvoke` above, if there is one
    turns: int = 0
    history: Sequence[Any] = ()
    stop: Stop = field(default_factory=Stop)  # setting this ends the call and all below it
    meter: Meter = field(default_factory=Meter)
    measured: tuple[Any, list[Any], int] = (None, [], 0)  # the last request: model, messages, prompt tokens
    opening: Sequence[Message] = ()  # the messages that other calls start with too, which providers can cache
    output_room: OutputRoom = field(default_factory=OutputRoom)

    @property
    def usage(self) -> Usage:
        """What this call and all below it have spent."""
        return self.meter.total()

    def lineage(self) -> Iterator["Call"]:
        """This call, its parent, and so on to the root."""
        call: Call | None = self
        while call:
            yield call
            call = call.parent

    def __repr__(self) -> str:
        return f"Call({self.id!r}, depth={self.depth}, inputs={list(self.inputs)})"


@dataclass(frozen=True, eq=False)
class Held:
    """A value that cannot leave the sandbox, such as a function that the model wrote."""

    preview: str


@dataclass(slots=True)
class Cell:
    """The code of one turn."""

    code: str
    call: Call
    is_prose: bool = False  # the model answered in prose, and the code only returns that text


@dataclass(slots=True)
class Outcome:
    """What came of a cell."""

    output: str = ""
    exception: str | None = None
    returned: bool = False
    value: Any = None
    gave_up: str | None = None  # the reason
    hand_over: dict[str, Any] | None = None  # the callee's instructions, and a `Held` for each other input
    shown: tuple[File, ...] = ()  # the images for the next prompt. To keep one from the model, edit the request


@dataclass(slots=True)
class ToolCall:
    """One use of a host object by model code."""

    name: str  # "send", or "db.query" for a method or attribute
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    call: Call
    op: str = "call"  # or view, getattr, setattr, or one of `values.operators.ALL`
    aliases: frozenset[str] = frozenset()  # every name that it, or an object it came from, goes by
    id: str = ""  # the same on resume
    desk: Any = field(default=None, repr=False)  # see `hooks.desk`


class Hook(Option):
    """Override any of the four methods. Each may edit its argument, skip or repeat `proceed`, or change the result.

    `raise Reject("why")` is feedback to the model. Any other exception stops the whole tree.
    """

    innermost: ClassVar[bool] = False  # wrap what really happens: after every other hook, and each retry
    outermost: ClassVar[bool] = False  # come before every other hook, so that none sees what this one answers itself
    portable: ClassVar[bool] = False  # a copy of it can do its work on an executor's worker
    sees_values: ClassVar[bool] = True  # have the inputs and results of sub-calls copied out of the sandbox
    changes_answers: ClassVar[bool] = True  # or may refuse one, so that it cannot be streamed as it is written

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "changes_answers" not in vars(cls) and vars(cls).keys() & AROUND_ANSWERS:
            cls.changes_answers = True  # a base class cannot vouch for new code
        if all(getattr(cls, name) is getattr(Hook, name) for name in METHODS):
            _refuse_misnamed(cls)
        for name in METHODS:
            method = getattr(cls, name)
            if inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method):
                raise UsageError(f"{cls.__name__}.{name} must be a plain function, with no async or yield.")

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        return proceed(call)

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply | str:
        return proceed(request)

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        return proceed(cell)

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        return proceed(tool_call)

    def outer_halves(self) -> tuple["Hook", ...]:
        """Hooks that go outside all others, for one that has to see both sides of them."""
        return ()


def _refuse_misnamed(cls: type[Hook]) -> None:
    """A guard under any other name would never run."""
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and name[0] != "_" and "proceed" in inspect.signature(method).parameters:
            raise UsageError(
                f"{cls.__name__}.{name} would never run: a hook's methods are {', '.join(METHODS)}. "
                "If it is a helper for subclasses, start its name with an underscore."
            )


def overrides(hook: Hook, name: str) -> bool:
    return getattr(getattr(hook, name), "__func__", None) is not getattr(Hook, name)


def wrap(hooks: Iterable[Hook], name: str, action: Callable[[T], R]) -> Callable[[T], R]:
    """`action` inside each hook's method `name`, the first outermost."""
    for hook in reversed([hook for hook in hooks if overrides(hook, name)]):
        action = partial(_layer, getattr(hook, name), _RESULTS.get(name, object), action)
    return action


_RESULTS = {"query": Reply, "execute": Outcome}


def _layer(method: Any, expected: type, proceed: Any, argument: Any) -> Any:
    result = method(argument, proceed)
    if expected is Reply and isinstance(result, str):
        return Reply(result)
    if not isinstance(result, expected):
        raise TypeError(f"{method.__qualname__} returned {type(result).__name__}, not {expected.__name__}")
    return result
