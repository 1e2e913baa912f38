"""What CPython does for a program's files as it exits. A sandbox is killed instead, so this is done on request."""

import _io
import atexit
import gc
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


def flush_files() -> str:
    """Write out the buffers of every open file. Gives the first error, if any."""
    problem = ""
    for file in gc.get_objects():
        if issubclass(type(file), _io._IOBase):
            try:
                with suppress(ValueError, AttributeError):  # closed, detached or half-made
                    if file.writable():
                        file.flush()
            except OSError as error:
                problem = problem or f"OSError: {getattr(file, 'name', 'a file')} could not be written: {error}"
                with suppress(OSError):
                    file.close()  # or every later cell would fail on it
    return problem


def wind_down() -> None:
    """Wait for threads and run exit handlers."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def close_files(namespaces: Iterable[dict[str, Any]]) -> str:
    """Drop the variables, so that archives and the like write their ends. Gives the first error, if any."""
    problem = flush_files()
    for names in namespaces:
        names.clear()
    gc.collect()
    return problem or flush_files()
