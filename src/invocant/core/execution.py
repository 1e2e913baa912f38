"""Runs a cell, and adds to its failure what will help. The code for that loads on first use: most calls never fail."""

from invocant.core.frame import Frame
from invocant.errors import GaveUp
from invocant.hooks.base import Cell, Outcome


def execute(frame: Frame, cell: Cell) -> Outcome:
    outcome = frame.execute(cell)
    if outcome.exception and outcome.gave_up is None:
        from invocant.core.advice import with_advice

        outcome.exception = with_advice(frame, cell, outcome.exception)
    elif outcome.returned and frame.returns and (line := frame.briefing.wording.lines["not_a_number"]):
        from invocant.core.doubts import checked_for_nan

        outcome = checked_for_nan(frame.namespace, outcome, line)
    elif "os.system(" in cell.code and not outcome.returned:
        from invocant.core.grants import explain_os_system

        explain_os_system(frame)
    return outcome


def gave_up(frame: Frame, reason: str) -> GaveUp:
    """With the grants that the call lacked, since the model seldom names them."""
    from invocant.core.grants import missed

    return GaveUp("\n".join([reason, *missed(frame)]))
