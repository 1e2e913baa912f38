"""The loop: ask the model, run its code, show it the output, until it returns."""

from functools import partial
from typing import Any

from invocant.core.execution import execute, gave_up
from invocant.core.frame import Frame
from invocant.core.headway import Headway
from invocant.core.query import asker
from invocant.core.replies import NothingToRun, next_cell
from invocant.core.window import Window
from invocant.errors import Reject
from invocant.hooks.base import Outcome, wrap


def run(frame: Frame) -> Any:
    call = frame.call
    window = Window(frame)
    call.opening = window.preamble
    ask = asker(frame, window)
    run_cell = wrap(call.hooks, "execute", partial(execute, frame))
    headway = Headway()
    while True:
        call.turns = frame.record.spent_turns
        code = ""
        try:
            cell = next_cell(frame, ask)
            code = cell.code
            outcome = run_cell(cell)
        except NothingToRun as problem:
            outcome = Outcome(exception=str(problem))
        except Reject as reason:
            outcome = Outcome(frame.last_output, exception=f"Reject: {reason}")
        window.add(code, outcome)
        if outcome.returned:
            return outcome.value
        if outcome.gave_up is not None:
            raise gave_up(frame, outcome.gave_up)
        if outcome.hand_over is not None:
            frame.hand_over(outcome.hand_over)
            window.open()
            headway = Headway()
        else:
            headway.check(code, outcome, frame.traffic)
        frame.end_turn()
