"""Runs a cell, and adds to its failure what will help. The code for that loads on first use: most calls never fail."""

from invocant.core.allowance import turns_left
from invocant.core.frame import Frame
from invocant.errors import GaveUp
from invocant.hooks.base import Cell, Outcome


def execute(frame: Frame, cell: Cell) -> Outcome:
    outcome = frame.execute(cell)
    if outcome.exception and outcome.gave_up is None:
        from invocant.core.advice import with_advice

        outcome.exception = with_advice(frame, cell, outcome.exception)
    elif outcome.returned and frame.returns and _may_doubt(frame):
        from invocant.core import doubts

        task = frame.briefing.ask(frame.record.task)
        outcome = doubts.checked(frame.namespace, outcome, task, frame.briefing.wording.lines)
    elif "os.system(" in cell.code and not outcome.returned:
        from invocant.core.grants import explain_os_system

        explain_os_system(frame)
    return outcome


def _may_doubt(frame: Frame) -> bool:
    """On the last turn, a doubtful result is better than none."""
    return bool(frame.briefing.wording.lines["not_a_number"]) and turns_left(frame.call, frame.record.spent_turns) > 1


def gave_up(frame: Frame, reason: str) -> GaveUp:
    """With the grants that the call lacked, since the model seldom names them."""
    from invocant.core.grants import missed

    return GaveUp("\n".join([reason, *missed(frame)]))
