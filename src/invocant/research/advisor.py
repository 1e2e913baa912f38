"""The Advisor: one fresh call an epoch, which assigns the Workers."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from invocant import Hook, Limits, Reject, Sandbox, invoke
from invocant.hooks.base import Call, Cell, Outcome
from invocant.options import Option
from invocant.research.events import Assignment
from invocant.research.prompts import clip, line

TURNS = 8


class _Checked(Hook):
    """In place of a return type, so that the prompt ends with the form of the answer: small models copy that."""

    sees_values = False

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.root: Call | None = None

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        self.root = self.root or cell.call
        outcome = proceed(cell)
        if outcome.returned and cell.call is self.root:
            try:
                outcome.value = msgspec.convert(outcome.value, list[Assignment], strict=False)
            except msgspec.ValidationError as error:
                raise Reject(f"Return a list of dicts with worker, direction and proposal. {error}") from None
            numbers = [given.worker for given in outcome.value]
            if not numbers or len(set(numbers) & set(range(self.workers))) < len(numbers):
                raise Reject(f"Assign one or more of the Workers 0 to {self.workers - 1}, each once, not {numbers}.")
            if not all(given.direction.strip() for given in outcome.value):
                raise Reject("Each direction needs a name.")
        return outcome


def advise(prompt: str, program: Path, workers: int, *options: Option) -> list[Assignment]:
    given = invoke(*options, Sandbox(), Limits(turns=TURNS), _Checked(workers), task=prompt, program=program)
    return [Assignment(each.worker, line(each.direction, 80), clip(each.proposal, 4_000)) for each in given]
