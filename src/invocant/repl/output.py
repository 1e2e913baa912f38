"""What a cell prints. Each line leaves for the host at once, so a crash loses none."""

import io
import os
import threading
from collections.abc import Callable

from invocant.values.protocol import HEAD, TAIL


class Output:
    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._lock = threading.RLock()
        self._pending: list[str] = []
        self._length = 0
        self._tail = ""

    def write(self, text: str) -> None:
        with self._lock:
            room = max(HEAD - self._length, 0)
            self._length += len(text)
            if room:
                self._pending.append(text[:room])
                if "\n" in text or len(text) >= room:
                    self._flush()
            if len(text) > room:
                self._tail = (self._tail + text[max(room, len(text) - TAIL) :])[-TAIL:]

    def finish(self) -> None:
        with self._lock:
            if (dropped := self._length - HEAD - len(self._tail)) > 0:
                self._pending.append(f"\n[{dropped:,} characters were not kept]\n")
            self._pending.append(self._tail)
            self._length, self._tail = 0, ""
            self._flush()

    def _flush(self) -> None:
        text, self._pending = "".join(self._pending), []
        if text:
            self._send(text)


class Stream(io.TextIOBase):
    """Stands in for `sys.stdout` and `sys.stderr`."""

    encoding = "utf-8"

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._write(text)
        return len(text)

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        pass

    @property
    def buffer(self) -> io.FileIO:
        return io.FileIO(1, "w", closefd=False)


class Descriptors:
    """Catches what C code and subprocesses write to descriptors 1 and 2, in a nameless file."""

    def __init__(self) -> None:
        self._fd = os.open(".output", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        os.unlink(".output")
        os.dup2(self._fd, 1)
        os.dup2(self._fd, 2)

    def drain(self) -> str:
        try:
            if data := os.pread(self._fd, 1, 0) and os.pread(self._fd, HEAD + TAIL + 1, 0):
                os.ftruncate(self._fd, 0)
        except OSError:  # model code closed it
            return ""
        return data.decode(errors="replace")
