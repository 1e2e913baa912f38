"""The REPL: keeps one namespace for each call, and does what the host asks."""

import builtins
import contextvars
import ctypes
import functools
import hashlib
import linecache
import os
import socket
import sys
import threading
import traceback
from collections.abc import Awaitable
from contextlib import suppress
from types import FunctionType
from typing import TYPE_CHECKING, Any

from invocant.repl import calls, closing, determinism, references
from invocant.repl.cell import PREFIX, build, explain, message_of
from invocant.repl.output import OUT_OF_MEMORY, Descriptors, Output, Stream
from invocant.repl.state import Given, Interrupted, Running, Space, Strand, Turns, current
from invocant.repl.surroundings import Surroundings
from invocant.repl.tools import Tools
from invocant.values import codec, exceptions, returns
from invocant.values.channel import MAIN, NOTE, Channel, Closed
from invocant.values.history import History
from invocant.values.preview import preview, signature

if TYPE_CHECKING:
    from pathlib import Path

LARGE = 16_384  # an input of this many bytes is not copied into checkpoints


class Kernel:
    def __init__(self, sock: socket.socket, scratch: str | None = None) -> None:
        """`scratch` is given when the process is ours alone."""
        self.channel = Channel(sock, self._handle, is_host=False)
        self.scratch = scratch
        self.copies = False  # hooks want to see the inputs and results of sub-calls
        self.spaces: dict[str, Space] = {}
        self.exposed: dict[int, Running] = {}  # threads that are in model code, where an interrupt is safe
        self.large: dict[tuple[int, str], tuple[Any, bytes]] = {}  # by journal entry and name: value and digest
        self._thread = threading.get_ident()
        self.tools = Tools(self)
        self.surroundings = Surroundings(scratch) if scratch else None
        self._descriptors = Descriptors() if scratch else None
        self._calls = calls.Calls(self)
        self.resolve = functools.partial(references.resolve, self)
        self.stdout = Stream(self._write)
        self.builtins: dict[str, Any] = vars(builtins) | {kind.__name__: kind for kind in exceptions.NAMED}
        self.builtins.update(invoke=self._calls.invoke, invoke_many=self._calls.invoke_many, help=self._help)
        self.builtins.update(scope=calls.scope, Budget=calls.Budget, Limits=calls.Limits)
        self.builtins.update(__hand_over__=self._calls.hand_over, **self.tools.builtins())
        if not scratch:
            self.builtins["print"] = functools.partial(print, file=self.stdout)

    def serve(self) -> None:
        self._thread = threading.get_ident()
        try:
            with suppress(Closed):
                self.channel.wait(MAIN)
        finally:
            self.channel.close()
            for name in [name for name in list(linecache.cache) if name.startswith(PREFIX)]:
                linecache.cache.pop(name, None)

    def _handle(self, lane: int, op: str, args: list[Any]) -> Any:
        try:
            return getattr(self, f"_on_{op}")(*args)
        except Closed:
            raise
        except BaseException as error:
            # Our own state is now in doubt, and this must not look like an error of the model code above.
            if self.scratch:
                os._exit(OUT_OF_MEMORY if isinstance(error, MemoryError) else 1)
            self.channel.fail()

    # What the host asks.

    def _on_setup(self, seed: bytes, copies: bool) -> None:
        self.copies = copies
        if self.scratch:
            determinism.begin(seed)

    def _on_open(self, call: str, token: int, entry: int, turn: int, how: dict[str, Any]) -> tuple[str | None]:
        """Start a call, a hand-over or a message, and answer with what went wrong, if anything."""
        values, problem = {}, None
        for name, data in how["inputs"].items():
            try:
                values[name] = codec.decode(data, self.resolve)
            except (Exception, MemoryError) as error:
                return (f"The input `{name}` cannot be loaded in the sandbox: {explain(error)}",)
            if len(data) > LARGE and not token:
                self.large[entry, name] = values[name], hashlib.sha256(data).digest()
        space = self.spaces.get(call)
        parent = self._calls.pending.get(token)
        if how["form"] == "handover" and space:
            given = space.result
            if not isinstance(given, Given):
                given = Given({}, space.given.scope, space.given.returns)
                problem = "The inputs of this call did not survive a restart."
        else:
            above = parent or Given({}, space.given.scope if space else {})
            kept = {name: value for name, value in (above.scope | above.inputs).items() if name not in how["drop"]}
            inputs = kept | values
            scope = {name: inputs[name] for name in (*above.scope, *how["scope"]) if name in inputs}
            given = Given(inputs if parent else values, scope, above.returns)
        if how["form"] != "message" or not space:
            if space:  # its history is complete, and no longer holds the caller's variables in memory
                space.turns, space.result, space.names, space.given, space.cell = turn, None, {}, Given({}, {}), None
            space = self.new_space(call, turn)
        if parent:
            parent.spaces[call] = space
        types = codec.decode(how["types"], self.resolve) if how["types"] else []
        types += [] if given.returns is None else returns.named_types(given.returns)
        inputs = given.scope | given.inputs
        space.given = given
        fresh = values if how["form"] == "message" else inputs  # a message leaves other variables as they are
        space.names |= {kind.__name__: kind for kind in types} | fresh | {"__inputs__": inputs}
        return (problem,)

    def _on_open_then(self, opening: list[Any], op: str, *args: Any) -> Any:
        self._on_open(*opening)
        return getattr(self, f"_on_{op}")(*args)

    def new_space(self, call: str, first_turn: int) -> Space:
        names: dict[str, Any] = {"__builtins__": self.builtins, "__name__": "__main__"}
        output = Output(lambda text: self._shielded(self.channel.send, MAIN, NOTE, "output", call, text))
        space = self.spaces[call] = Space(call, Given({}, {}), names, output, first_turn, first_turn)
        names["__history__"] = History(source=Turns(self, call, first_turn, first_turn, space))
        return space

    def _on_run(self, call: str, step: int, source: str, turn: int, how: dict[str, Any]) -> tuple[Any, ...]:
        """Answers with a status, its text, an encoded value, whether threads ran, and whether any still does."""
        space = self.spaces[call]
        tapes = {name: readings[::-1] for name, readings in how["tapes"].items()}
        cell = space.cell = Running(self, space, step, how["seed"], tapes, how["may_hand_over"])
        space.turns = turn
        if how["copy"] == "yes":  # the root
            self._calls.digests = calls.Digests()
        outer = current.get()
        strand = Strand(cell, depth=outer.depth + 1 if outer else 0)
        answer: tuple[str, str, bytes | None]
        try:
            answer = contextvars.Context().run(strand.run, self._execute, cell, source, how["copy"])
        except Closed:
            raise
        except Interrupted as error:
            answer = "failed", explain(error), None
        except BaseException as error:
            if isinstance(error, MemoryError):
                bytes(2**26)  # Still no room? Then start afresh, without this cell.
            if isinstance(error, exceptions.GiveUp) and not isinstance(error, exceptions.CallFailed):
                answer = "gave_up", strand.run(message_of, error), None
            else:
                answer = "failed", strand.run(explain, error), None
        self._send_readings(cell)
        if self._descriptors:
            space.output.write(self._descriptors.drain())
        space.output.finish()
        return *answer, cell.threaded, cell in self.exposed.copy().values()

    def _execute(self, cell: Running, source: str, copy: str) -> tuple[str, str, bytes | None]:
        space = cell.space
        value: Any
        if self.surroundings:
            source = self.surroundings.here(source)
        if isinstance(result := FunctionType(build(source)[0], space.names)(), Awaitable):
            import asyncio

            result = asyncio.run(result)  # type: ignore[arg-type]
        status, value = result or ("done", None)
        self.tools.check_copies()
        if status == "done":
            if value is not None:
                self._write(f"{value!r}\n")
            return status, "", None
        space.result = value
        if status == "handover":
            return status, "", calls.announce(value)
        try:
            if space.given.returns is not None:
                space.result = returns.coerce(space.given.returns, value)
            wanted, on_path = copy != "no" or cell.outside, self._lasting if copy == "yes" else None
            encoded = codec.encode(space.result, references.refer, on_path=on_path) if wanted else None
            return status, preview(space.result), encoded
        except returns.Mismatch as error:
            return "mismatch", str(error), None
        except codec.Untransferable as error:
            return ("mismatch", str(error), None) if copy == "yes" else (status, preview(space.result), None)

    def _lasting(self, path: "Path") -> "Path":
        if self.scratch and os.path.exists(path) and os.path.abspath(path).startswith(self.scratch + os.sep):
            raise codec.Untransferable(f"{path.name} is in your private working directory. Give its content")
        return path

    def _on_forget(self, call: str, source: str) -> tuple[str]:
        """Drop the variables that this source binds, except inputs, and answer with the names that it binds."""
        space = self.spaces[call]
        try:
            names = build(source)[1]
        except (SyntaxError, ValueError, RecursionError):
            names = set()
        for name in names - space.given.inputs.keys() - space.given.scope.keys():
            space.names.pop(name, None)
        return (", ".join(sorted(names)),)

    def _on_variables(self, call: str) -> tuple[str]:
        names = [(name, value) for name, value in list(self.spaces[call].names.items()) if not name.startswith("__")]
        return (", ".join(f"{name} ({type(value).__name__})" for name, value in names),)

    def _on_save(self, call: str) -> tuple[bytes, str]:
        from invocant.repl import checkpoint

        return checkpoint.save(self, self.spaces[call])

    def _on_restore(self, call: str, data: bytes) -> tuple[str, str, str]:
        from invocant.repl import checkpoint

        losses = checkpoint.restore(self, call, data)
        return ", ".join(losses.lost), ", ".join(losses.parked), ", ".join(losses.back)

    def _on_give(self, call: str, name: str, data: bytes) -> tuple[bool]:
        """Set an input as it was first given. Answers whether that worked."""
        space = self.spaces[call]
        try:
            space.names[name] = space.given.inputs[name] = codec.decode(data, self.resolve)
        except Exception:
            return (False,)
        space.names["__inputs__"] = space.given.scope | space.given.inputs
        return (True,)

    def _on_flush(self) -> tuple[str]:
        return (closing.flush_files(),)

    def _on_wind_down(self) -> tuple[()]:
        if self.scratch:
            closing.wind_down()
        return ()

    def _on_close_files(self) -> tuple[str]:
        namespaces = [space.names for space in list(self.spaces.values())]
        if self.scratch:
            return (closing.close_files(namespaces),)
        for names in namespaces:  # the host's own files are not ours to flush
            names.clear()
        return ("",)

    def _on_interrupt(self, call: str, step: int) -> None:
        cell = space.cell if (space := self.spaces.get(call)) else None
        if cell and cell.step == step:
            cell.interrupted = True
            for thread, running in list(self.exposed.items()):
                if running is cell and not (self.scratch and thread == self._thread):
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Interrupted))

    def interrupt_all(self) -> None:
        for cell in set(self.exposed.copy().values()):
            self._on_interrupt(cell.space.id, cell.step)

    def on_signal(self, *_: object) -> None:
        """The host has sent an `interrupt`, which nobody may be reading."""
        self.channel.share()
        determinism.real_sleep(0.005)
        if (cell := self.exposed.get(self._thread)) and cell.interrupted:
            raise Interrupted

    # What model code asks.

    def strand(self) -> Strand:
        """This thread's strand. If we did not see it start, it belongs to the call whose code it runs, or the root."""
        if strand := current.get():
            return strand
        running = {id(frame.f_globals) for frame, _ in traceback.walk_stack(sys._getframe())}
        cells = [space.cell for space in list(self.spaces.values()) if space.cell]
        if not cells:
            raise RuntimeError("no cell is running")
        return Strand(next((cell for cell in reversed(cells) if id(cell.space.names) in running), cells[0])).fork()

    def ask(self, op: str, *args: Any) -> list[Any]:
        # The kernel names a thread by its native id when it tells the host of an act.
        lane = MAIN if threading.get_ident() == self._thread else threading.get_native_id()
        return self._shielded(self.channel.ask, lane, op, *args)  # type: ignore[no-any-return]

    def ask_for_cell(self, op: str, *args: Any) -> list[Any]:
        strand = self.strand()
        cell = strand.cell
        self._send_readings(cell)
        answer = self.ask(op, cell.space.id, cell.step, not strand.name, *args)
        if answer[0] == "stop":
            cell.interrupted = True
            raise Interrupted
        return answer

    def history(self, call: str, first: int, last: int) -> History:
        return History(source=Turns(self, call, first, last))

    def mark_outside(self, cell: Running) -> None:
        if not cell.outside:
            cell.outside = True
            self.ask("outside", cell.space.id, cell.step)

    def _send_readings(self, cell: Running) -> None:
        if cell.readings:
            readings, cell.readings = cell.readings, []
            data = codec.encode(readings, references.refer)
            self._shielded(self.channel.send, MAIN, NOTE, "clock", cell.space.id, cell.step, data)

    def _shielded(self, function: Any, *args: Any) -> Any:
        """An interrupt in the middle of a frame would break the channel, so it waits until afterwards."""
        thread = threading.get_ident()
        cell = self.exposed.pop(thread, None)
        try:
            return function(*args)
        finally:
            if cell:
                self.exposed[thread] = cell

    def _write(self, text: str) -> None:
        if current.get() or any(space.cell for space in list(self.spaces.values())):
            self.strand().cell.space.output.write((self._descriptors.drain() if self._descriptors else "") + text)

    def _help(self, subject: Any) -> None:
        """Print the signature and documentation of a function or object."""
        if isinstance(subject, references.Reference):
            self._write(self.tools.describe(subject, full=True) + "\n")
        elif isinstance(subject, FunctionType):
            self._write(signature(subject, subject.__name__) + "\n")
        else:
            import pydoc

            self._write(pydoc.plain(pydoc.render_doc(subject)))
