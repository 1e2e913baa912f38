"""A call that async code awaits."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from invocant.core.home import context_for_call
from invocant.options import Option
from invocant.stop import Stop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")


class Awaiting(Option):
    """Set by `ainvoke`: async tools run on its caller's loop."""

    def __init__(self, loop: "AbstractEventLoop") -> None:
        self.loop = loop


async def in_thread(function: Callable[..., T]) -> T:
    """Await `function(*options)`, run in a thread of its own: a pool would cap how many calls can wait at once."""
    import asyncio

    stop, future = Stop(), Future[T]()

    def work() -> None:
        try:
            future.set_result(function(stop, awaiting))
        except BaseException as error:
            future.set_exception(error)

    awaiting = Awaiting(asyncio.get_running_loop())
    future.set_running_or_notify_cancel()
    threading.Thread(target=context_for_call().run, args=(work,), daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        stop.set()
        with suppress(Exception):  # a host tool that is still running cannot be waited for long
            await asyncio.wait_for(asyncio.wrap_future(future), 1)
        raise
