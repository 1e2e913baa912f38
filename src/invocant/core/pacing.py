"""Keeps a streamed call in step with its reader, who also runs its tools."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from invocant.stop import Stop

_busy: ContextVar[tuple["Pace", ...]] = ContextVar("invocant.busy", default=())  # whose readers are running this tool


class Pace:
    def __init__(self, put: Callable[[threading.Event], object]) -> None:
        """The reader sets each event that is `put`, when it comes to it."""
        self._put = put
        self._lock = threading.Lock()
        self._needed: set[threading.Event] = set()  # the waits that a tool's own call may depend on
        self._is_in_tool = False
        self._calls_by_tools = 0

    @property
    def holds_up_reader(self) -> bool:
        """Whether this code is part of a tool that the reader is running."""
        return self in _busy.get()

    def wait(self, stop: Stop, may_be_needed: bool) -> None:
        """Until the reader asks for more. So events cannot pile up, and no step starts once it has left."""
        if not self.holds_up_reader:
            reached = threading.Event()
            if may_be_needed:
                with self._lock:
                    self._needed.add(reached)
                    self._release_if_stuck()
            try:
                with stop.watch(reached.set):
                    self._put(reached)
                    reached.wait()
            finally:
                with self._lock:
                    self._needed.discard(reached)
        stop.check()

    @contextmanager
    def in_tool(self) -> Iterator[None]:
        """Entered by the reader."""
        token = _busy.set((*_busy.get(), self))
        with self._lock:
            self._is_in_tool = True
            self._release_if_stuck()
        try:
            yield
        finally:
            self._is_in_tool = False
            _busy.reset(token)

    @contextmanager
    def in_call_by_tool(self) -> Iterator[None]:
        with self._lock:
            self._calls_by_tools += 1
            self._release_if_stuck()
        try:
            yield
        finally:
            with self._lock:
                self._calls_by_tools -= 1

    def _release_if_stuck(self) -> None:
        """The reader's tool may be waiting for one of those calls."""
        if self._is_in_tool and self._calls_by_tools:
            for reached in self._needed:
                reached.set()
