"""The host's line to one REPL, and the clocks that bound everything the REPL does."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from invocant.sandbox import process
from invocant.sandbox.policy import NoSandbox, Sandbox
from invocant.stop import Stop
from invocant.values.channel import ASK, Channel, Handler

TICK = 0.05
GRACE = 2.0  # seconds from the first interrupt to the kill


@dataclass(eq=False, slots=True)
class Clock:
    """Times one question to the REPL. It stands still while the code waits on the host."""

    call: str
    step: int  # -1 if this is not a cell
    limit: float
    stop: Stop
    waits: list[None]  # one item for each request of this call that the host is serving
    output: list[str] = field(default_factory=list)
    used: float = 0.0
    overtime: float = 0.0
    sent: bool = False
    expired: bool = False


class _Thread:
    """What `NoSandbox` has in place of a process."""

    def __init__(self) -> None:
        from invocant.sandbox import entry

        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(True)
        theirs.setblocking(True)
        self._kernel = entry.kernel_for_a_thread(theirs)
        threading.Thread(target=self._kernel.serve, daemon=True).start()

    def interrupt(self) -> None:
        self._kernel.channel.share()

    def kill(self) -> None:
        self._kernel.interrupt_all()

    close = kill

    def why_dead(self) -> str:
        return "a fault"


class Link:
    def __init__(
        self,
        sandbox: Sandbox | NoSandbox,
        read: Iterable[Path],
        tables: bool,
        handle: Handler,
        on_reach: Callable[[int], None] = lambda lane: None,
    ) -> None:
        """`on_reach` is called before the REPL acts on the world by itself, on a thread of this link's own.

        It is given `MAIN` or the native id of the thread that acts. If it raises, the act fails with EPERM.
        """
        self.process = process.spawn(sandbox, read, tables) if isinstance(sandbox, Sandbox) else _Thread()
        self._can_act = isinstance(self.process, _Thread) or self.process.spec.watched
        self._reach = None
        if isinstance(self.process, process.Process) and (notices := self.process.take_notices()):
            from invocant.sandbox.reach import Reach

            try:
                self._reach = Reach(self.process, notices, on_reach)
            except BaseException:
                notices.close()
                self.process.close()
                raise
        self.channel = Channel(self.process.socket, handle, is_host=True)
        self.clocks: set[Clock] = set()
        self.suspects: list[Clock] | None = None  # what was running when the REPL was lost
        _watchdog.add(self)

    def ask(self, lane: int, clock: Clock, op: str, *args: Any) -> list[Any]:
        self.clocks.add(clock)
        try:
            self.channel.send(lane, ASK, op, *args)
            clock.sent = True
            return self.channel.wait(lane)
        finally:
            if self.channel.closed:
                self._note_suspects()
            self.clocks.discard(clock)

    def can_act_unseen(self) -> bool:
        """Whether a cell that runs now could act on the world with no call of `on_reach`."""
        return self._reach.is_open() if self._reach else self._can_act

    def kill(self) -> None:
        self._note_suspects()
        self.process.kill()
        self.channel.shut()

    def settle(self, seconds: float, stop: Stop | None = None) -> None:
        """Wait for the threads that serve this REPL, so that the requests and tool calls in flight are recorded."""
        deadline = time.monotonic() + seconds
        while self.channel.busy and time.monotonic() < deadline:
            stop.sleep(0.002) if stop else time.sleep(0.002)

    def close(self) -> None:
        _watchdog.links.discard(self)
        if self._reach:
            self._reach.close()
        self.channel.close()
        self.process.close()

    def _note_suspects(self) -> None:
        if self.suspects is None:
            self.suspects = [clock for clock in list(self.clocks) if clock.sent and not clock.waits]

    def tick(self, elapsed: float) -> None:
        late = False
        for clock in list(self.clocks):
            running = elapsed * (not clock.waits)
            clock.used += running
            clock.expired |= clock.used > clock.limit
            if clock.expired or clock.stop.error:
                late = True
                clock.overtime += running
                if clock.overtime > GRACE:
                    return self.kill()
                self.channel.nudge("interrupt", clock.call, clock.step)
        return self.process.interrupt() if late else None


class _Watchdog:
    """One thread for all links, which ends when there have been none for a second."""

    def __init__(self) -> None:
        self.links: set[Link] = set()
        self._lock = threading.Lock()
        self._running = False

    def add(self, link: Link) -> None:
        with self._lock:
            self.links.add(link)
            if not self._running:
                threading.Thread(target=self._run, name="invocant-watchdog", daemon=True).start()
                self._running = True

    def _run(self) -> None:
        last = busy = time.monotonic()
        while True:
            time.sleep(TICK)
            now = time.monotonic()
            with self._lock:
                if links := list(self.links):
                    busy = now
                elif now - busy > 1:
                    self._running = False
                    return
            for link in links:
                with suppress(RuntimeError):  # no thread could be started to read the interrupt; the kill follows
                    link.tick(min(now - last, 5 * TICK))  # a suspended machine costs a cell no time
            last = now


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_watchdog).update(vars(_Watchdog())))
