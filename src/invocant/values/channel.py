"""One socket, many conversations.

A lane is one logical thread that crosses the socket. While a side waits for an answer on a lane, it serves the
questions that arrive on that lane, so a sub-call nests in its parent's stack on both sides.
"""

import _thread
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn, Protocol

import msgpack

from invocant.values.protocol import NOTES

ASK, ANSWER, NOTE = range(3)
MAIN = 0
MAX_FRAME = 2**30 + 2**20
MAX_LANES, MAX_IDLE = 5_000, 64
_LENGTH = struct.Struct("<I")

Handler = Callable[[int, str, list[Any]], Any]
Question = tuple[int, str, list[Any]]


class Closed(BaseException):
    """The other side is gone, or broke the protocol. Not an `Exception`, so that hooks let it through."""


class Waiter(Protocol):
    """A thread that has other work to do while it waits on the main lane."""

    def serve_until(self, is_over: Callable[[], object]) -> None: ...

    def wake(self) -> None: ...

    def pause(self, seconds: float) -> None: ...


class _WaitersInbox(deque[list[Any] | None]):
    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter

    def empty(self) -> bool:
        return not self

    def put(self, frame: list[Any] | None) -> None:
        self.append(frame)
        self._waiter.wake()

    def get(self) -> list[Any] | None:
        if not self:
            self._waiter.serve_until(self.__len__)
        return self.popleft()


def _flat(items: list[Any]) -> list[Any]:
    if list in map(type, items):
        raise ValueError("nested list")
    return items


class Channel:
    def __init__(self, sock: socket.socket, handle: Handler, *, is_host: bool, waiter: Waiter | None = None) -> None:
        self.closed = False
        self.fault = ""  # how the other side broke the protocol, if it did
        self.busy: set[object] = set()  # one item for each thread that is serving a lane
        self._idle: list[SimpleQueue[Question | None]] = []  # where each of the other threads waits for one
        self._all_read = False  # so no thread will be given another lane
        self._socket, self._handle, self._is_host = sock, handle, is_host
        self._file = sock.makefile("rb", buffering=2**16)
        self._sending, self._reading, self._shared = threading.Lock(), threading.Lock(), threading.Lock()
        main = _WaitersInbox(waiter) if waiter else SimpleQueue[list[Any] | None]()
        self._inboxes = {MAIN: main}
        # The host takes only short, flat frames: unpacking one costs no more than its size.
        self._bounds = {"max_array_len": 16, "max_map_len": 0, "list_hook": _flat} if is_host else {}

    @property
    def is_shared(self) -> bool:
        """Whether there may be other lanes than the main one."""
        return self._shared.locked()

    def ask(self, lane: int, op: str, *args: Any) -> list[Any]:
        if new := lane not in self._inboxes:
            self._inboxes[lane] = SimpleQueue()
            self.share()
        try:
            self.send(lane, ASK, op, *args)
            return self.wait(lane)
        finally:
            if new:
                del self._inboxes[lane]

    def wait(self, lane: int) -> list[Any]:
        """Serve questions on this lane until its answer comes."""
        while True:
            _, kind, _, op, *args = self._receive(lane)
            if kind == ANSWER:
                return args
            self.send(lane, ANSWER, op, *self._handle(lane, op, args))

    def send(self, lane: int, kind: int, op: str, *args: Any) -> None:
        data = self._pack(lane, kind, op, *args)
        try:
            with self._sending:
                self._socket.sendall(data)
        except OSError:
            self.fail()

    def nudge(self, op: str, *args: Any) -> None:
        """Send a short note if that can be done without waiting."""
        if self._sending.acquire(blocking=False):
            with suppress(OSError):
                self._socket.send(self._pack(MAIN, NOTE, op, *args), socket.MSG_DONTWAIT)
            self._sending.release()

    def share(self) -> None:
        """Start the reader thread. Until then the main lane reads for itself, which saves a thread switch a frame."""
        if self._shared.acquire(blocking=False):
            _thread.start_new_thread(self._read_for_all, ())

    def shut(self) -> None:
        """Make every waiter raise `Closed`."""
        self.closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for inbox in list(self._inboxes.values()):
            inbox.put(None)

    def fail(self, fault: str = "") -> NoReturn:
        self.fault = self.fault or fault
        self.shut()
        raise Closed

    def close(self) -> None:
        self.shut()
        with self._reading:  # so that nothing more is handled
            self._file.close()
        self._socket.close()

    def _pack(self, lane: int, kind: int, op: str, *args: Any) -> bytes:
        threaded = not self._is_host and _thread._count() > 0
        body: bytes = msgpack.packb((lane, kind, threaded, op, *args), unicode_errors="surrogatepass", buf_size=1024)
        return _LENGTH.pack(len(body)) + body

    def _receive(self, lane: int) -> list[Any]:
        inbox = self._inboxes[lane]
        while inbox.empty() and not self._shared.locked() and self._reading.acquire(blocking=False):
            try:
                self._route()
            finally:
                self._reading.release()
        frame = None if self.closed and inbox.empty() else inbox.get()
        if frame is None:
            raise Closed
        return frame

    def _read_for_all(self) -> None:
        try:
            with suppress(Closed), self._reading:
                while True:
                    self._route()
        finally:
            self.shut()
            self._all_read = True
            for desk in self._idle.copy():
                desk.put(None)

    def _route(self) -> None:
        frame = self._read()
        lane, kind, threaded, op = frame[:4]
        if threaded or lane != MAIN:
            self.share()
        if (kind == NOTE) != (op in NOTES):
            self.fail("a malformed message")
        elif kind == NOTE:
            self._handle(lane, op, frame[4:])
        elif (inbox := self._inboxes.get(lane)) is not None and inbox.empty():
            inbox.put(frame)
        elif inbox is None and kind == ASK and len(self._inboxes) < MAX_LANES:
            self._inboxes[lane] = SimpleQueue()
            self._assign((lane, op, frame[4:]))
        else:
            self.fail("a message out of turn, or too many at once")

    def _read(self) -> list[Any]:
        try:
            (size,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
            if size > MAX_FRAME:
                self.fail("an oversized message")
            body = self._file.read(size)
        except (OSError, ValueError, struct.error):
            self.fail()
        if len(body) < size:
            self.fail()
        try:
            frame = msgpack.unpackb(body, unicode_errors="surrogatepass", **self._bounds)
        except (ValueError, TypeError, msgpack.UnpackException):
            frame = None
        if type(frame) is not list or list(map(type, frame[:4])) != [int, int, bool, str]:
            self.fail("a malformed message")
        return frame

    def _assign(self, question: Question) -> None:
        """Threads are reused, since starting one costs more than a tool call."""
        if self._idle:
            desk = self._idle.pop()
        else:
            desk = SimpleQueue()
            threading.Thread(target=self._work, args=(desk,), daemon=True).start()
        self.busy.add(desk)
        desk.put(question)

    def _work(self, desk: SimpleQueue[Question | None]) -> None:
        while question := desk.get():
            try:
                self._serve(*question)
            except Closed:
                self.shut()
            finally:
                self.busy.discard(desk)
            del question
            if len(self._idle) >= MAX_IDLE:
                return
            self._idle.append(desk)
            if self._all_read:
                return

    def _serve(self, lane: int, op: str, args: list[Any]) -> None:
        answer = self._handle(lane, op, args)
        del self._inboxes[lane]  # first, because the lane may ask again at once
        self.send(lane, ANSWER, op, *answer)
