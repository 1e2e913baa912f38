"""The variables that may say which item the program is at, in its frames between `with Run(...)` and a call."""

import dis
import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from invocant.replay.identity.objects import is_ours

ITEM = "the loop's "  # starts the place of what a `for` loop assigns
VARIABLE = "the variable "  # of a parameter, or of what a `while` loop assigns
_NO_ITEM = r"(?i)^(_|self|cls)$|attempt|retry|(?<![a-z])(re)?tries"


class Block(NamedTuple):
    """Where `with Run(...)` was entered."""

    frame: int  # its id, since the frame itself would keep its variables alive
    code: CodeType
    offset: int


class _Loop(NamedTuple):
    start: int
    end: int
    kind: str
    names: list[str]


def variables_since(block: Block) -> dict[str, Any]:
    """By place. In a thread or a task that the block has started, they are those of all its frames."""
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame:
        has_block = id(frame) == block.frame and frame.f_code is block.code
        if is_ours(frame.f_globals.get("__name__", "")):
            for kind, name in _names_in(frame, after=block.offset if has_block else -1):
                if not re.search(_NO_ITEM, name):
                    found.setdefault(f"{kind}{name}", frame.f_locals.get(name, frame.f_globals.get(name)))
        if has_block:
            return found
        frame = frame.f_back
    return {place.replace(ITEM, VARIABLE): value for place, value in found.items()}  # such a loop may be around the run


def _names_in(frame: FrameType, after: int) -> Iterator[tuple[str, str]]:
    """Each name with its kind, for the part of the frame's code that is past this offset."""
    code = frame.f_code
    if after < 0:
        yield from ((VARIABLE, name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for loop in _loops_in(code):
        if after < loop.start <= frame.f_lasti < loop.end:
            yield from ((loop.kind, name) for name in loop.names)


@functools.lru_cache(1_000)
def _loops_in(code: CodeType) -> list[_Loop]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # From Python 3.12, the handlers of exceptions come last. Their jumps back are no loops around the other code.
    are_apart = sys.version_info >= (3, 12)
    handlers = next((step.offset for step in steps if are_apart and step.opname == "PUSH_EXC_INFO"), 0)
    loops = []
    for jump in steps:
        if "JUMP_BACKWARD" in jump.opname and jump.opname != "JUMP_BACKWARD_NO_INTERRUPT":  # the latter is an `await`
            body = [step for step in steps if jump.argval <= step.offset <= jump.offset]
            start = max(jump.argval, handlers) if jump.offset > handlers else jump.argval
            if body[0].opname == "FOR_ITER":
                loops.append(_Loop(start, jump.offset, ITEM, list(_targets(body[1:]))))
            else:
                loops.append(_Loop(start, jump.offset, VARIABLE, [name for step in body for name in _stored_by(step)]))
    return loops


def _targets(body: list[dis.Instruction]) -> Iterator[str]:
    for step in body:
        if not step.opname.startswith(("STORE_", "UNPACK_")):
            return
        yield from _stored_by(step)


def _stored_by(step: dis.Instruction) -> tuple[str, ...]:
    match step.opname:
        case "STORE_FAST" | "STORE_NAME" | "STORE_GLOBAL" | "STORE_DEREF":
            return (step.argval,)
        case "STORE_FAST_STORE_FAST":  # Python 3.13 joins two steps into one
            return tuple(step.argval)
        case "STORE_FAST_LOAD_FAST":
            return (step.argval[0],)
    return ()
