"""Confinement on Linux: Landlock for files, seccomp for the rest, no capabilities, resource limits."""

import ctypes
import errno
import os
import resource
import signal
import stat
import struct
from contextlib import suppress
from functools import cache
from itertools import pairwise, product

from . import census, seccomp
from .introspection import OWN_FILES, limit_files
from .spec import Spec

CLOSE_RANGE, CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 436, 444, 445, 446
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
CAP_DAC_OVERRIDE = 1 << 1
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 1 << 3, 1 << 5

# Landlock's rights. READ includes running a file, which seccomp allows only with subprocess=True.
READ = 0b1101
ON_FILES = 0b111 | 1 << 14
MAKE_DEVICES_AND_SOCKETS = 1 << 6 | 1 << 9 | 1 << 11
SCOPE_SOCKETS_AND_SIGNALS = 0b11

NO_LANDLOCK = (
    "Landlock is not available. It needs Linux 5.13 or later, and is missing from gVisor, RHEL 8 and RHEL 9 before 9.6."
    " Move to a kernel that has it, or from gVisor to a virtual machine. If the kernel has it, add landlock to the"
    " boot parameter lsm=, and allow the landlock_* calls in the container's seccomp profile"
)

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *args: int | bytes) -> int:
    result: int = getattr(libc, name)(*[ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}({args[0]!r}): {os.strerror(ctypes.get_errno())}")
    return result


@cache
def landlock_abi() -> int:
    try:
        return call("syscall", CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def usable_abi(newest: int) -> int:
    if not (abi := min(landlock_abi(), newest)):
        raise OSError(NO_LANDLOCK)
    return abi


def prepare() -> None:
    """Do once, in the zygote, what every sandbox would otherwise repeat."""
    if seccomp.MACHINE not in seccomp.ARCHITECTURES or struct.calcsize("P") != 8:
        raise SystemExit(f"it needs a 64-bit Python on x86_64 or aarch64, not {seccomp.MACHINE}")
    call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # daemons stay the zygote's descendants
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _compile_filter(network=False, subprocess=False, writes=False)
    libc.capset  # noqa: B018 - looking a function up is slow, and its result is kept
    limit_files()


def prepare_for_many() -> None:
    """What only a host that starts many sandboxes earns back."""
    for network, subprocess, writes in product((False, True), repeat=3):
        _compile_filter(network, subprocess, writes)


def _compile_filter(network: bool, subprocess: bool, writes: bool) -> None:
    seccomp.program(network, subprocess, landlock_abi() >= 6, network or subprocess or writes, writes)


def close_all_but(keep: list[int]) -> bool:
    """Close the descriptors above 2, at a cost that does not grow with the number of sandboxes. False if it cannot."""
    try:
        for below, above in pairwise(sorted([2, *keep, 1 << 31])):
            if above > below + 1 > 2:
                call("syscall", CLOSE_RANGE, below + 1, above - 1, 0)
    except OSError:
        return False
    return True


def confine(spec: Spec, scratch: str, companions: tuple[str, ...], tag: int) -> int | None:
    """Confine this process for good. Returns the descriptor on which the broker hears its requests."""
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    confine_files(spec, scratch, companions)
    resource.setrlimit(census.RLIMIT_LOCKS, (tag, tag))
    # Root keeps its way into a grant that another user owns, such as a container's bind mount.
    foreign = os.geteuid() == 0 and any(os.stat(path).st_uid for path in spec.read + spec.write)
    kept = CAP_DAC_OVERRIDE if foreign else 0
    header = struct.pack("Ii", 0x20080522, 0)
    if libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)):  # it may not have had that one
        call("capset", header, bytes(24))
    return restrict_calls(spec, usable_abi(spec.landlock_abi))


def confine_files(spec: Spec, scratch: str, companions: tuple[str, ...] = ()) -> None:
    """`companions` are files to read if they are still there."""
    abi = usable_abi(spec.landlock_abi)
    handled = (1 << min(12 + abi, 15)) - 1  # ABI 2 adds moves between folders, ABI 3 truncation
    attributes = struct.pack("QQQ", handled, 0, SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)

    def allow(path: str, rights: int) -> int:
        fd = os.open(path, os.O_PATH)
        # Earlier code with a write grant may have put a link in the place of a granted path.
        if path not in spec.system and path not in OWN_FILES and os.readlink(f"/proc/self/fd/{fd}") != path:
            os.close(fd)
            raise OSError(f"{path} has become a link since it was granted")
        allowed = rights if stat.S_ISDIR(os.fstat(fd).st_mode) else rights & ON_FILES
        call("syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, fd), 0)
        return fd

    for path in spec.system + spec.read:
        os.close(allow(path, READ))
    for path in *spec.write, scratch, os.devnull:
        os.close(allow(path, handled & ~MAKE_DEVICES_AND_SOCKETS))
    for path in companions + limit_files():
        with suppress(OSError):
            os.close(allow(path, READ))
    for path in OWN_FILES:
        # Left open: a rule is tied to an inode, and /proc makes a new one for a file that has dropped out of its cache.
        with suppress(FileNotFoundError):
            os.set_inheritable(allow(path, READ), True)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_calls(spec: Spec, abi: int) -> int | None:
    scoped_signals = abi >= 6
    watch_files = spec.watched and bool(spec.write)
    program = seccomp.program(spec.network, spec.subprocess, scoped_signals, spec.watched, watch_files)
    # With the second flag, from Linux 5.19, a signal does not fail a call that the broker holds.
    for flags in NEW_LISTENER | WAIT_KILLABLE, NEW_LISTENER:
        try:
            return set_filter(program, flags)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EBUSY):
                raise
    # A process has one listener at most, and WSL may hold it. Brokered calls then fail with ENOSYS, so none is watched.
    set_filter(seccomp.program(spec.network, spec.subprocess, scoped_signals), 0)
    return None


def set_filter(program: bytes, flags: int) -> int:
    number = {"x86_64": 317, "aarch64": 277}[seccomp.MACHINE]
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return call("syscall", number, SET_MODE_FILTER, flags, header)
