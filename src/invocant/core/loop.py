"""The loop: ask the model, run its code, show it the output, until it returns."""

from collections import deque
from functools import partial
from typing import Any, NamedTuple

from invocant.core import prompt
from invocant.core.execution import execute
from invocant.core.frame import Frame
from invocant.core.parts import code_of_parts
from invocant.core.query import asker
from invocant.core.window import Window
from invocant.errors import GaveUp, LimitExceeded, Reject
from invocant.hooks.base import Call, Cell, Outcome, wrap
from invocant.models import native
from invocant.models.base import Reply

MAX_FAILURES, MAX_REPEATS = 12, 6  # in a row
CUT_OFF = "the reply was cut off at the output limit. Raise Model(..., max_tokens=), or ask for less reasoning."


class _Turn(NamedTuple):
    code: str
    output: str
    traffic: int  # a hash of its tool calls and their results
    exception: str | None


def run(frame: Frame) -> Any:
    call, record = frame.call, frame.record
    window = Window(frame)
    call.opening = window.preamble
    ask = asker(frame, window)
    run_cell = wrap(call.hooks, "execute", partial(execute, frame))
    recent: deque[_Turn] = deque(maxlen=MAX_FAILURES)
    while True:
        call.turns = record.spent_turns
        code, outcome = "", Outcome()
        try:
            code = _code(ask(), call)
            outcome = run_cell(Cell(code, call))
        except _NothingToRun as problem:
            outcome = Outcome(exception=str(problem))
        except Reject as reason:
            outcome = Outcome(frame.last_output, exception=f"Reject: {reason}")
        window.add(code, outcome)
        if outcome.returned:
            return outcome.value
        if outcome.gave_up is not None:
            raise GaveUp(outcome.gave_up)
        if outcome.hand_over is not None:
            frame.hand_over(outcome.hand_over)
            recent.clear()
        else:
            recent.append(_Turn(code, outcome.output, frame.traffic, outcome.exception))
            _check_progress(recent)
        frame.end_turn()


class _NothingToRun(Exception):
    """The message is the feedback."""


def _code(reply: Reply, call: Call) -> str:
    if reply.truncated:
        written = reply.usage.output_tokens if reply.usage else 0
        call.output_room.grow(max(written, call.model.max_output()))
        raise _NothingToRun(prompt.note("truncated"))
    if native.has_unrun_call(reply.text):
        raise _NothingToRun(prompt.note("native_call"))
    if not (code := code_of_parts(reply.text)):
        raise _NothingToRun(prompt.note("no_code"))
    return code


def _check_progress(recent: deque[_Turn]) -> None:
    exception = recent[-1].exception
    if exception and exception == prompt.note("truncated"):
        exception = CUT_OFF
    if len(recent) == MAX_FAILURES and all(turn.exception for turn in recent):
        raise LimitExceeded(f"The call was stopped after {MAX_FAILURES} failed turns in a row. The last: {exception}")
    if list(recent)[-MAX_REPEATS:].count(recent[-1]) == MAX_REPEATS:
        result = f": {exception}" if exception else "."
        raise LimitExceeded(f"The call was stopped after the same turn {MAX_REPEATS} times in a row{result}")
