"""A small, clean process that forks each sandbox, and ends them all when the host ends.

It has one thread and reaps its own children, so a pid that it holds cannot have been reused.
"""

import gc
import importlib
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .. import entry
from . import child, scratch, spec

if sys.platform == "linux":
    from . import acts, broker, census, linux

PATROL_SECONDS = 0.1
PRELOAD_AFTER = 8  # forks; a short script would not earn the time back


class Family:
    """A sandbox process and its descendants."""

    def __init__(self, tag: int, pid: int, forks: bool) -> None:
        self.tag, self.pid, self.forks = tag, pid, forks
        self.broker: broker.Broker | None = None
        self.memory: int | None = None
        self.code: int | None = None
        self.reason = ""  # why the zygote killed it
        self.killed = False
        self.waiters: list[int] = []


class Zygote:
    def __init__(self, host: socket.socket, temp: str) -> None:
        self.host, self.temp, self.host_pid = host, temp, os.getppid()
        self.serving = True
        self.started = 0
        self.trees: dict[int, Family] = {}  # by tag, until the host forgets them
        self.running: dict[int, Family] = {}  # by pid
        self.ending: set[Family] = set()  # reaped, but descendants may remain
        self.pool, self.gauge = scratch.Pool(), scratch.Gauge(temp)
        self.poll = select.poll()
        self.handlers: dict[int, Callable[[], object]] = {}
        self.reports, self.reporter = socket.socketpair(type=socket.SOCK_DGRAM)
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "serving", False))
        self.watch(host.fileno(), self.obey)
        self.watch(self.reports.fileno(), self.adopt)
        self.watch(self.signals, self.reap)

    def watch(self, fd: int, handler: Callable[[], object]) -> None:
        self.handlers[fd] = handler
        self.poll.register(fd, select.POLLIN)

    def unwatch(self, fd: int) -> None:
        if self.handlers.pop(fd, None):
            self.poll.unregister(fd)

    def serve(self) -> None:
        patrol_at = 0.0
        try:
            # The parent check covers a fork of the host that keeps the socket open.
            while self.serving and os.getppid() == self.host_pid:
                self.step()
                if sys.platform == "linux" and time.monotonic() > patrol_at:
                    self.patrol()
                    patrol_at = time.monotonic() + PATROL_SECONDS
        finally:
            self.unwatch(self.host.fileno())
            for tree in self.running.values():
                self.kill(tree)
            while self.running or self.ending:
                self.step()
            for folder in self.pool.folders:
                discard(folder)
            with suppress(ChildProcessError):
                while True:
                    os.wait()  # for those that remove scratch folders

    def step(self) -> None:
        ready = [(fd, events, self.handlers[fd]) for fd, events in self.poll.poll(PATROL_SECONDS * 1000)]
        for fd, events, handler in ready:
            if self.handlers.get(fd) is not handler:  # closed earlier in this step
                continue
            if events & select.POLLIN or fd == self.host.fileno():
                handler()
            else:
                self.unwatch(fd)
        for tree in list(self.ending):
            if not self.kill(tree):
                self.finish(tree)

    def obey(self) -> None:
        request, fds, _, _ = socket.recv_fds(self.host, spec.REQUEST.size, 4)
        if not request:
            self.serving = False
            return
        action, tag = spec.REQUEST.unpack(request)
        if action & spec.ECHO:
            action -= spec.ECHO
            with suppress(OSError):
                self.host.send(request, socket.MSG_DONTWAIT)
        if action in (spec.START, spec.START_TREE) and fds:
            self.start(tag, fds, forks=action == spec.START_TREE)
        elif tree := self.trees.get(tag):
            if action == spec.WAIT:
                tree.waiters.extend(map(os.dup, fds))
                if tree.code is not None and tree not in self.ending:
                    self.tell(tree)
            elif tree.code is None and action == spec.INTERRUPT:
                os.kill(tree.pid, signal.SIGUSR1)
            elif tree.code is None:
                self.kill(tree)
            if action == spec.FORGET:
                del self.trees[tag]
        for fd in fds:
            os.close(fd)

    def start(self, tag: int, fds: list[int], forks: bool) -> None:
        folder = spec.scratch_path(self.temp, tag)
        try:
            self.pool.make(folder)
            pid = fork(partial(child.run, tag, folder, fds, self.reporter))
        except OSError as error:
            child.refuse(fds[0], error)
            with suppress(OSError):
                os.rmdir(folder)
        else:
            self.trees[tag] = self.running[pid] = Family(tag, pid, forks)
            self.started += 1
            if self.started == PRELOAD_AFTER:
                preload(entry.CHECKPOINTS)  # most of the work of a session's message
                if sys.platform == "linux":
                    linux.prepare_for_many()

    def adopt(self) -> None:
        """Take over the seccomp listener of a process that has just confined itself."""
        report, fds, flags, _ = socket.recv_fds(self.reports, 1 << 18, 2)
        tag, grants, folder, memory = marshal.loads(report)
        tree = self.trees.get(tag)
        if not tree or tree.killed or not fds or flags & socket.MSG_CTRUNC:  # the last: out of descriptors
            for fd in fds:
                os.close(fd)
            return
        tree.memory = memory
        tree.broker = broker.Broker(tag, acts.Writable(grants, folder), *fds)
        self.watch(tree.broker.listener, tree.broker.hear_sandbox)
        if tree.broker.host:
            self.watch(tree.broker.host.fileno(), partial(self.hear_host, tree))

    def hear_host(self, tree: Family) -> None:
        if tree.broker and not tree.broker.hear_host():
            self.kill(tree)

    def patrol(self) -> None:
        trees = [tree for tree in self.running.values() if not tree.killed]
        found = census.by_tag() if any(tree.forks for tree in trees) else {}
        filling = self.gauge.is_due()
        for tree in trees:
            tree.reason = census.excess(found.get(tree.tag, [tree.pid]), tree.memory if tree.forks else None)
            if filling and tree.memory and scratch.size(spec.scratch_path(self.temp, tree.tag)) > 2 * tree.memory:
                tree.reason = "the limit on files in its working directory"
            if tree.reason:
                self.kill(tree)

    def kill(self, tree: Family) -> bool:
        """Returns whether any process was left to kill."""
        if tree.code is None:
            os.kill(tree.pid, signal.SIGKILL)
        if tree.broker:
            self.unwatch(tree.broker.listener)
            if tree.broker.host:
                self.unwatch(tree.broker.host.fileno())
            tree.broker.close()
            tree.broker = None
        if tree.forks and not tree.killed:
            with suppress(OSError):
                os.killpg(tree.pid, signal.SIGKILL)
        tree.killed = True
        return sys.platform == "linux" and tree.forks and census.kill(tree.tag)

    def reap(self) -> None:
        os.read(self.signals, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if tree := self.running.pop(ended[0], None):
                    tree.code = os.waitstatus_to_exitcode(ended[1])
                    self.ending.add(tree)

    def finish(self, tree: Family) -> None:
        self.ending.remove(tree)
        self.tell(tree)
        folder = spec.scratch_path(self.temp, tree.tag)
        if not self.pool.keep(folder):
            discard(folder)

    def tell(self, tree: Family) -> None:
        while tree.waiters:
            with suppress(OSError), open(tree.waiters.pop(), "wb") as waiter:
                waiter.write(marshal.dumps((tree.code, tree.reason)))


def preload(module: str) -> None:
    with suppress(Exception):  # a sandbox that needs it tries again, and reports it
        importlib.import_module(module)
    gc.freeze()


def discard(folder: str) -> None:
    """Remove a scratch folder in a process of its own, as that may take long."""

    def sweep() -> None:
        child.isolate([], keep=[])
        scratch.remove(folder)

    with suppress(OSError):
        fork(sweep)


def fork(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def main(fd: int, temp: str, tables: bool) -> None:
    sys.argv[:] = [""]
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until the REPL has its handler
    with suppress(ValueError, OSError):  # a few descriptors for each sandbox
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
    child.prepare()
    if tables and sys.platform == "linux":  # the system libraries of macOS do not survive a fork
        preload("pandas")
    zygote = Zygote(socket.socket(fileno=fd), temp)
    gc.freeze()  # or a fork's first collection would copy every page
    gc.enable()
    zygote.serve()
    os._exit(0)
