"""What the sandbox asks of the host. Tool calls and sub-calls are answered from the record if it has them."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from invocant.core.frame import Frame
from invocant.core.lifecycle import stop_everything
from invocant.core.subcall import SubCall
from invocant.core.toolcall import use
from invocant.journal.journal import root_of
from invocant.journal.record import Effect, Step
from invocant.repl.determinism import MAX_READS
from invocant.repl.output import HEAD, TAIL
from invocant.replay.tree import Tree
from invocant.sandbox.boundary import tools
from invocant.values import codec, protocol
from invocant.values.channel import Closed
from invocant.values.exceptions import DeadReference
from invocant.values.preview import preview, signature

STOP = ("stop", b"")


def serve(tree: Tree, lane: int, op: str, args: list[Any]) -> Any:
    args = protocol.checked(tree.link.channel, protocol.REQUESTS, op, args)
    try:
        return _HANDLERS[op](tree, lane, *args) or ()
    except Closed:
        raise
    except RecursionError:
        tree.link.channel.fail("requests nested too deeply")
    except BaseException as error:
        stop_everything(tree.root.call, error)
        tree.link.channel.fail()


def _effect(tree: Tree, call: str, step: int, inline: bool, request: bytes, perform: Callable[..., Any]) -> Any:
    """Match a request with the record by its cell, its arguments and its occurrence, never by order of arrival."""
    frame = tree.frames.get(call)
    if not frame or frame.stop.error or step >= frame.record.count:
        return STOP
    frame.waits.append(None)
    try:
        digest = hashlib.blake2b(request, digest_size=12).digest()
        with tree.lock:
            frame.claims[step, digest] += 1
            occurrence = frame.claims[step, digest]
        name = hashlib.blake2b(f"{call} {step} {occurrence}".encode() + digest, digest_size=10).hexdigest()
        key = f"{root_of(call)}.{name}"
        cell = frame.record.steps.get(step)
        effect = cell.effects.get(key) if cell else None
        frame.unclaimed.discard(key)
        if key in frame.unclaimed_by_threads:
            with tree.lock:
                frame.unclaimed_by_threads.discard(key)
                frame.last_claim = time.monotonic()
                if not frame.unclaimed_by_threads:
                    tree.lock.notify_all()
        if not (effect and effect.result) and cell and step == frame.last_run and frame.playing:
            if frame.stale:
                frame.derailed = "block"
            elif not effect and (cell.done or (inline and frame.unclaimed) or not _catches_up(frame, cell)):
                frame.derailed = "diverged"
            if frame.derailed:
                return STOP
        answer = perform(frame, effect, {"step": step, "key": key})
        return STOP if answer is None or frame.stop.error else answer
    finally:
        frame.waits.pop()


def _catches_up(frame: Frame, cell: Step) -> bool:
    """Hold a new request until the cell's threads have made their recorded ones, or it might repeat one in disguise."""
    if not frame.unclaimed_by_threads:
        return True
    patience = min(2 + cell.last_time - cell.entry.at, frame.tree.sandbox.timeout)
    began = time.monotonic()
    with frame.tree.lock:
        while frame.unclaimed_by_threads and not (frame.derailed or frame.stop.error):
            if time.monotonic() > max(began, frame.last_claim) + patience:
                return False
            frame.tree.lock.wait(0.1)
    return True


def _use(tree: Tree, lane: int, call: str, step: int, inline: bool, id: str, op: str, name: str, data: bytes) -> Any:
    request = f"{id} {op} {name} ".encode(errors="replace") + data

    def perform(frame: Frame, effect: Effect | None, place: dict[str, Any]) -> Any:
        if effect and (effect.unknown or not effect.result):
            # Until the model has had its say, a retry loop must not turn "unknown" into "twice".
            frame.unknown.add(request)
        if not (effect and effect.result):
            try:
                return use(frame, place, inline, request in frame.unknown, id, op, name, data)
            finally:
                if tree.after_tool:
                    tree.after_tool()
        if op == "exit":
            frame.stale.discard(id)
        elif op == "enter" and effect.result[0] != "error" and (call, step, id) not in tree.entered:
            frame.stale.add(id)
        return effect.result

    return _effect(tree, call, step, inline, request, perform)


def _invoke(tree: Tree, lane: int, call: str, step: int, inline: bool, token: int, data: bytes) -> Any:
    try:
        announced = protocol.announcement(data)
    except codec.Malformed as error:
        return "error", tools.describe_error(error)

    def perform(frame: Frame, effect: Effect | None, place: dict[str, Any]) -> Any:
        return SubCall(frame, lane, token, announced, place).answer(effect, inline)

    # Previews stay out of it, since they may hold addresses.
    digests = [(name, i.digest) for name, i in announced.inputs.items()]
    kind = str(announced.returns).partition("\n")[0]
    request = repr((digests, kind, announced.batch)) + announced.thread
    return _effect(tree, call, step, inline, request.encode(), perform)


def _output(tree: Tree, lane: int, call: str, text: str) -> None:
    if frame := tree.frames.get(call):
        frame.printed += len(text)
        if frame.printed <= HEAD + 2 * TAIL and text:
            frame.output.append(text)


def _clock(tree: Tree, lane: int, call: str, step: int, data: bytes) -> None:
    cell = frame.record.steps.get(step) if (frame := tree.frames.get(call)) else None
    if frame and cell and sum(map(len, cell.tapes.values())) <= MAX_READS:
        with suppress(codec.Malformed):
            frame.write("clock", step=step, readings=protocol.parse(data, protocol.Readings))


def _outside(tree: Tree, lane: int, call: str, step: int) -> tuple[()]:
    cell = frame.record.steps.get(step) if (frame := tree.frames.get(call)) else None
    if frame and cell and not cell.outside:
        frame.write("outside", step=step)
        tree.journal.commit(sync=True)
    return ()


def _turns(tree: Tree, lane: int, call: str, first: int, last: int) -> tuple[Any]:
    return (tree.journal.turns(call, first, last) if root_of(call) == tree.root.id else [],)


def _describe(tree: Tree, lane: int, id: str, method: str, full: bool) -> tuple[str]:
    try:
        lent = tree.boundary.find(id)
        subject, name = (
            (tools.bind(lent, "call", method), f"{lent.name}.{method}") if method else (lent.value, lent.name)
        )
    except (DeadReference, AttributeError) as error:
        return (f"<{error}>",)
    return (signature(subject, name) if full and (method or lent.is_function) else preview(subject, name),)


def _input(tree: Tree, lane: int, seq: int, name: str) -> tuple[bytes]:
    entry = tree.journal.opening(tree.root.id, seq)
    return (entry.data["inputs"].get(name, b"") if entry else b"",)


_HANDLERS: dict[str, Callable[..., Any]] = {
    "use": _use,
    "invoke": _invoke,
    "output": _output,
    "clock": _clock,
    "outside": _outside,
    "turns": _turns,
    "describe": _describe,
    "input": _input,
}
