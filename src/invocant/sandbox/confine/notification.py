"""A system call that seccomp has stopped and handed to the zygote."""

import ctypes
import fcntl
import os
import struct
from contextlib import suppress

from . import seccomp

RECEIVE, SEND, IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
CONTINUE = 1
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
AT_FDCWD, AT_SYMLINK_NOFOLLOW, PATH_MAX = -100, 0x100, 4096


class SystemCall:
    def __init__(self, listener: int) -> None:
        """Take the next call. Raises `OSError` if its thread has been killed or interrupted meanwhile."""
        notification = bytearray(NOTIFICATION.size)
        fcntl.ioctl(listener, RECEIVE, notification)
        key, thread, _, number, _, _, *args = NOTIFICATION.unpack(notification)
        self._listener = listener
        self._key = key
        self.thread: int = thread
        self.args: list[int] = args
        self.name, self.rule = seccomp.syscalls()[number]

    def proceed(self) -> None:
        """Let the kernel make the call, under Landlock's rules."""
        self._respond(0, CONTINUE)

    def finish(self, error: int = 0) -> None:
        """Give the call its result without making it."""
        self._respond(error, 0)

    def is_waiting(self) -> bool:
        try:
            fcntl.ioctl(self._listener, IS_VALID, struct.pack("Q", self._key))
        except OSError:
            return False
        return True

    def peek(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def path(self, address: int) -> str:
        return os.fsdecode(self.peek(address, PATH_MAX).partition(b"\0")[0]) if address else ""

    def descriptor(self, argument: int) -> str:
        """The zygote's name for a descriptor of the caller's, or for its working directory."""
        fd = ctypes.c_int(argument).value
        return f"/proc/{self.thread}/cwd" if fd == AT_FDCWD else f"/proc/{self.thread}/fd/{fd}"

    def _respond(self, error: int, flags: int) -> None:
        with suppress(OSError):  # the caller may be killed or interrupted at any point
            fcntl.ioctl(self._listener, SEND, RESPONSE.pack(self._key, 0, -error, flags))
