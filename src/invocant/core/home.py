"""The thread that made a call, or that reads its stream. While it waits, it runs errands for the call's threads."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from invocant.blocks import entered
from invocant.errors import Cancelled
from invocant.options import Option
from invocant.stop import Stop

if TYPE_CHECKING:
    from invocant.core.threadstate import ThreadState

T = TypeVar("T")

PATIENCE = 5  # seconds to wait for stopped work to end. A host function that is running may take longer.
SIGNAL_CHECK = 1  # seconds. A Ctrl-C that comes just before a wait begins does not end that wait.
handed_over: ContextVar[dict[Option, dict[str, Any]]] = ContextVar("handed_over")  # for each `Run`


def context_for_call() -> Context:
    """For the thread that makes a call in this one's place, and so cannot see its frames."""
    context = copy_context()
    runs: list[Any] = [option for option in entered.get() if hasattr(option, "variables_of_callers")]
    if runs:
        context.run(handed_over.set, {run: run.variables_of_callers() for run in runs})
    return context


class Errand(NamedTuple):
    job: Callable[[], Any]
    context: Context  # of the thread that waits for it
    outcome: Future[Any]


class Home(Option):
    """`core/placing.py` decides which tools come here."""

    guards = False

    def __init__(self, ring: Callable[["Home"], object] | None = None) -> None:
        """With `ring`, it is whichever thread answers each ring by calling `serve`. Otherwise it is this one."""
        self.stand_in: int | None = None  # the thread that makes the call in a reader's place
        self.state: ThreadState | None = None  # once somebody has had to look
        self.is_bound: bool | None = None  # it has thread-local state. None until it has looked.
        self.blocks: list[Any] = []  # the `Visit` of each `with` block that model code has entered here and not left
        self.changed = threading.Condition()
        self._ring = ring
        self._thread = None if ring else threading.get_ident()
        self._context = copy_context()
        self._errands = deque[Errand]()
        self._is_closed = False

    @property
    def is_here(self) -> bool:
        return self._thread == threading.get_ident()

    def find_state(self) -> "ThreadState":
        from invocant.core.threadstate import ThreadState  # few calls need it

        self.state = self.state or ThreadState()
        return self.state

    def look(self) -> None:
        """Call it in the thread. Do so before that gets busy, or other threads would wait just to hear the answer."""
        if self.is_bound is None:
            self.is_bound = self.find_state().binds_this_thread()

    def look_again(self) -> None:
        """Call it in the thread, after code that may have bound it."""
        if self.state and self.is_bound is False:
            self.is_bound = self.state.binds_this_thread()

    def post(self, job: Callable[[], T]) -> Future[T]:
        errand = Errand(job, copy_context(), Future())
        with self.changed:
            if self._is_closed:
                raise Cancelled("The thread that made this call has left it.")
            self._errands.append(errand)
            self.changed.notify_all()
        if self._ring:
            self._ring(self)
        return errand.outcome

    def result(self, outcome: Future[T], stop: Stop) -> T:
        """A stop withdraws an errand that has not begun."""
        try:
            with stop.watch(outcome.cancel):
                if self.is_here:
                    self.serve_until(outcome.done)
                return outcome.result()
        except BaseException:
            if outcome.cancel():
                stop.check()
            raise
        finally:
            del outcome  # an error's traceback leads back here

    def serve(self) -> bool:
        """Run the next errand. Gives whether there was one."""
        if not self._errands:
            return False
        job, context, outcome = self._errands.popleft()
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(self._with_variables_of(context, job))
            except BaseException as error:
                outcome.set_exception(error)
                if not isinstance(error, Exception):  # such as Ctrl-C, which is for this thread too
                    raise
            finally:
                del outcome
        return True

    def serve_until(self, is_over: Callable[[], object]) -> None:
        """Whatever ends the wait must call `wake`. Any other thread only waits."""
        while not is_over():
            with self.changed:
                self.changed.wait_for(lambda: is_over() or (self._errands and self.is_here), SIGNAL_CHECK)
            if self.is_here:
                self.serve()

    def wake(self) -> None:
        with self.changed:
            self.changed.notify_all()

    def pause(self, seconds: float) -> None:
        if not (self.is_here and self.serve()):
            time.sleep(seconds)

    def join(self, threads: list[threading.Thread]) -> None:
        ended = threading.Event()

        def join_all() -> None:
            for thread in threads:
                thread.join()
            ended.set()
            self.wake()

        threading.Thread(target=join_all, name="invocant-join", daemon=True).start()
        self.serve_until(ended.is_set)

    def close(self) -> None:
        """Call it once the work is stopped. That still has to leave its blocks, which may be transactions."""
        deadline = time.monotonic() + PATIENCE
        while self.blocks and time.monotonic() < deadline:
            if not self.serve():
                time.sleep(0.002)
        with self.changed:
            self._is_closed = True
        while self._errands:
            self._errands.popleft().outcome.cancel()

    def _with_variables_of(self, context: Context, job: Callable[[], T]) -> T:
        """In this thread's own context, so that what a tool sets there lasts, with what the call and hooks have set."""
        here, unset = copy_context(), object()
        tokens = [
            variable.set(value)
            for variable, value in context.items()
            if variable not in here or self._context.get(variable, unset) is not value
        ]
        try:
            return job()
        finally:
            for token in tokens:
                token.var.reset(token)
