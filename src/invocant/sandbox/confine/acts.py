"""Tells which system calls act on the world outside the sandbox, so that the host can hear of them first.

This is notice, not a guard: a path can change after it was read here, and Landlock has the last word.
An attempt counts even if it would fail today, because the same code may succeed when it is run again.
"""

import errno
import os
import stat
import struct
from enum import Enum, auto
from typing import NamedTuple

from .notification import AT_FDCWD, SystemCall

MAX_LINKS = 40  # as in the kernel


class Changes(Enum):
    FILE = auto()  # what the path leads to
    FOLDER = auto()  # the folder that holds the path's last name


class Target(NamedTuple):
    """Which arguments of a call name something that it changes."""

    changes: Changes
    descriptor: int | None
    path: int | None


_FILE = Target(Changes.FILE, descriptor=None, path=0)
_FILE_AT = Target(Changes.FILE, descriptor=0, path=1)
_ENTRY = Target(Changes.FOLDER, descriptor=None, path=0)
_ENTRY_AT = Target(Changes.FOLDER, descriptor=0, path=1)
_SECOND_ENTRY = Target(Changes.FOLDER, descriptor=None, path=1)
_SECOND_ENTRY_AT = Target(Changes.FOLDER, descriptor=2, path=3)
TARGETS = {
    "open": [_FILE],
    "creat": [_FILE],
    "chmod": [_FILE],
    "truncate": [_FILE],
    "openat": [_FILE_AT],
    "fchmodat": [_FILE_AT],
    "fchmodat2": [_FILE_AT, _ENTRY_AT],  # with a flag, these two change a link itself
    "utimensat": [_FILE_AT, _ENTRY_AT],
    "fchmod": [Target(Changes.FILE, descriptor=0, path=None)],
    "mkdir": [_ENTRY],
    "mknod": [_ENTRY],
    "rmdir": [_ENTRY],
    "unlink": [_ENTRY],
    "mkdirat": [_ENTRY_AT],
    "mknodat": [_ENTRY_AT],
    "unlinkat": [_ENTRY_AT],
    "rename": [_ENTRY, _SECOND_ENTRY],
    "renameat": [_ENTRY_AT, _SECOND_ENTRY_AT],
    "renameat2": [_ENTRY_AT, _SECOND_ENTRY_AT],
    "link": [_FILE, _SECOND_ENTRY],
    "linkat": [_FILE_AT, _SECOND_ENTRY_AT],
    "symlink": [_SECOND_ENTRY],
    "symlinkat": [Target(Changes.FOLDER, descriptor=1, path=2)],
}


class Writable(NamedTuple):
    """Where a sandbox may write. Every path here, and every path asked about, is free of links."""

    grants: tuple[str, ...]
    scratch: str

    def holds(self, path: str) -> bool:
        return any(_is_under(path, root) for root in (*self.grants, self.scratch))

    def is_outside(self, path: str) -> bool:
        """Whether a write to `path` is allowed, and would outlast the sandbox."""
        if _is_under(path, self.scratch):  # which may itself lie under a grant
            return bool(self.grants) and _has_other_names(path)
        return path != os.devnull and any(_is_under(path, root) for root in self.grants)


def reaches_outside(call: SystemCall, writable: Writable) -> bool:
    try:
        if call.name in TARGETS:
            return any(writable.is_outside(_changed(call, target)) for target in TARGETS[call.name])
        if call.name == "bind":  # libraries bind to port 0 on import, to see whether there is IPv6
            return call.peek(call.args[1], 4)[2:] != bytes(2)
        if call.name == "sendmsg":  # with no address, it goes over a connection that is already known
            return bool(struct.unpack("P", call.peek(call.args[1], 8))[0])
    except (OSError, OverflowError, ValueError, struct.error):
        return True  # when in doubt, tell
    return call.name in ("connect", "listen", "sendto", "sendmmsg", "clone", "fork", "vfork")


def _changed(call: SystemCall, target: Target) -> str:
    start = call.descriptor(AT_FDCWD if target.descriptor is None else call.args[target.descriptor])
    path = "" if target.path is None else call.path(call.args[target.path])
    if target.changes is Changes.FOLDER:
        path = os.path.dirname(path.rstrip("/"))
    return _resolve(os.path.join(start, path), call.thread)


def _resolve(path: str, thread: int) -> str:
    """`os.path.realpath` as `thread` would see it: /dev/fd and /dev/stdout lead through /proc/self."""
    real = "/"
    names = path.split("/")[::-1]
    links = 0
    while names:
        step = os.path.normpath(os.path.join(real, names.pop()))
        if step in ("/proc/self", "/proc/thread-self"):
            step = f"/proc/{thread}"
        try:
            link = os.readlink(step)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise
            real = step
            continue
        links += 1
        if links > MAX_LINKS:
            raise OSError(errno.ELOOP, path)
        if link.startswith("/"):
            real = "/"
        names += link.split("/")[::-1]
    return real


def _is_under(path: str, root: str) -> bool:
    return f"{path}/".startswith(root.rstrip("/") + "/")


def _has_other_names(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
