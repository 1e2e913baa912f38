"""`stream` and `astream`: a call that runs in a thread of its own, in step with the loop that reads its events."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast, overload

from typing_extensions import TypeForm

from invocant.blocks import entered
from invocant.core.api import invoke
from invocant.core.awaiting import Awaiting
from invocant.core.home import PATIENCE, Home, context_for_call
from invocant.core.pacing import Pace
from invocant.core.telling import Item, Teller
from invocant.errors import Cancelled
from invocant.events import AnyEvent, Result
from invocant.options import Conversation, Option
from invocant.stop import Stop

T = TypeVar("T")


@overload
def stream(*options: Option | str, **inputs: Any) -> "Stream[Any]": ...
@overload
def stream(returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> "Stream[T]": ...
@overload
def stream(*options: Option | str | TypeForm[T], **inputs: Any) -> "Stream[T]": ...
@overload
def stream(*options: Any, **inputs: Any) -> "Stream[Any]": ...
def stream(*options: Any, **inputs: Any) -> "Stream[Any]":
    """`invoke`, as an iterator of events, the last of which holds the result. Leaving the loop stops the work."""
    return Stream(_invoking(options, inputs))


@overload
def astream(*options: Option | str, **inputs: Any) -> "AsyncStream[Any]": ...
@overload
def astream(returns: TypeForm[T], /, *options: Option | str, **inputs: Any) -> "AsyncStream[T]": ...
@overload
def astream(*options: Option | str | TypeForm[T], **inputs: Any) -> "AsyncStream[T]": ...
@overload
def astream(*options: Any, **inputs: Any) -> "AsyncStream[Any]": ...
def astream(*options: Any, **inputs: Any) -> "AsyncStream[Any]":
    """`stream` for `async for`. Async tools run on the reader's loop."""
    return AsyncStream(_invoking(options, inputs))


def _invoking(options: tuple[Any, ...], inputs: dict[str, Any]) -> "Work":
    is_conversation = any(isinstance(option, Conversation) for option in options)
    return Work(partial(invoke, *options, **inputs), is_conversation)


class Work:
    """The call behind a stream. Its thread refers to no stream, so a stream that is dropped can stop it."""

    def __init__(self, function: Callable[..., Any], is_conversation: bool) -> None:
        """`function` makes the call, with the options that it is given after its own."""
        self._function = function
        self._is_conversation = is_conversation
        self._entered = entered.get()
        self._stop = Stop()
        self.ended: Future[None] | None = None  # once it has started
        self.is_read = False  # to the result or the error

    def start(self, put: Callable[[Item], object], pace: Pace, caller: Home | Awaiting) -> None:
        # The blocks around the loop apply, and so do those in which the stream was made, though they may have ended.
        blocks = entered.get()
        blocks += tuple(option for option in self._entered if not any(option is other for other in blocks))
        teller = Teller(put, pace, self._is_conversation)
        ended = self.ended = Future()
        ended.set_running_or_notify_cancel()

        def work() -> None:
            entered.set(blocks)
            if isinstance(caller, Home):
                caller.stand_in = threading.get_ident()
            try:
                teller.finish(self._function(caller, self._stop, teller))
            except BaseException as error:
                teller.fail(error)
            finally:
                ended.set_result(None)

        threading.Thread(target=context_for_call().run, args=(work,), daemon=True).start()

    def has_more(self) -> bool:
        """A stream that was left must not pass for one that has ended."""
        if not self.is_read:
            self._stop.check()
        return not self.is_read

    def event_in(self, item: Item) -> AnyEvent[Any]:
        self.is_read = isinstance(item, Result | BaseException)
        if isinstance(item, BaseException):
            raise item
        return cast("AnyEvent[Any]", item)

    def stop(self) -> list[Future[None]]:
        """What there is to wait for."""
        if self.is_read or sys.is_finalizing():  # at exit its thread is frozen, perhaps with a lock in hand
            return []
        self._stop.set(Cancelled("The stream was left before its end."))
        return [self.ended] if self.ended else []


class Stream(Generic[T]):
    """The work starts with the first event that is asked for. Whichever thread asks for one runs the tools."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._items = queue.SimpleQueue[Item | Home]()
        self._pace = Pace(self._items.put)
        self._home: Home | None = None

    def __iter__(self) -> Iterator[AnyEvent[T]]:
        """A generator that only the loop holds, so that leaving it stops the work even if the stream has a name."""
        try:
            while self._work.has_more():
                yield next(self)
        except GeneratorExit:
            self.close()
            raise

    def __next__(self) -> AnyEvent[T]:
        work = self._work
        try:
            while work.has_more():
                if not self._home:
                    self._home = Home(self._items.put)
                    work.start(self._items.put, self._pace, self._home)
                if isinstance(item := self._items.get(), Home):
                    with self._pace.in_tool():
                        item.serve()
                elif isinstance(item, threading.Event):
                    self._home.look_again()  # the loop's body may have begun a transaction
                    item.set()
                else:
                    return work.event_in(item)
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def close(self) -> None:
        """Stop the work, and wait for it to end."""
        wait(self._leave(), PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._leave()

    def _leave(self) -> list[Future[None]]:
        if (ending := self._work.stop()) and self._home:
            self._home.close()
        return ending


class AsyncStream(Generic[T]):
    """The work starts with the first event that is asked for."""

    def __init__(self, work: Work) -> None:
        import asyncio

        self._work = work
        self._items = asyncio.Queue[Item]()

    def __aiter__(self) -> "_Loop[T]":
        return _Loop(self, self._work)

    async def __anext__(self) -> AnyEvent[T]:
        work = self._work
        try:
            while work.has_more():
                if not work.ended:
                    self._start()
                if not isinstance(item := await self._items.get(), threading.Event):
                    return work.event_in(item)
                item.set()
        except GeneratorExit:  # the task was dropped, and cannot wait
            work.stop()
            raise
        except BaseException:
            await self.aclose()
            raise
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the work, and wait for it to end."""
        import asyncio

        if ending := self._work.stop():
            await asyncio.wait(map(asyncio.wrap_future, ending), timeout=PATIENCE)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._work.stop()

    def _start(self) -> None:
        import asyncio

        loop, items = asyncio.get_running_loop(), self._items

        def put(item: Item) -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(items.put_nowait, item)

        self._work.start(put, Pace(put), Awaiting(loop))


class _Loop(Generic[T]):
    """What `async for` holds. An async generator would stop the work only at a later turn of the event loop."""

    def __init__(self, events: AsyncStream[T], work: Work) -> None:
        self._events = events
        self._work = work

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent[T]:
        return await anext(self._events)

    def __del__(self) -> None:
        self._work.stop()
