"""Runs a cell, and adds to its error what will help."""

from invocant.core import grants
from invocant.core.advice import advice, is_mismatch
from invocant.core.frame import Frame
from invocant.core.replies import not_prose
from invocant.hooks.base import Cell, Outcome
from invocant.journal import events
from invocant.values.causes import Cause, detach


def execute(frame: Frame, cell: Cell) -> Outcome:
    outcome = frame.execute(cell)
    if outcome.exception and cell.is_prose and is_mismatch(outcome.exception):
        outcome.exception = not_prose(frame)
    elif outcome.exception and outcome.gave_up is None:
        outcome.exception = _explained(frame, cell.code, outcome.exception)
    elif "os.system(" in cell.code and not outcome.returned:
        _explain_silent_failure(frame)
    return outcome


def _explained(frame: Frame, code: str, exception: str) -> str:
    failure = detach(exception)
    return "\n".join([failure.text, *advice(frame, code, failure)])


def _explain_silent_failure(frame: Frame) -> None:
    """Without the grant, `os.system` raises nothing and only gives an exit status."""
    if line := grants.explain(frame, Cause("subprocess")):
        frame.write(events.Notice(line))
