"""Sandbox processes, as the host sees them. The zygote forks, signals and reaps them on request."""

import atexit
import marshal
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from invocant.errors import SandboxError
from invocant.sandbox import readable
from invocant.sandbox.confine import scratch
from invocant.sandbox.confine import spec as wire
from invocant.sandbox.confine.spec import NUMBER, Spec
from invocant.sandbox.policy import Sandbox, existing_paths

LANDLOCK_ABI = 6  # the newest whose features are used
START_SECONDS = 60
# macOS can destroy a socket that its sender closes while it is still on its way to another process.
AWAIT_RECEIPT = sys.platform == "darwin"
KEEPER_SECONDS = 10
SPARES = 3  # at most; one more is kept each time that a call has to wait for one
# The zygote imports this very copy of the package, and the same dependencies as the host.
BOOT = """
import gc, site, sys
gc.disable()  # imports make no garbage worth the search
home, fd, temp, tables, *path = sys.argv[1:]
for folder in path:
    if folder not in sys.path:
        site.addsitedir(folder)
sys.path[:] = [home, *path]
import invocant
sys.path[:] = [*path, home]
from invocant.sandbox.confine.zygote import main
main(int(fd), temp, tables == "True")
"""
INHERITED = ("TZ", "LD_LIBRARY_PATH", "PYTHONHOME")
JEMALLOC = "narenas:1,background_thread:false,retain:false"
ENVIRONMENT = {
    "USER": "sandbox",
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "GIT_CONFIG_NOSYSTEM": "1",  # git stops at a settings file that it cannot read
    # Each arena, pool and thread reserves address space, which the memory limit counts.
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "_RJEM_MALLOC_CONF": JEMALLOC,  # polars
    "DUCKDB_JE_MALLOC_CONF": JEMALLOC,
    "SLURM_CPUS_ON_NODE": "1",  # the one variable that sets DuckDB's threads
    "JOBLIB_MULTIPROCESSING": "0",  # so that `n_jobs` means threads: its processes need shared memory
}


class Process:
    """A confined process and its descendants. `socket` leads to it."""

    pid = 0
    keeper: "Process | None" = None  # holds open the databases that this one reads
    notices: "socket.socket | None" = None  # from the broker, if it watches this process

    def __init__(self, zygote: "Zygote", spec: Spec, streams: Sequence[int] = ()) -> None:
        """Ask for the process without waiting for it."""
        self.spec, self._zygote = spec, zygote
        self.tag = int.from_bytes(os.urandom(8)) >> 2
        self.scratch = wire.scratch_path(zygote.temp, self.tag)
        self.socket, theirs = socket_pair()
        with theirs, ExitStack() as sent:
            fds = [theirs.fileno(), *streams]
            if spec.watched and sys.platform == "linux":
                self.notices, brokers = socket_pair()
                fds.append(sent.enter_context(brokers).fileno())
            zygote.send(wire.START_TREE if spec.subprocess else wire.START, self.tag, *fds)
        data = marshal.dumps(tuple(spec))
        with suppress(ConnectionError):  # `ready` finds the cause
            self.socket.sendall(NUMBER.pack(len(data)) + data)

    def ready(self) -> "Process":
        """Wait until it is confined."""
        try:
            self.socket.settimeout(START_SECONDS)
            answer = b""
            with suppress(ConnectionError):
                answer = self.socket.recv(NUMBER.size)
            if not answer:
                raise OSError(self._zygote.last_words() or f"it ended with {self.why_dead()}")
            (self.pid,) = NUMBER.unpack(answer)
            if not self.pid:
                raise OSError(self.socket.recv(4096).decode(errors="replace"))
            self.socket.settimeout(None)
            if self.notices and _receive_now(self.notices) != wire.WATCHING:
                self.notices.close()
                self.notices = None
        except BaseException:
            self.close()
            raise
        return self

    def intact(self) -> bool:
        """Whether a spare outlived its wait: it can be killed, and old temporary folders get cleared."""
        return self.peek() != b"" and os.path.isdir(self.scratch)

    def peek(self) -> bytes | None:
        """None if it has nothing to say yet, and nothing if it has ended."""
        return _receive_now(self.socket, socket.MSG_PEEK)

    def interrupt(self) -> None:
        self._zygote.send(wire.INTERRUPT, self.tag)

    def kill(self) -> None:
        self._zygote.send(wire.KILL, self.tag)

    def take_notices(self) -> "socket.socket | None":
        """The caller must answer each notice, and close the socket."""
        notices, self.notices = self.notices, None
        return notices

    def close(self) -> None:
        self.socket.close()
        if self.notices:
            self.notices.close()
        keeper, self.keeper = self.keeper, None
        may_leave_writers = self.pid and self.spec.subprocess and self.spec.write and not self.spec.command
        if keeper and self._zygote.owner == os.getpid():
            # In this order, and waited for, so that the caller finds the database as if it had never been opened.
            self.kill()
            self._await_end()
            with suppress(OSError):
                keeper.socket.shutdown(socket.SHUT_WR)
            keeper._await_end()
            keeper.close()
        elif may_leave_writers and self._zygote.owner == os.getpid():
            self.kill()
            self._await_end()  # no program that it started may write once the caller goes on
        # A fork that has only just begun still holds the socket of a dead zygote open.
        heard = self._zygote.send(wire.FORGET, self.tag) and self._zygote.process.poll() is None
        if heard or self._zygote.owner != os.getpid():
            return
        if sys.platform == "linux":  # the zygote is gone, so its work falls to the host
            from invocant.sandbox.confine import census

            census.kill(self.tag)
        with suppress(OSError):
            scratch.remove(self.scratch)

    def watch(self) -> "socket.socket":
        """A socket for `read_ending`, which becomes readable when the process and its descendants are gone."""
        ours, theirs = socket_pair()
        with theirs:
            self._zygote.send(wire.WAIT, self.tag, theirs.fileno())
        return ours

    def _await_end(self) -> None:
        with self.watch() as watcher, suppress(TimeoutError):
            watcher.settimeout(KEEPER_SECONDS)
            read_ending(watcher)

    def why_dead(self) -> str:
        with self.watch() as watcher:
            watcher.settimeout(2)
            try:
                code, reason = read_ending(watcher)
            except TimeoutError:
                return "a closed connection"
        if reason or code >= 0:
            return reason or f"exit code {code}"
        return f"signal {next((known.name for known in signal.Signals if known == -code), -code)}"


def read_ending(watcher: socket.socket) -> tuple[int, str]:
    """The return code and, if the sandbox was killed for passing a limit, that limit."""
    data = b""
    with suppress(ConnectionError):
        data = watcher.recv(4096)
    ending: tuple[int, str] = marshal.loads(data) if data else (-signal.SIGKILL, "the loss of its parent process")
    return ending


class Zygote:
    def __init__(self, tables: bool) -> None:
        """With `tables` it imports pandas, which saves each fork a second and costs it a few milliseconds."""
        _check_platform()
        self.owner, self.temp = os.getpid(), os.path.realpath(tempfile.gettempdir())
        environment = ENVIRONMENT | {name: os.environ[name] for name in INHERITED if name in os.environ}
        environment["PATH"] = f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin"
        default = describe(Sandbox())
        self._sending = threading.Lock()
        self.socket, theirs = socket_pair()
        arguments = [str(readable.PACKAGE.parent), str(theirs.fileno()), self.temp, str(tables), *default.import_path]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-s", "-c", BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env=environment,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self.canary: Process | None = Process(self, default._replace(canary=True))
        self.spares = [Process(self, default)]

    def take_spare(self, spec: Spec) -> Process | None:
        """A process that was started ahead of time, if one fits. Another is started in its place."""
        found = next((spare for spare in self.spares if spare.spec == spec), None)
        if found:
            self.spares.remove(found)
        elif len(self.spares) == SPARES:
            self.spares.pop(0).close()
        late = found and found.peek() is None and len(self.spares) + 2 <= SPARES
        self.spares += [Process(self, spec) for _ in range(2 if late else 1)]
        return found

    def send(self, action: int, tag: int, *fds: int) -> bool:
        """One small write, which needs no lock. Returns whether the zygote is there to read it."""
        try:
            if fds and AWAIT_RECEIPT:
                return self._deliver(wire.REQUEST.pack(action | wire.ECHO, tag), fds)
            request = wire.REQUEST.pack(action, tag)
            socket.send_fds(self.socket, [request], fds) if fds else self.socket.send(request)
        except OSError:
            return False
        return True

    def _deliver(self, request: bytes, fds: Sequence[int]) -> bool:
        """Send, and wait until the zygote has the descriptors."""
        with self._sending:
            socket.send_fds(self.socket, [request], fds)
            while echo := self.socket.recv(len(request), socket.MSG_WAITALL):
                if echo == request:  # or else it is for a sender that was interrupted
                    return True
        return False

    def last_words(self) -> str:
        try:
            _, errors = self.process.communicate(timeout=0.5)
        except (subprocess.TimeoutExpired, ValueError):  # alive, or another thread has asked
            return ""
        return errors.decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        """The zygote kills every sandbox and removes its scratch folder when this socket closes."""
        for process in self.canary, *self.spares:
            if process:
                process.close()
        self.socket.close()
        if self.process.stderr:
            self.process.stderr.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)


_lock = threading.Lock()
_zygotes: dict[bool, Zygote] = {}  # by `tables`


def describe(sandbox: Sandbox, read: Iterable[Path] = ()) -> Spec:
    system = readable.default_paths(sandbox.network)
    reads = tuple(map(str, sandbox.read + existing_paths("read", read)))
    writes = tuple(map(str, sandbox.write))
    path = readable.import_path(tuple(sys.path), system + reads + writes)
    return Spec(system, reads, writes, sandbox.network, sandbox.subprocess, sandbox.memory, path, LANDLOCK_ABI)


def spawn(sandbox: Sandbox, read: Iterable[Path] = (), tables: bool = False) -> Process:
    """Start a REPL that may also read `read`."""
    return start(describe(sandbox, read), tables=tables)


def start(spec: Spec, streams: Sequence[int] = (), tables: bool = False) -> Process:
    try:
        with _lock:
            zygote, process = _proven_zygote(tables), None
            # A grant is tied to the file that its path names now, so it cannot be made ahead of time.
            if not (spec.read or spec.write or spec.command):
                process = zygote.take_spare(spec)
        if process:
            with suppress(OSError):
                if process.ready().intact():
                    return process
            process.close()
        return _start_afresh(zygote, spec, streams)
    except OSError as error:
        raise _cannot_start(error) from error


def check_system() -> None:
    """The usual reasons why no sandbox can start, which take no process to find."""
    try:
        _check_platform()
        if sys.platform == "linux":
            from invocant.sandbox.confine import linux

            linux.usable_abi(LANDLOCK_ABI)
    except OSError as error:
        raise _cannot_start(error) from error


def _check_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise OSError(f"it needs Linux or macOS, not {sys.platform}")


def _cannot_start(error: OSError) -> SandboxError:
    return SandboxError(
        f"The sandbox could not start: {error}. To run model code with no protection, pass NoSandbox()."
    )


def _start_afresh(zygote: Zygote, spec: Spec, streams: Sequence[int]) -> Process:
    first = Process(zygote, spec, streams).ready()
    if first.pid != wire.KEEPING:
        return first
    try:
        process = Process(zygote, spec._replace(has_keeper=True), streams)
    except BaseException:
        first.close()
        raise
    process.keeper = first
    return process.ready()


def warm(tables: bool) -> None:
    """Start the zygote without waiting for it."""
    with _lock, suppress(OSError):  # `spawn` reports it
        _live_zygote(tables)


def protections() -> dict[str, str]:
    """What holds on this machine. Raises `SandboxError` if the sandbox fails its self-check."""
    spawn(Sandbox()).close()
    if sys.platform != "linux":
        return {"confinement": "Seatbelt", "memory limit": "none", "descendants": "killed unless they detach"}
    from invocant.sandbox.confine import linux

    abi = min(linux.landlock_abi(), LANDLOCK_ABI)
    return {"confinement": f"Landlock ABI {abi} and seccomp", "memory limit": "enforced", "descendants": "killed"}


def _live_zygote(tables: bool) -> Zygote:
    if tables in _zygotes and _zygotes[tables].process.poll() is not None:
        _zygotes.pop(tables).close()
    if tables not in _zygotes:
        _zygotes[tables] = Zygote(tables)
    return _zygotes[tables]


def _proven_zygote(tables: bool) -> Zygote:
    zygote = _live_zygote(tables)
    if zygote.canary:
        try:
            zygote.canary.ready().close()
        except BaseException:
            _zygotes.pop(tables).close()
            raise
        zygote.canary = None
    return zygote


def _receive_now(sock: socket.socket, flags: int = 0) -> bytes | None:
    try:
        return sock.recv(1, flags | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return pair


@atexit.register
def _shut_down() -> None:
    while _zygotes:
        _zygotes.popitem()[1].close()


def _leave_to_parent() -> None:
    """A fork of the host starts its own zygote, and must not end or prolong its parent's."""
    global _lock
    _lock = threading.Lock()
    for zygote in _zygotes.values():
        zygote.socket.close()
        zygote.process.returncode = 0  # not this process's to wait for
    _shut_down()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
