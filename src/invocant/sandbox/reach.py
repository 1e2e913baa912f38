"""What the kernel knows of a sandbox's own acts on the world: those that it is about to do, and those left open."""

import os
import socket
import stat
import threading
from collections.abc import Callable
from contextlib import suppress

from invocant.sandbox.confine import acts, census
from invocant.sandbox.confine.spec import GO_ON, NUMBER, REFUSED
from invocant.sandbox.process import Process
from invocant.values.channel import MAIN


class Reach:
    """Answers the broker, which holds each act until `on_reach` has returned."""

    def __init__(self, process: Process, notices: socket.socket, on_reach: Callable[[int], None]) -> None:
        self._process = process
        self._writable = acts.Writable(process.spec.write, process.scratch)
        self._on_reach = on_reach
        self._has_acted = False
        self._closed = False
        threading.Thread(target=self._serve, args=(notices,), name="invocant-reach", daemon=True).start()

    def is_open(self) -> bool:
        """Whether the sandbox holds something through which it can act with no further notice."""
        if not self._has_acted:  # getting such a thing is an act
            return False
        try:
            return self._holds_descriptor() or self._holds_mapping() or self._has_child()
        except (FileNotFoundError, ProcessLookupError):  # it has ended
            return False
        except OSError:
            return True

    def close(self) -> None:
        """Refuse from now on. The thread ends with the sandbox."""
        self._closed = True

    def _serve(self, notices: socket.socket) -> None:
        with notices, suppress(OSError):
            while notice := notices.recv(NUMBER.size):
                (thread,) = NUMBER.unpack(notice)
                notices.send(self._answer(MAIN if thread == self._process.pid else thread))

    def _answer(self, lane: int) -> bytes:
        if self._closed:
            return REFUSED
        try:
            self._on_reach(lane)
        except BaseException:  # the code that acts gets a PermissionError
            return REFUSED
        self._has_acted = True
        return GO_ON

    def _holds_descriptor(self) -> bool:
        folder = f"/proc/{self._process.pid}/fd"
        for fd in os.listdir(folder):
            with suppress(FileNotFoundError):  # closed since the listing
                if self._leads_outside(f"{folder}/{fd}"):
                    return True
        return False

    def _leads_outside(self, descriptor: str) -> bool:
        target = os.readlink(descriptor)
        if target.startswith("socket:"):
            return self._process.spec.network and not os.getxattr(descriptor, "system.sockprotoname").startswith(
                b"UNIX"
            )
        # The link's own mode tells how the file was opened.
        return self._writable.is_outside(target) and bool(os.lstat(descriptor).st_mode & stat.S_IWUSR)

    def _holds_mapping(self) -> bool:
        if not self._writable.grants:
            return False
        with open(f"/proc/{self._process.pid}/maps", "rb") as maps:
            shared = [line for line in maps.read().split(b"\n") if b" rw-s " in line or b" -w-s " in line]
        paths = (line.split(maxsplit=5)[-1].replace(b"\\012", b"\n") for line in shared)
        return any(self._writable.is_outside(os.fsdecode(path)) for path in paths)

    def _has_child(self) -> bool:
        if not self._process.spec.subprocess:
            return False
        return any(pid != self._process.pid and census.is_alive(pid) for pid in census.by_tag()[self._process.tag])
