"""The host's line to one REPL, and the clocks that bound everything the REPL does."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from msgspec import Struct, field

from invocant.sandbox.backend import Backend, OnReach
from invocant.stop import Stop
from invocant.values import protocol
from invocant.values.channel import ASK, Channel, Waiter
from invocant.values.protocol import A, Packet, Question

TICK = 0.05
GRACE = 2.0  # seconds from the first interrupt to the kill
NO_CELL = -1  # the step of a question that runs none

Handler = Callable[[int, Packet], Packet | None]
"""Gets a lane and a message from the REPL, and gives the answer if it is a question."""


class Abort(Exception):
    """A `Handler` raises this to end the REPL. The message says how that broke the protocol, if it did."""


class Waits:
    """Counts a call's requests that the host is serving, each for the length of a `with` block."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            self.count += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self.count -= 1


class Clock(Struct, eq=False):
    """Times one question to the REPL. It stands still while the code waits on the host."""

    call: str
    step: int
    limit: float
    stop: Stop
    waits: Waits
    output: list[str] = field(default_factory=list)
    used: float = 0.0
    overtime: float = 0.0
    sent: bool = False
    expired: bool = False


class Link:
    def __init__(
        self,
        backend: Backend,
        read: Iterable[Path],
        tables: bool,
        handle: Handler,
        on_reach: OnReach,
        waiter: Waiter | None = None,
    ) -> None:
        self._repl = backend.start(read, tables, on_reach)
        self._handle: Handler | None = handle
        self.channel = Channel(self._repl.socket, self._receive, is_host=True, waiter=waiter)
        self._pause = waiter.pause if waiter else time.sleep
        self.scratch = self._repl.scratch
        self.clocks: set[Clock] = set()
        self.suspects: list[Clock] | None = None  # what was running when the REPL was lost
        _watchdog.add(self)

    def ask(self, lane: int, clock: Clock, question: Question[A], after: protocol.Open | None = None) -> A:
        sent = protocol.OpenFirst(after.fields(), question.op, question.fields()) if after else question
        self.clocks.add(clock)
        try:
            self.channel.send(lane, ASK, sent.op, *sent.fields())
            clock.sent = True
            return cast(A, self._checked(question.answer, self.channel.wait(lane)))
        finally:
            if self.channel.closed:
                self._note_suspects()
            self.clocks.discard(clock)

    def nudge(self, note: protocol.Note) -> None:
        """Send a note if that can be done without waiting."""
        self.channel.nudge(note.op, *note.fields())

    def can_act_unseen(self) -> bool:
        return self._repl.can_act_unseen()

    def why_dead(self) -> str:
        return self.channel.fault or self._repl.why_dead()

    def kill(self) -> None:
        self._note_suspects()
        self._repl.kill()
        self.channel.shut()

    def settle(self, seconds: float, stop: Stop | None = None) -> None:
        """Wait for the threads that serve this REPL, so that the requests and tool calls in flight are recorded."""
        deadline = time.monotonic() + seconds
        while self.channel.busy and time.monotonic() < deadline:
            self._pause(0.002)
            if stop:
                stop.check()

    def close(self) -> None:
        _watchdog.links.discard(self)
        self.channel.close()
        self._repl.close()
        self._handle = None  # it leads to the call's inputs, which the cycle with the channel would keep in memory

    def tick(self, elapsed: float) -> None:
        is_late = False
        for clock in list(self.clocks):
            running = 0.0 if clock.waits.count else elapsed
            clock.used += running
            clock.expired |= clock.used > clock.limit
            if clock.expired or clock.stop.error:
                is_late = True
                clock.overtime += running
                if clock.overtime > GRACE:
                    self.kill()
                    return
                self.nudge(protocol.Interrupt(clock.call, clock.step))
        if is_late:
            self._repl.interrupt()

    def _receive(self, lane: int, op: str, fields: list[Any]) -> tuple[Any, ...]:
        message = self._checked(protocol.FROM_SANDBOX.get(op), fields)
        if not (handle := self._handle):
            self.channel.fail()
        try:
            answer = handle(lane, message)
        except Abort as fault:
            self.channel.fail(str(fault))
        return answer.fields() if answer else ()

    def _checked(self, kind: type[Packet] | None, fields: list[Any]) -> Packet:
        if not kind:
            self.channel.fail("a malformed message")
        try:
            return kind.checked(fields)
        except ValueError:
            self.channel.fail("a malformed message")

    def _note_suspects(self) -> None:
        if self.suspects is None:
            self.suspects = [clock for clock in list(self.clocks) if clock.sent and not clock.waits.count]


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
