"""The hook that turns what a tree of calls does into events.

It sits inside all other hooks, where it sees what really begins. It tells how each step ended from outside them all,
so that no event shows what one of them hides or refuses.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, Protocol

from invocant import events
from invocant.errors import ModelError
from invocant.hooks import brief
from invocant.hooks.base import Call, Cell, Hook, Outcome, ToolCall, overrides
from invocant.hooks.passing import HeldCell, Value, guards, judges
from invocant.models.base import Reply, Request
from invocant.models.failures import Unreachable
from invocant.stop import Stop

PIECES_AHEAD = 1_000  # of one reply, that may be written before the reader is waited for


class Unplaced(Protocol):
    """An event that has all but its place in the tree."""

    def __call__(self, *, call: int, depth: int) -> events.Event: ...


def announce(call: Call, event: Unplaced) -> None:
    """Tell whoever watches this call."""
    for hook in call.hooks:
        if isinstance(hook, Watcher):
            hook.announce(call, event)


@dataclass
class _Watched:
    """One attempt at a call."""

    number: int
    call: Call
    turn: int | None = None  # the last that was announced
    outcome: Outcome | None = None  # of that turn's cell, if the hooks let it through
    held: list[HeldCell] = field(default_factory=list)  # each time that they have run it
    shows_tools: bool = True  # the arguments and results in that cell
    tools: dict[str, ToolCall | None] = field(default_factory=dict)  # among the hooks, by id; each as it was announced
    last_events: list[Unplaced] = field(default_factory=list)  # of the cell that ended it, for after the `invoke` hooks
    value: Value | None = None
    error: BaseException | None = None


class Watcher(Hook):
    """Gives each event to `emit`, from whichever thread it happens in."""

    innermost = True  # so it sees each attempt at a request, and the code that really runs
    sees_values = False
    changes_answers = False

    def __init__(self) -> None:
        self._watched: dict[Call, _Watched] = {}
        self._attempts: dict[Stop, list[_Watched]] = {}  # by what a hook's copy of a call shares with it
        self._numbers = count()
        self._counting = threading.Lock()

    def emit(self, event: events.Event) -> None:
        raise NotImplementedError

    def pace(self, call: Call, is_request: bool = False) -> None:
        """Comes before each step of work, and may hold it up."""

    def wants_drafts(self, call: Call) -> bool:
        return not (guards(call) or any(above.batch for above in call.lineage()))

    def tell(self, call: Call, event: Unplaced) -> None:
        if watched := self._watched.get(call):  # a thread of model code may outlive its call
            self.emit(event(call=watched.number, depth=call.depth))

    def announce(self, call: Call, event: Unplaced) -> None:
        """Let a reader act on it before the work goes on."""
        self.tell(call, event)
        self.pace(call)

    def outer_halves(self) -> tuple[Hook, ...]:
        return (_OutsideTools(self) if overrides(self, "call") else _Outside(self),)

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        # Inside even an `Approve` that was added further down, so that a tool is announced only if it is to run.
        call.hooks = (*(hook for hook in call.hooks if hook is not self), self)
        watched = self._watched[call] = _Watched(next(self._numbers), call)
        attempts = self._attempts.get(call.stop)
        if attempts is not None:
            attempts.append(watched)
        above = self._watched.get(call.parent) if call.parent else None
        task = call.inputs.get("task")
        task = task if isinstance(task, str) else ""
        try:
            self.tell(call, partial(events.CallStarted, above.number if above else None, task, call.batch))
            value = proceed(call)
            watched.value = Value(value) if watched.last_events else None
            return value
        except BaseException as error:
            watched.error = error
            raise
        finally:
            del self._watched[call]
            if attempts is None:
                self._end_call(watched, None, None)

    def around_invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        attempts = self._attempts[call.stop] = []
        value = error = None
        try:
            value = proceed(call)
            return value
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._attempts.pop(call.stop, None)
            for watched in attempts:
                self._end_call(watched, value, error)
            del error  # its traceback leads back here

    def query(self, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
        call = request.call
        self._begin_turn(call, request.model.name)
        self.pace(call, is_request=True)
        try:
            return proceed(self._drafting(request) if self.wants_drafts(call) else request)
        except ModelError as error:
            self.tell(
                call, partial(events.RequestFailed, str(error), error.retry and not isinstance(error, Unreachable))
            )
            raise
        finally:
            *_, top = (above for above in call.lineage() if above is call or above in self._watched)
            with self._counting:  # so that the totals only rise
                self.tell(call, partial(events.Spent, request.model.name, top.usage))

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        call = cell.call
        self._begin_turn(call, call.model.name)
        watched = self._watched.get(call)
        if cell.is_prose or not watched:
            return proceed(cell)
        hooks = judges(cell)
        # A hook that never sees a tool call has no way to hide there what it hides from the output.
        watched.shows_tools = all(overrides(hook, "call") for hook in hooks)
        if not hooks:
            self.tell(call, partial(events.Code, cell.code))
        self.pace(call)
        outcome = proceed(cell)
        if hooks:
            watched.held.append(HeldCell.of(cell, outcome))
        return outcome

    def around_execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        call = cell.call
        if not (watched := self._watched.get(call)):
            return proceed(cell)
        watched.held = []
        outcome = proceed(cell)
        self._begin_turn(call, call.model.name)  # a hook may have supplied both the reply and the outcome
        watched.outcome = replace(outcome, value=None)
        told: list[Unplaced] = []
        if held := [run for run in watched.held if run.outcome is outcome] or watched.held:
            told += [partial(events.Code, held[-1].code)] if held[-1].may_show_code(outcome) else []
        watched.held = []
        if outcome.exception or not cell.is_prose:
            told.append(partial(events.Output, outcome.output, outcome.exception))
        told += [partial(events.Shown, file) for file in outcome.shown]
        if (outcome.returned or outcome.gave_up is not None) and guards(call, ("invoke",)):
            watched.last_events = told
        else:
            for event in told:
                self.tell(call, event)
        return outcome

    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        call, id = tool_call.call, tool_call.id
        if tool_call.op != "call" or not (watched := self._watched.get(call)):
            return proceed(tool_call)
        if earlier := watched.tools.get(id):  # a hook is trying again
            self._end_tool(earlier, "", None)
        if is_expected := id in watched.tools:  # unless a hook has made it from nothing
            watched.tools[id] = tool_call
        arguments = brief.arguments(tool_call) if watched.shows_tools else ""
        self.tell(call, partial(events.ToolStarted, id, tool_call.name, arguments))
        try:
            self.pace(call)
            return proceed(tool_call)
        finally:
            if not is_expected:
                self._end_tool(tool_call, "", None)

    def around_call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        if tool_call.op != "call" or not (watched := self._watched.get(tool_call.call)):
            return proceed(tool_call)
        id = tool_call.id
        watched.tools[id] = None
        try:
            result = proceed(tool_call)
        except BaseException as error:
            if started := watched.tools.pop(id):
                self._end_tool(started, "", _described(error) if watched.shows_tools else type(error).__name__)
            raise
        if started := watched.tools.pop(id):
            self._end_tool(started, brief.result(result) if watched.shows_tools else "", None)
        return result

    def _end_tool(self, tool_call: ToolCall, result: str, error: str | None) -> None:
        self.tell(tool_call.call, partial(events.ToolEnded, tool_call.id, tool_call.name, result, error))

    def _end_call(self, watched: _Watched, value: Any, error: BaseException | None) -> None:
        """`value` or `error` is what the hooks have made of the call."""
        stands = error is watched.error and (error or (watched.value and watched.value.is_still(value)))
        own_failure = type(watched.error).__name__ if watched.error else None
        failure = _described(error) if error else own_failure
        watched.error = None  # its traceback leads back here
        ended = partial(events.CallEnded, failure, watched.call.usage)
        for event in [*(watched.last_events if stands else ()), ended]:
            self.emit(event(call=watched.number, depth=watched.call.depth))

    def _begin_turn(self, call: Call, model: str) -> None:
        watched = self._watched.get(call)
        if not watched or watched.turn == call.turns:
            return
        if watched.turn is not None and not watched.outcome and call.history:
            last = call.history[-1]
            reply = "" if guards(call) else last.llm_response
            self.tell(call, partial(events.Skipped, reply, last.repl_exception or ""))
        watched.turn = call.turns
        watched.outcome = None
        self.tell(call, partial(events.Turn, call.turns + 1, model))

    def _drafting(self, request: Request) -> Request:
        pieces = count(1)

        def on_text(text: str) -> None:
            self.tell(request.call, partial(events.Draft, text))
            if request.on_text:
                request.on_text(text)
            if not next(pieces) % PIECES_AHEAD:
                self.pace(request.call, is_request=True)

        return replace(request, on_text=on_text)


class _Outside(Hook):
    sees_values = False
    changes_answers = False

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        return self._watcher.around_invoke(call, proceed)

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        return self._watcher.around_execute(cell, proceed)


class _OutsideTools(_Outside):
    def call(self, tool_call: ToolCall, proceed: Callable[[ToolCall], Any]) -> Any:
        return self._watcher.around_call(tool_call, proceed)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[: brief.MAX_TEXT]
