"""Decides, in the zygote, the system calls that neither Landlock nor a seccomp rule can judge.

A linker needs chmod and `shutil.copy2` needs utime, but only on files that the sandbox may write. The caller could
change a path after it was checked, so the broker makes such calls itself, on the very file that it checked.

It also holds back each act on the outside world until the host has taken note of it.
"""

import ctypes
import errno
import os
import resource
import socket
from contextlib import suppress

from . import acts, census, linux
from .notification import AT_FDCWD, AT_SYMLINK_NOFOLLOW, SystemCall
from .spec import GO_ON, NUMBER


class Broker:
    """Serves one sandbox, and never waits: the zygote calls it when `listener` or `host` can be read."""

    def __init__(self, tag: int, writable: acts.Writable, listener: int, host: int | None = None) -> None:
        self.tag = tag
        self.writable = writable
        self.listener = listener
        self.host = None if host is None else socket.socket(fileno=host)
        self.told: SystemCall | None = None  # one at a time, so that the socket cannot fill
        self.held: dict[int, SystemCall] = {}  # by thread, as one that was interrupted asks again

    def hear_sandbox(self) -> None:
        try:
            call = SystemCall(self.listener)
        except OSError:
            return
        if self.host and acts.reaches_outside(call, self.writable):
            self.held[call.thread] = call
            self._tell(self.host)
        else:
            self._decide(call)

    def hear_host(self) -> bool:
        """Returns whether the host still listens."""
        assert self.host
        answer = b""
        with suppress(OSError):
            answer = self.host.recv(1, socket.MSG_DONTWAIT)
        call, self.told = self.told, None
        if call and answer != GO_ON:
            call.finish(errno.EPERM)
        elif call and call.is_waiting():  # or else its thread's id may be another's by now
            self._decide(call)
        self._tell(self.host)
        return bool(answer)

    def close(self) -> None:
        os.close(self.listener)
        if self.host:
            self.host.close()

    def _tell(self, host: socket.socket) -> None:
        while self.held and not self.told:
            call = self.held.pop(next(iter(self.held)))
            try:
                host.send(NUMBER.pack(call.thread), socket.MSG_DONTWAIT)
                self.told = call
            except OSError:
                call.finish(errno.EPERM)

    def _decide(self, call: SystemCall) -> None:
        try:
            # Those two are allowed while the broker listens, so that a killed tree cannot regroup.
            if call.rule == "broker" and call.name not in ("setsid", "setpgid"):
                change_file(call, self.writable)
                call.finish()
                return
            if call.rule == "signal":
                check_target(ctypes.c_int(call.args[0]).value, self.tag)
            call.proceed()
        except OSError as refusal:
            call.finish(refusal.errno or errno.EPERM)
        except (OverflowError, ValueError):
            call.finish(errno.EINVAL)


def check_target(target: int, tag: int) -> None:
    if target == 0 or (target > 0 and census.tag_of(target) == tag):
        return
    if target < -1 and any(os.getpgid(pid) == -target for pid in census.by_tag()[tag]):
        return
    os.kill(target, 0)  # sends nothing, but tells a process that has ended from one that is out of reach
    raise PermissionError


def change_file(call: SystemCall, writable: acts.Writable) -> None:
    args = call.args
    match call.name:
        case "chmod" | "truncate":
            folder, address, value, flags = AT_FDCWD, args[0], args[1], 0
        case "fchmod":
            folder, address, value, flags = args[0], 0, args[1], 0
        case "fchmodat":
            folder, address, value, flags = args[0], args[1], args[2], 0
        case _:
            folder, address, value, flags = args[:4]
    fd = locate(call, folder, address, follow=not flags & AT_SYMLINK_NOFOLLOW)
    try:
        file = f"/proc/self/fd/{fd}"
        if not writable.holds(os.readlink(file)):
            raise PermissionError
        if call.name == "utimensat":
            times = call.peek(value, 32).ljust(32, b"\0") if value else 0
            linux.call("utimensat", AT_FDCWD, file.encode(), times, 0)
        elif call.name == "truncate":
            if value > resource.prlimit(call.thread, resource.RLIMIT_FSIZE)[0]:
                raise OSError(errno.EFBIG, "")
            os.truncate(file, value)
        else:
            os.chmod(file, value & 0o1777)  # never setuid or setgid
    finally:
        os.close(fd)


def locate(call: SystemCall, folder: int, address: int, follow: bool) -> int:
    """Open the file that the caller's descriptor and path name."""
    path = call.path(address)
    start = call.descriptor(folder)
    if path.startswith("/proc/self/"):  # how libc names an open file
        path = path.replace("self", str(call.thread), 1)
    if not path:
        return os.open(start, os.O_PATH)
    return os.open(os.path.join(start, path), os.O_PATH | (0 if follow else os.O_NOFOLLOW))
