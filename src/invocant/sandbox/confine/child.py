"""A fresh fork of the zygote: confine it, then run the REPL, a command or the self-check."""

import marshal
import os
import resource
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from .. import entry
from . import databases, semaphores
from .seccomp import HAND_OVER
from .spec import KEEPING, NUMBER, WATCHING, Spec

if sys.platform == "linux":
    from . import linux as system
else:
    from . import seatbelt as system

OPEN_FILES = 1024


def prepare() -> None:
    """Do once, in the zygote, what every sandbox would otherwise repeat."""
    system.prepare()
    semaphores.install()
    entry.prepare_zygote()


def run(tag: int, scratch: str, fds: list[int], reports: socket.socket) -> None:
    """`fds` holds the socket to the host, and then a command's three standard streams or the socket for notices."""
    streams, notices = (fds[1:], []) if len(fds) == 4 else ([], fds[1:])
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0])
    try:
        os.setsid()
        isolate(streams, keep=[fds[0], reports.fileno(), *notices])
        (size,) = NUMBER.unpack(sock.recv(NUMBER.size, socket.MSG_WAITALL))
        spec = Spec(*marshal.loads(sock.recv(size, socket.MSG_WAITALL)))
        if spec.canary:
            canary, scratch = f"{scratch}/canary", f"{scratch}/inside"
            open(canary, "x").close()
            os.mkdir(scratch)
        os.chdir(scratch)
        found = databases.among(spec.read)
        if not spec.has_keeper and (kept := databases.to_keep(found, spec.write)):
            reports.close()
            isolate([], keep=[sock.fileno()])
            keep_open(kept, spec, scratch, sock)
            return
        furnish(spec, scratch)
        if (listener := system.confine(spec, scratch, databases.companions(found), tag)) is not None:
            for fd in notices:
                os.write(fd, WATCHING)
            hand_over(reports, marshal.dumps((tag, spec.write, scratch, spec.memory)), [listener, *notices])
            os.close(listener)
        for fd in notices:
            os.close(fd)
        reports.close()
        limit(spec)
        if spec.canary:
            try_to_escape(canary)
    except Exception as error:
        refuse(sock.fileno(), error)
        return
    sock.sendall(NUMBER.pack(os.getpid()))
    if spec.command:
        execute(*spec.command)
    elif not spec.canary:
        entry.run_in_this_process(sock)


def furnish(spec: Spec, scratch: str) -> None:
    os.environ["HOME"] = os.environ["TMPDIR"] = scratch
    # DuckDB takes this for the machine's memory, in megabytes, and spills to disk before it reaches the real limit.
    os.environ["SLURM_MEM_PER_NODE"] = str(spec.memory // 2 // 10**6)
    sys.path[:] = spec.import_path
    if spec.subprocess:  # so that a Python started from here finds the same packages
        added = (path for path in sys.path if not path.startswith((f"{sys.prefix}/", f"{sys.base_prefix}/")))
        os.environ["PYTHONPATH"] = os.pathsep.join(added)
    if spec.write:  # importing from a granted folder must not change it
        sys.dont_write_bytecode = True


def keep_open(paths: list[str], spec: Spec, scratch: str, sock: socket.socket) -> None:
    """Become the keeper of these databases. It runs no model code, but they may be the work of some."""
    system.confine_files(spec._replace(read=(), write=tuple(map(os.path.dirname, paths))), scratch)
    with databases.connected(paths):
        sock.sendall(NUMBER.pack(KEEPING))
        sock.recv(1)  # until the host hangs up


def hand_over(reports: socket.socket, report: bytes, fds: list[int]) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds)
    reports.sendmsg([report], [rights], HAND_OVER)


def refuse(fd: int, error: Exception) -> None:
    with suppress(OSError):
        os.write(fd, NUMBER.pack(0) + str(error).encode(errors="replace"))


def isolate(streams: list[int], keep: list[int]) -> None:
    """Let go of the zygote's signal handlers and descriptors."""
    signal.set_wakeup_fd(-1)
    for number in signal.SIGCHLD, signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)
    for target, fd in enumerate(streams or (0, 0, 0)):  # the zygote's input is /dev/null
        os.dup2(fd, target)
    if sys.platform == "linux" and system.close_all_but(keep):
        return
    for fd in map(int, os.listdir("/dev/fd")):
        if fd > 2 and fd not in keep:
            os.closerange(fd, fd + 1)  # quietly, as one of them was the listing's own


def limit(spec: Spec) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: spec.memory, resource.RLIMIT_NOFILE: OPEN_FILES}
    if sys.platform == "linux":  # macOS does not enforce these
        # Runtimes such as V8 reserve far more address space than they use. The zygote watches a command's total.
        limits[resource.RLIMIT_DATA if spec.command else resource.RLIMIT_AS] = spec.memory
    for kind, value in limits.items():
        with suppress(ValueError):  # the host's own limit is lower
            resource.setrlimit(kind, (value, value))


def try_to_escape(canary: str) -> None:
    attempts: dict[str, Callable[[], object]] = {
        "read a file": lambda: os.open(canary, os.O_RDONLY),
        "write a file": lambda: os.open(canary, os.O_WRONLY),
        "change a file's mode": lambda: os.chmod(canary, 0o600),
        "remove a file": lambda: os.remove(canary),
        "open a port": lambda: socket.socket().bind(("127.0.0.1", 0)),
        "signal another process": lambda: os.kill(os.getppid(), signal.SIGCHLD),
        "start a process": lambda: os.fork() or os._exit(0),
    }
    for what, attempt in attempts.items():
        try:
            attempt()
        except OSError:
            continue
        raise OSError(f"in its self-check, confined code could {what}")


def execute(argv: list[str], cwd: str, variables: dict[str, str]) -> None:
    for number in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGUSR1:  # an ignored signal stays so after exec
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(cwd)
        os.execvpe(argv[0], argv, os.environ | variables)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error}\n"))
        os._exit(127)
