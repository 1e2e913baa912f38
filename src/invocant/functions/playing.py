"""Hooks that play a kept body as a call's first turn. It runs in the sandbox and is on record like any other code."""

from collections.abc import Callable
from typing import Any

from invocant.errors import Reject
from invocant.functions import prompts
from invocant.hooks.base import Call, Cell, Hook, Outcome, ToolCall
from invocant.models.base import Reply, Request
from invocant.stop import Stop

BODY_FAILED = "The kept body failed: "  # starts the reason of the `GaveUp` that hands an input to the model
_READS = ("getattr", "view")


class OwnTurn(Hook):
    """Its `query` and `execute` are for the call that it is given to. Sub-calls go on as usual."""

    outermost = True
    portable = True
    sees_values = False

    def is_own(self, call: Call) -> bool:
        return not (call.parent and self in call.parent.hooks)


class Play(OwnTurn):
    """Runs `code` with no request. Subclasses say what comes of it."""

    def __init__(self, code: str, kept_body: str = "") -> None:
        self._code = code
        self.kept_body = kept_body

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply | str:
        return self._code if self._is_first(request.call) else proceed(request)

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        if not self._is_first(cell.call):
            return proceed(cell)
        try:
            outcome = proceed(Cell(self._code, cell.call))  # as it is, whatever the parser of replies made of it
        except Reject as reason:
            outcome = Outcome(exception=f"Reject: {reason}")
        return self.conclude(cell.call, outcome)

    def conclude(self, call: Call, outcome: Outcome) -> Outcome:
        raise NotImplementedError

    def _is_first(self, call: Call) -> bool:
        return not call.turns and self.is_own(call)


class PlayRow(Play):
    """A body that fails ends its call, and the model starts afresh.

    If it may have acted by then, the model goes on in the same call, where it sees what was done.
    """

    def __init__(self, source: str, call: str, can_act: bool, model_may_go_on: bool) -> None:
        super().__init__(f"{source}\nreturn {call}", source)
        self._can_act = can_act
        self._model_may_go_on = model_may_go_on
        self._quiet: set[Stop] = set()  # of calls that began here and have called nothing; ids may repeat

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply | str:
        if self._is_first(request.call):
            self._quiet.add(request.call.stop)
        return super().query(request, proceed)

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        if call.parent:
            self._quiet.discard(call.parent.stop)
        try:
            return proceed(call)
        finally:
            self._quiet.discard(call.stop)

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        if tool_call.op not in _READS:
            self._quiet.discard(tool_call.call.stop)
        return proceed(tool_call)

    def conclude(self, call: Call, outcome: Outcome) -> Outcome:
        if outcome.returned:
            return outcome
        if self._model_may_go_on and (self._can_act or call.stop not in self._quiet):
            return Outcome(outcome.output, outcome.exception)
        return Outcome(outcome.output, outcome.exception, gave_up=f"{BODY_FAILED}{outcome.exception}")


class PlayRows(Play):
    """Always returns: the results, or None, with the marks that were printed and what went wrong."""

    def conclude(self, call: Call, outcome: Outcome) -> Outcome:
        results = outcome.value if outcome.returned else None
        return Outcome(returned=True, value=(results, outcome.output, outcome.exception))


class NoEffects(Hook):
    """For a second opinion, which must not do again what the first has done."""

    sees_values = False
    portable = True

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        if tool_call.op not in _READS:
            raise Reject(prompts.line("no_effects"))
        return proceed(tool_call)
