"""Runs a cell, and adds to its error what only the host knows."""

import re

from invocant.core import prompt
from invocant.core.frame import Frame
from invocant.hooks.base import Cell, Outcome
from invocant.values import shapes


def execute(frame: Frame, cell: Cell) -> Outcome:
    outcome = frame.execute(cell)
    if outcome.exception and outcome.gave_up is None:
        outcome.exception = "\n".join([outcome.exception, *_shape(outcome.exception, frame.returns)])
    return outcome


def _shape(exception: str, returns: str | None) -> list[str]:
    """The shape to return, if the value was refused or its record could not be built."""
    shape = shapes.line_in(returns)
    was_refused = exception.startswith(prompt.note("mismatch", problem=""))
    unbuilt = re.search(r"(?m)^TypeError: (\w+)\.__(?:init|new)__\(\) ", exception)
    if shape and (was_refused or (unbuilt and f"{unbuilt[1]}(" in shape)):
        return [prompt.note("shape", shape=shape)]
    return []
