"""Locks for `multiprocessing`, whose own need /dev/shm. These serve forked processes, so pools and queues work."""

import io
import os
import select
import sys
import time
from _thread import get_ident

RECURSIVE = 0


class SemLock:
    """Stands in for `_multiprocessing.SemLock`."""

    SEM_VALUE_MAX = 2**31 - 1
    name = None  # so there is nothing to unlink

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        if not unlink:
            raise OSError('In the sandbox, multiprocessing needs the start method "fork".')
        self.kind, self.maxvalue, self._held, self._owner = kind, maxvalue, 0, 0
        self.handle = os.eventfd(value, os.EFD_SEMAPHORE | os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._file = io.FileIO(self.handle)  # closes it with the lock

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not (self.kind == RECURSIVE and self._is_mine()) and self._file.read(8) is None:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not block or not select.select([self._file], [], [], left)[0]:
                return False
        self._held, self._owner = self._held + 1, get_ident()
        return True

    def release(self) -> None:
        if self.kind == RECURSIVE and not self._is_mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        if self.maxvalue == 1 and not self._is_zero():
            raise ValueError("semaphore or lock released too many times")
        self._held -= 1
        if self.kind != RECURSIVE or not self._held:
            os.eventfd_write(self.handle, 1)

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.release()

    def _count(self) -> int:
        return self._held

    def _is_mine(self) -> bool:
        return self._held > 0 and self._owner == get_ident()

    def _is_zero(self) -> bool:
        return not select.select([self._file], [], [], 0)[0]

    def _get_value(self) -> int:
        raise NotImplementedError("In the sandbox, as on macOS, a semaphore's value and Queue.qsize() are not known.")

    def _after_fork(self) -> None:
        self._held = 0


def install() -> None:
    """Call this before `multiprocessing.synchronize` is imported."""
    if sys.platform == "linux":
        vars(__import__("_multiprocessing"))["SemLock"] = SemLock
