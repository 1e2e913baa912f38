"""Which thread runs a tool: the call's home if that could matter, and otherwise the one that was asked."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction
from types import FunctionType, MethodType
from typing import Any, TypeVar

from invocant.core.frame import Frame
from invocant.core.home import Home
from invocant.errors import UsageError
from invocant.hooks.later import asks_later
from invocant.stop import Stop

T = TypeVar("T")

POLL = 0.01  # seconds between looks at whether a block has been left
# Their tools wait for a person, a server or a model. They run no code of the user's, except as a tool in its turn.
_RELAYS = {"invocant.core.agent", "invocant.functions.function", "invocant.hooks.asking", "invocant.mcp"}
_NOT_OWN = ("builtins", "invocant.")


def is_alone_at_home(frame: Frame) -> bool:
    """The usual case, in which there is nothing to decide."""
    home = frame.shared.home
    return home.is_here and not (home.state or frame.namespace.tree.link.channel.is_shared)


def check_guards(frame: Frame) -> None:
    """Hooks and validators stay in the thread of their call."""
    if not frame.shared.home.is_here:
        _check_away(frame, [frame.call.returns, *(getattr(hook, "ask", hook) for hook in frame.call.hooks)])


def check_async(frame: Frame, function: Any) -> None:
    if not frame.settings.loop and iscoroutinefunction(function):
        _check_away(frame, [function])


def _check_away(frame: Frame, code: list[Any]) -> None:
    if own := [item for item in code if not str(getattr(item, "__module__", "builtins")).startswith(_NOT_OWN)]:
        from invocant.core import strays  # few calls need it

        strays.check(own, frame.shared.home, frame.stop)


def is_relay(function: Any) -> bool:
    if isinstance(function, MethodType):
        function = function.__func__
    module = function.__globals__.get("__name__") if isinstance(function, FunctionType) else type(function).__module__
    return module in _RELAYS


@dataclass(slots=True, eq=False)
class Visit:
    """One use of a host object."""

    frame: Frame
    lane: int
    op: str
    reference: str
    stop: Stop

    def prepare(self) -> None:
        """Have the home look before the hooks run, since an approval may keep it as busy as a tool does."""
        home = self.frame.shared.home
        if self.lane != self.frame.namespace.lane:  # a thread of model code
            check_guards(self.frame)
        if self.frame.namespace.tree.link.channel.is_shared:
            if home.is_here:
                home.look()
            elif home.stand_in == threading.get_ident():
                self._is_bound(home)

    def run(self, function: Any, job: Callable[..., T], *args: Any) -> T:
        """Do `job`, which calls `function`, in the right thread."""
        home = self.frame.shared.home
        if is_relay(function) or iscoroutinefunction(function) or not (home.is_here or self._belongs_at(home)):
            return job(*args)
        try:
            return home.result(self._post(home, partial(self._at_home, home, partial(job, *args))), self.stop)
        except BaseException:
            if self in home.blocks:
                home.blocks.remove(self)
            raise

    def _belongs_at(self, home: Home) -> bool:
        call = self.frame.call
        has_hooks = any(not type(hook).__module__.startswith("invocant.") for hook in call.hooks)
        # A reader cannot be told of a question while it runs the tool that asks.
        is_for_reader = home.stand_in == threading.get_ident() and not asks_later(call)
        if not (is_for_reader or self._is_bound(home)):
            return False
        if not (has_hooks and home.find_state().is_in_use_here()):
            return True
        if self._is_bound(home):
            raise UsageError(
                "A hook has set thread-local state or begun a transaction, and your own thread has such state too. "
                "Under stream and invoke_many, hooks run in another thread, so a tool would miss one of the two. "
                "Have the hook use a context variable, begin the transaction in the tool, or use invoke."
            )
        return False

    def _is_bound(self, home: Home) -> bool:
        if home.is_bound is None:
            home.result(home.post(home.look), self.stop)
        return bool(home.is_bound)

    def _post(self, home: Home, job: Callable[[], T]) -> Future[T]:
        """Parallel calls share the home, so one's `with` block keeps the others out: it may be a transaction."""
        while True:
            with home.changed:
                if self.op == "exit" or all(block._admits(self) for block in home.blocks):
                    if self.op == "enter":
                        home.blocks.append(self)
                    return home.post(job)
            self.stop.check()
            home.pause(POLL)

    def _admits(self, other: "Visit") -> bool:
        """Whether `other` may run while the block that this has entered is open."""
        frame = self.frame
        if other.frame.shared is frame.shared and frame.id not in frame.shared.frames:  # only the root's end leaves it
            return True
        is_side_thread = self.lane != frame.namespace.lane
        if is_side_thread and other.op == "enter" and other.lane != self.lane:
            return False
        return frame.call in other.frame.call.lineage()

    def _at_home(self, home: Home, job: Callable[[], T]) -> T:
        try:
            return job()
        finally:
            home.look_again()
            if self.op == "exit":
                self._forget_block(home)

    def _forget_block(self, home: Home) -> None:
        with home.changed:
            own = [block for block in home.blocks if block.frame is self.frame and block.reference == self.reference]
            if own:
                home.blocks.remove(own[-1])
