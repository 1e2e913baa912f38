"""What model code runs on: the namespaces, the threads that are in them, and the line to the host."""

import builtins
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from invocant.repl import references
from invocant.repl.output import Descriptors, Output, Stream
from invocant.repl.state import Given, Interrupted, Running, Space, Strand, Turns, current
from invocant.repl.surroundings import Surroundings
from invocant.repl.tools import Tools
from invocant.repl.transfers import Transfers
from invocant.values import codec, exceptions, operators, protocol
from invocant.values.attachments import File, workplace
from invocant.values.channel import MAIN, NOTE, Channel
from invocant.values.history import History
from invocant.values.protocol import A, EffectResult, Question

T = TypeVar("T")


@functools.cache
def own_builtins() -> dict[str, Any]:
    """For a process's only REPL. The zygote makes the copy: in a fork, that would copy the page of each builtin."""
    return dict(vars(builtins))


class Runtime:
    channel: Channel

    def __init__(self, scratch: str | None) -> None:
        """`scratch` is given when the process is ours alone."""
        self.scratch = scratch
        self.surroundings = Surroundings(scratch) if scratch else None
        self.copies = False  # hooks want to see the inputs and results of sub-calls
        self.spaces: dict[str, Space] = {}
        self.exposed: dict[int, Running] = {}  # threads that are in model code, where an interrupt is safe
        self.large: dict[tuple[int, str], tuple[Any, bytes]] = {}  # by journal entry and name: value and digest
        self.tools = Tools(self)
        self.files = Transfers(self)
        self.resolve = functools.partial(references.resolve, self)
        self.stdout = Stream(self.write)
        self.builtins = own_builtins() if scratch else dict(vars(builtins))
        self.builtins |= {kind.__name__: kind for kind in exceptions.NAMED}
        self.builtins |= self.tools.builtins() | {"File": File}
        self.builtins["notes"] = ""  # so that `notes += ...` works the first time
        if scratch:
            workplace.folder = scratch
        else:
            self.builtins["print"] = functools.partial(print, file=self.stdout)
        self._thread = threading.get_ident()  # that serves the main lane
        self._descriptors = Descriptors() if scratch else None

    def new_space(self, call: str, first_turn: int) -> Space:
        names: dict[str, Any] = {"__builtins__": self.builtins, "__name__": "__main__"}
        output = Output(lambda text: self.tell(protocol.Printed(call, text)))
        space = self.spaces[call] = Space(call, Given({}, {}), names, output, first_turn, first_turn)
        names["__history__"] = History(source=Turns(self, call, first_turn, first_turn, space))
        return space

    def history(self, call: str, first: int, last: int) -> History:
        return History(source=Turns(self, call, first, last))

    def strand(self) -> Strand:
        """This thread's strand. If we did not see it start, it belongs to the call whose code it runs, or the root."""
        if strand := current.get():
            return strand
        running = {id(frame.f_globals) for frame, _ in traceback.walk_stack(sys._getframe())}
        cells = [space.cell for space in list(self.spaces.values()) if space.cell]
        if not cells:
            raise RuntimeError("no cell is running")
        return Strand(next((cell for cell in reversed(cells) if id(cell.space.names) in running), cells[0])).fork()

    def request(self, question: Question[A]) -> A:
        # The operating system names a thread by its native id when it tells the host of an act.
        lane = MAIN if threading.get_ident() == self._thread else threading.get_native_id()
        return question.answer(*self._shielded(self.channel.ask, lane, question.op, *question.fields()))  # type: ignore[return-value]

    def request_effect(self, kind: type[protocol.EffectRequest], *fields: Any) -> EffectResult:
        """Ask for a tool call or a sub-call of the cell that this thread is in."""
        strand = self.strand()
        cell = strand.cell
        if cell.before_effect and operators.BUILD not in fields:  # making a record is only validation
            cell.before_effect()
        self.send_readings(cell)
        result = self.request(kind(cell.space.id, cell.step, not strand.name, *fields))
        if result.status == protocol.STOP.status:
            cell.interrupted = True
            raise Interrupted
        return result

    def tell(self, note: protocol.Note) -> None:
        self._shielded(self.channel.send, MAIN, NOTE, note.op, *note.fields())

    def mark_unrepeatable(self, cell: Running) -> None:
        if not cell.unrepeatable:
            cell.unrepeatable = True
            self.request(protocol.Unrepeatable(cell.space.id, cell.step))

    def send_readings(self, cell: Running) -> None:
        if cell.readings:
            readings, cell.readings = cell.readings, []
            self.tell(protocol.ReadClocks(cell.space.id, cell.step, codec.encode(readings, references.refer)))

    def write(self, text: str) -> None:
        if current.get() or any(space.cell for space in list(self.spaces.values())):
            self.strand().cell.space.output.write(self._written_by_c() + text)

    def _written_by_c(self) -> str:
        return self._descriptors.drain() if self._descriptors else ""

    def _shielded(self, function: Callable[..., T], *args: Any) -> T:
        """An interrupt in the middle of a frame would break the channel, so it waits until afterwards."""
        thread = threading.get_ident()
        cell = self.exposed.pop(thread, None)
        try:
            return function(*args)
        finally:
            if cell:
                self.exposed[thread] = cell
