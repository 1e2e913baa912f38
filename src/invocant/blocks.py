"""The options that `with` blocks have entered, and how they follow work into threads, pools and processes.

Python carries no context into a thread, so the ways of starting work are wrapped, once, when first needed. A thread
keeps the options under which it was started. A pool's workers outlive the block, so there they go with each item.
"""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any

entered: ContextVar[tuple[Any, ...]] = ContextVar("invocant.entered", default=())
# Names one set of entered options, by which a forked process can tell that it has a copy of that very set.
_block: ContextVar[tuple[bytes, tuple[Any, ...]]] = ContextVar("invocant.block", default=(b"", ()))

_EXECUTORS = ("ThreadPoolExecutor", "ProcessPoolExecutor")  # by name, since joblib has its own
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_POOL_MODULES = ("concurrent.futures.", "multiprocessing.pool", "joblib.externals.loky.")
_installing = threading.Lock()
_installed = False


class LeftBehind:
    """Stands in another process for the guards that could not follow the work there."""

    guards = True

    def __init__(self, names_of_guards: str) -> None:
        self.names_of_guards = names_of_guards


def enter(option: Any) -> None:
    follow_work()
    _set((*entered.get(), option))


def leave(option: Any) -> None:
    # Not by a token: one option may be entered in many threads and tasks at once.
    options = entered.get()
    if places := [place for place, other in enumerate(options) if other is option]:
        _set(options[: places[-1]] + options[places[-1] + 1 :])


def _set(options: tuple[Any, ...]) -> None:
    entered.set(options)
    _block.set((os.urandom(8), options))


def _block_name() -> bytes | None:
    """None inside a call, whose options are more than a block's."""
    name, options = _block.get()
    return name if options is entered.get() else None


class _Carried:
    """A function that runs under the options in force where this was made."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.options: tuple[Any, ...] | None = entered.get()
        self.block = _block_name()
        self.guards = _names_of_guards(entered.get())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"options": None}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = entered.set(self._options_here())
        try:
            return self.function(*args, **kwargs)
        finally:
            entered.reset(token)

    def _options_here(self) -> tuple[Any, ...]:
        if self.options is not None:
            return self.options
        if self.block is not None and self.block == _block_name():
            return entered.get()
        return (LeftBehind(self.guards),) if self.guards else entered.get()


def _names_of_guards(options: tuple[Any, ...]) -> str:
    names = (getattr(option, "names_of_guards", type(option).__name__) for option in options if option.guards)
    return ", ".join(dict.fromkeys(names))


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    return _Carried(function) if entered.get() else function


def follow_work() -> None:
    global _installed
    if _installed:
        return
    import multiprocessing.pool
    import multiprocessing.process

    with _installing:
        if _installed:
            return
        _wrap_start(threading.Thread)
        _wrap_start(multiprocessing.process.BaseProcess)
        for name in _POOL_METHODS:
            _wrap_pool_method(multiprocessing.pool.Pool, name)
        _wrap_handing_over(Future, "add_done_callback", "fn")
        for executor in Executor.__subclasses__():
            _wrap_executor(executor)
        Executor.__init_subclass__ = classmethod(_wrap_executor)  # type: ignore[assignment,method-assign]
        _installed = True


def _wrap_executor(executor: Any) -> None:
    if executor.__name__ in _EXECUTORS and "submit" in vars(executor):
        _wrap_handing_over(executor, "submit", None)


def _wrap_handing_over(owner: type, name: str, keyword: str | None) -> None:
    """Wrap a method whose first argument, which may also be given as `keyword`, is a function to run elsewhere."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def hand_over(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            return method(self, _carried(args[0]), *args[1:], **kwargs)
        if keyword and keyword in kwargs:
            kwargs[keyword] = _carried(kwargs[keyword])
        return method(self, **kwargs)

    setattr(owner, name, hand_over)


def _wrap_pool_method(pool: type, name: str) -> None:
    """Besides `func`, a pool's own threads run the callbacks, and the code of an iterable that `imap` reads."""
    method = getattr(pool, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def hand_over(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for parameter in ("func", "callback", "error_callback"):
            if (function := bound.arguments.get(parameter)) is not None:
                bound.arguments[parameter] = _carried(function)
        if name.startswith("imap"):
            bound.arguments["iterable"] = _read_with(_carried(next), iter(bound.arguments["iterable"]))
        return method(*bound.args, **bound.kwargs)

    setattr(pool, name, hand_over)


def _read_with(take: Callable[..., Any], items: Iterator[Any]) -> Iterator[Any]:
    end = object()
    while (item := take(items, end)) is not end:
        yield item


def _wrap_start(kind: Any) -> None:
    start = kind.start

    @functools.wraps(start)
    def start_covered(worker: Any, /, *args: Any, **kwargs: Any) -> Any:
        if entered.get() and not _serves_others(worker):
            worker.run = functools.partial(_run_and_let_go, worker, _Carried(worker.run))
        return start(worker, *args, **kwargs)

    kind.start = start_covered


def _run_and_let_go(worker: Any, run: _Carried) -> Any:
    del worker.run  # or the options would stay in memory with it, in a cycle
    return run()


def _serves_others(worker: Any) -> bool:
    """Whether this thread or process is a pool's, or one of our own that outlive a call."""
    target = getattr(worker, "_target", None)
    module = getattr(target, "__module__", None) or type(worker).__module__
    return module.startswith(_POOL_MODULES) or worker.name.startswith("invocant-")
