"""`Agent`, which is `invoke` with presets, and its stored conversations."""

import math
import os
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, overload

from typing_extensions import TypeForm, TypeVar

from invocant.core import api
from invocant.core.message import MessageId, SessionMessage
from invocant.core.run import Run, finish
from invocant.errors import UsageError
from invocant.journal.callid import SESSION
from invocant.journal.events import TurnEnded
from invocant.journal.journal import Journal
from invocant.journal.location import Location
from invocant.loading import load
from invocant.options import Option
from invocant.sandbox.boundary.lending import Boundary
from invocant.stop import Stop
from invocant.values.history import History, entries_of
from invocant.values.returns import is_type

if TYPE_CHECKING:
    from invocant.core.streaming import AsyncStream, Stream
    from invocant.journal.info import Info
    from invocant.journal.store import Store

T = TypeVar("T")
Preset = TypeVar("Preset", default=Any)  # the return type that an agent was given


def _open(store: Location, key: str | bytes | None) -> "Store":
    from invocant.journal.store import Store

    return Store.open(store, key=key)


class Agent(Generic[Preset]):
    """`invoke` with these options and inputs preset. Those of a call come after them, and so win."""

    # As an input it is a function. Its attributes would lead model code to the store, and past its own hooks.
    __lends__ = ()
    __preview__ = "function: {name}(task: str, **inputs)\n  Another agent does the task and gives its result."

    # The overloads are as for `invoke`.
    @overload
    def __init__(self: "Agent[Any]", /, *options: Option | str, **inputs: Any) -> None: ...
    @overload
    def __init__(self, returns: TypeForm[Preset], /, *options: Option | str, **inputs: Any) -> None: ...
    @overload
    def __init__(self, /, *options: Option | str | TypeForm[Preset], **inputs: Any) -> None: ...
    @overload
    def __init__(self: "Agent[Any]", /, *options: Any, **inputs: Any) -> None: ...
    def __init__(self, /, *options: Any, **inputs: Any) -> None:
        strings = [option for option in options if isinstance(option, str)]
        self.options = tuple(option for option in options if not isinstance(option, str))
        # A call or message brings its own `task`, so a preset string is the standing instructions.
        self.inputs = {"instructions": "\n".join(strings), **inputs} if strings else inputs

    @overload
    def __call__(self, /, *options: Option | str, **inputs: Any) -> Preset: ...
    @overload
    def __call__(self, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
    @overload
    def __call__(self, /, *options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
    @overload
    def __call__(self, /, *options: Any, **inputs: Any) -> Any: ...
    def __call__(self, /, *options: Any, **inputs: Any) -> Any:
        return api.invoke(*self._options(options), **self.inputs | inputs)

    invoke = __call__

    @overload
    async def ainvoke(self, /, *options: Option | str, **inputs: Any) -> Preset: ...
    @overload
    async def ainvoke(self, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
    @overload
    async def ainvoke(self, /, *options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
    @overload
    async def ainvoke(self, /, *options: Any, **inputs: Any) -> Any: ...
    async def ainvoke(self, /, *options: Any, **inputs: Any) -> Any:
        return await api.in_thread(partial(self, *options, **inputs))

    @overload
    def stream(self, /, *options: Option | str, **inputs: Any) -> "Stream[Preset]": ...
    @overload
    def stream(self, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> "Stream[T]": ...
    @overload
    def stream(self, /, *options: Option | str | TypeForm[T], **inputs: Any) -> "Stream[T]": ...
    @overload
    def stream(self, /, *options: Any, **inputs: Any) -> "Stream[Any]": ...
    def stream(self, /, *options: Any, **inputs: Any) -> Any:
        return load("core.streaming").stream(*self._options(options), **self.inputs | inputs)

    @overload
    def astream(self, /, *options: Option | str, **inputs: Any) -> "AsyncStream[Preset]": ...
    @overload
    def astream(self, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> "AsyncStream[T]": ...
    @overload
    def astream(self, /, *options: Option | str | TypeForm[T], **inputs: Any) -> "AsyncStream[T]": ...
    @overload
    def astream(self, /, *options: Any, **inputs: Any) -> "AsyncStream[Any]": ...
    def astream(self, /, *options: Any, **inputs: Any) -> Any:
        return load("core.streaming").astream(*self._options(options), **self.inputs | inputs)

    def session(
        self, id: str | None = None, *, store: Location = None, key: str | bytes | None = None, owner: str = ""
    ) -> "Session[Preset]":
        """A stored conversation. Without `id` it is a new one."""
        return Session(self, os.urandom(8).hex() if id is None else id, _open(store, key), owner)

    def sessions(self, *, store: Location = None, owner: str | None = None, limit: int = 100) -> list["Info"]:
        """The sessions in a store, newest first."""
        return _open(store, None).list("session", owner, limit=limit)

    def _options(self, options: tuple[Any, ...]) -> tuple[Any, ...]:
        typed = any(map(is_type, options))
        return (*(option for option in self.options if not (typed and is_type(option))), *options)


class Session(Generic[Preset]):
    """History, variables and functions last from one message to the next. No process is held in between."""

    __lends__ = ("send",)
    __preview__ = "Session object. A conversation with another agent.\n  {name}.send(message: str, **inputs)"

    def __init__(self, agent: Agent[Preset], id: str, store: "Store", owner: str = "") -> None:
        self.agent = agent
        self.id = id
        self.store = store
        self.owner = owner
        self._boundary = Boundary()  # host objects from earlier messages live as long as this object

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @overload
    def send(self, message: str, /, *options: Option | str, **inputs: Any) -> Preset: ...
    @overload
    def send(self, message: str, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
    @overload
    def send(self, message: str, /, *options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
    @overload
    def send(self, message: str, /, *options: Any, **inputs: Any) -> Any: ...
    def send(self, message: str, /, *options: Any, **inputs: Any) -> Any:
        """Answer a message. Messages that arrive together run in turn; one that was cut short goes on if sent again."""
        agent = self.agent
        arguments = api.prepare(
            agent._options(options), agent.inputs | inputs | {"message": message}, boundary=self._boundary
        )
        arguments.presets = frozenset(arguments.inputs.keys() - inputs.keys() - {"message"})
        if any(isinstance(option, Run) for option in (*agent.options, *options)):
            raise UsageError("A session is stored by itself, under its own id, so it takes no Run.")
        names = [option for option in options if isinstance(option, MessageId)]
        if len(names) != sum(isinstance(option, MessageId) for option in arguments.options):
            raise UsageError("MessageId names one message, so pass it to that `send` and not to the Agent or `with`.")
        self._check()  # before waiting, and again after, since another owner may create it meanwhile
        waiting = Stop()
        with waiting.follow(*arguments.settings.stops):
            meta = {"title": str(message)[:200]}
            writer = self.store.writer(self.id, "session", meta=meta, owner=self.owner, wait=math.inf, stop=waiting)
        if writer.owner != self.owner:
            writer.close(sync=False)
            raise self._has_another_owner()
        error = None
        try:
            writer.update(status="running")
            return SessionMessage(arguments, Journal(self.id, self.store, writer), names[-1] if names else None).run()
        except BaseException as raised:
            error = raised
            raise
        finally:
            finish(writer, error)

    @overload
    async def asend(self, message: str, /, *options: Option | str, **inputs: Any) -> Preset: ...
    @overload
    async def asend(self, message: str, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> T: ...
    @overload
    async def asend(self, message: str, /, *options: Option | str | TypeForm[T], **inputs: Any) -> T: ...
    @overload
    async def asend(self, message: str, /, *options: Any, **inputs: Any) -> Any: ...
    async def asend(self, message: str, /, *options: Any, **inputs: Any) -> Any:
        return await api.in_thread(partial(self.send, message, *options, **inputs))

    @overload
    def stream(self, message: str, /, *options: Option | str, **inputs: Any) -> "Stream[Preset]": ...
    @overload
    def stream(self, message: str, returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> "Stream[T]": ...
    @overload
    def stream(self, message: str, /, *options: Option | str | TypeForm[T], **inputs: Any) -> "Stream[T]": ...
    @overload
    def stream(self, message: str, /, *options: Any, **inputs: Any) -> "Stream[Any]": ...
    def stream(self, message: str, /, *options: Any, **inputs: Any) -> Any:
        """`send`, as an iterator of events. An answer in prose arrives as it is written."""
        return load("core.streaming").Stream(self._work(message, options, inputs))

    @overload
    def astream(self, message: str, /, *options: Option | str, **inputs: Any) -> "AsyncStream[Preset]": ...
    @overload
    def astream(
        self, message: str, returns: TypeForm[T], /, *options: Option | str, **inputs: Any
    ) -> "AsyncStream[T]": ...
    @overload
    def astream(self, message: str, /, *options: Option | str | TypeForm[T], **inputs: Any) -> "AsyncStream[T]": ...
    @overload
    def astream(self, message: str, /, *options: Any, **inputs: Any) -> "AsyncStream[Any]": ...
    def astream(self, message: str, /, *options: Any, **inputs: Any) -> Any:
        return load("core.streaming").AsyncStream(self._work(message, options, inputs))

    @property
    def history(self) -> History:
        """Every turn so far. A user's message is an entry with no `llm_response`."""
        self._check()
        turns = self.store.entries(self.id, kinds=[TurnEnded.kind], call=SESSION)
        return History(entries_of(map(TurnEnded.row_of, turns)))

    def fork(self, id: str | None = None, *, upto: int | None = None) -> "Session[Preset]":
        """An independent copy, of all of it or of the journal's first `upto` entries."""
        self._check()
        copy = Session(self.agent, os.urandom(8).hex() if id is None else id, self.store, self.owner)
        self.store.fork(self.id, copy.id, upto=upto)
        copy._boundary = self._boundary
        return copy

    def delete(self) -> None:
        """Remove it from the store, leaving no trace."""
        from invocant.hooks.pending import withdraw

        self._check()
        if not ((info := self.store.info(self.id)) and info.live):  # then it is not deleted either
            withdraw(self.store, self.id)
        self.store.delete(self.id)

    def _work(self, message: str, options: tuple[Any, ...], inputs: dict[str, Any]) -> Any:
        return load("core.streaming").Work(partial(self.send, message, *options, **inputs), is_conversation=True)

    def _check(self) -> None:
        if (info := self.store.info(self.id)) and info.kind != "session":
            raise UsageError(f"{self.id!r} is a {info.kind}, not a session.")
        if info and info.owner != self.owner:
            raise self._has_another_owner()

    def _has_another_owner(self) -> UsageError:
        return UsageError(f"The session {self.id!r} has another owner. Open it with the owner= that made it.")
