"""`invoke_many`'s threads, for the host and the REPL alike."""

import contextvars
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

CONCURRENCY, MAX_CONCURRENCY = 16, 2_000
NOTE = "In invoke_many,"  # how the note on its error starts
_UNFINISHED = object()


def checked(inputs: Any, concurrency: Any, shared: dict[str, Any]) -> list[dict[str, Any]]:
    if type(concurrency) is not int or concurrency < 1:
        raise ValueError(f"concurrency must be a whole number of at least 1, not {concurrency!r}")
    items: list[Any] = [inputs] if isinstance(inputs, str) else list(inputs)
    if not all(isinstance(item, Mapping) for item in items):
        raise ValueError("invoke_many takes a list of dicts of inputs, such as [{'task': '...', 'x': 1}]")
    return [{**shared, **item} for item in items]


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        thread.join()


def spread(
    jobs: Sequence[Callable[[], Any]],
    concurrency: int,
    return_exceptions: bool,
    tolerated: type[Exception],
    join: Callable[[list[threading.Thread]], None] = _join,
) -> list[Any]:
    """Results in order. After a `tolerated` error the other jobs go on; any other error starts no more.

    An error that is raised has `.results`, in which it also stands for the jobs that it has kept from finishing.
    """
    results: list[Any] = [_UNFINISHED] * len(jobs)
    failures: dict[int, Exception] = {}
    fatal: list[BaseException] = []
    waiting = iter(enumerate(jobs))

    def work() -> None:
        for index, job in waiting:
            if fatal:
                return
            try:
                results[index] = job()
            except tolerated as error:
                results[index] = failures[index] = error
            except BaseException as error:
                fatal.append(error)

    count = min(concurrency, MAX_CONCURRENCY, len(jobs))
    threads = [threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        join(threads)
    except BaseException as error:
        fatal.insert(0, error)
    if fatal:
        vars(fatal[0])["results"] = [fatal[0] if result is _UNFINISHED else result for result in results]
        raise fatal[0]
    if failures and not return_exceptions:
        first = failures[min(failures)]
        vars(first)["results"] = results  # the others were paid for
        if len(jobs) > 1:
            first.add_note(_which(sorted(failures), len(jobs)))
        raise first
    return results


def _which(failed: list[int], count: int) -> str:
    indexes = ", ".join(map(str, failed[:10])) + (", ..." if len(failed) > 10 else "")
    return (
        f"{NOTE} {len(failed)} of {count} calls failed, at index {indexes}; this is the error of the first. "
        f"Its .results holds the other {count - len(failed)} results, in a list with each error in its call's place."
    )
