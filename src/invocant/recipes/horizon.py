"""One agent works through a queue. Its history is its memory."""

from collections.abc import Callable, Container
from typing import Any

from invocant import Prompt, invoke
from invocant.hooks.base import Cell, Hook, Outcome, ToolCall
from invocant.recipes.queue import TaskQueue
from invocant.recipes.shared import UntilEmpty, Worded, check_free, is_top, methods, text
from invocant.values.rules import reads_like_a_rule


class _Examples(Prompt):
    """A small model copies its examples, and the usual ones would have it loop over the tasks or return an answer."""

    def small_opening(self, inputs: Container[str]) -> str | None:
        return text("long_horizon_small") if "next_task" in inputs and "notes" not in inputs else None


class _PointOutRules(Hook):
    """Left to itself, a small model answers a task that sets a rule, and the rule is lost at the next cut."""

    sees_values = False

    def __init__(self) -> None:
        self._is_rule = False  # the task that this cell fetched last

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        result = proceed(tool_call)
        if tool_call.name == "next_task" and is_top(self, tool_call.call):
            self._is_rule = isinstance(result, str) and reads_like_a_rule(result)
        return result

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        outcome = proceed(cell)
        if self._is_rule and is_top(self, cell.call):
            self._is_rule = False
            outcome.output += f"\n{text('is_rule')}"
        return outcome


def long_horizon(queue: TaskQueue, /, *options: Any, **inputs: Any) -> Any:
    """Have one call complete every task, and give what it returns. Options and inputs are those of `invoke`."""
    ours = {"task": text("stored/long_horizon"), **methods(queue)}
    check_free(ours, inputs)
    until = UntilEmpty(queue)
    has_notes = "notes" not in inputs  # the model must not write to an input
    rules = f"\n{text('rules')}" if has_notes else ""
    hints = [_PointOutRules()] if has_notes else []
    task = Worded(text("long_horizon").format(rules=rules))
    return until.checked(invoke(task, _Examples(), *hints, *options, until, **ours, **inputs))
