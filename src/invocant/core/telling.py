"""The events of one streamed call, with its answer told as early as it can be."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from invocant import events
from invocant.core.pacing import Pace
from invocant.core.parse.arriving import Arriving
from invocant.errors import UsageError
from invocant.hooks.base import Call, Cell, Outcome
from invocant.hooks.later import AskLater
from invocant.hooks.passing import guards
from invocant.hooks.watcher import Unplaced, Watcher
from invocant.journal.callid import CallId
from invocant.models.base import Usage
from invocant.values.attachments import files_in

Item = events.Event | BaseException | threading.Event
"""What the reader is handed. It sets a `threading.Event` when it comes to it."""


class Teller(Watcher):
    """Whatever happens, the `Text` after the last `Retracted` is the result, or is nothing if that is not text."""

    changes_answers = False

    def __init__(self, put: Callable[[Item], object], pace: Pace, is_conversation: bool) -> None:
        super().__init__()
        self._put = put
        self._pace = pace
        self._is_conversation = is_conversation
        self._top: Call | None = None
        self._depth = 0  # of that call, which a tool may have made
        self._arriving: Arriving | None = None  # while replies are told as they are written
        self._told: list[str] = []

    def invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        if not self._top:
            self._top = call
            self._depth = call.depth
            if self._is_conversation and not guards(call) and call.returns in (None, str, Any):
                self._arriving = Arriving()
        return super().invoke(call, proceed)

    def around_invoke(self, call: Call, proceed: Callable[[Call], Any]) -> Any:
        with self._pace.in_call_by_tool() if self._is_by_tool(call) else nullcontext():
            return super().around_invoke(call, proceed)

    def execute(self, cell: Cell, proceed: Callable[[Cell], Outcome]) -> Outcome:
        outcome = super().execute(cell, proceed)
        if self._arriving and cell.is_prose and cell.call is self._top and isinstance(outcome.value, str):
            self._settle(outcome.value)  # now, since saving the session may take a while
        return outcome

    def pace(self, call: Call, is_request: bool = False) -> None:
        # Any request holds a part of the budget, for which a tool's own call may be waiting.
        self._pace.wait(call.stop, may_be_needed=is_request or any(map(self._is_by_tool, call.lineage())))

    def announce(self, call: Call, event: Unplaced) -> None:
        terms = [hook for hook in call.hooks if isinstance(hook, AskLater)]
        if self._pace.holds_up_reader and terms and not terms[-1].notify:
            raise UsageError(
                "A tool has a question for a person, but it is running in the thread that reads the stream, so no "
                "event can tell of it. Have model code ask, give AskLater a notify, or use astream."
            )
        super().announce(call, event)

    def emit(self, event: events.Event) -> None:
        match event if self._is_top(event.depth) else None:
            case events.Draft(text) if self._arriving:
                self._say(self._arriving.feed(text))
            case events.Code():
                self._retract("remark")
            case events.RequestFailed():
                self._retract("failed")
            case events.Skipped() | events.Output():
                self._retract("refused")
        self._put(event)

    def finish(self, value: Any) -> None:
        self._settle(value if isinstance(value, str) else "")
        for file in files_in(value):
            self._put(events.Delivered(file, depth=self._depth))
        self._end(events.Result(value, self._top.usage if self._top else Usage(), depth=self._depth))

    def fail(self, error: BaseException) -> None:
        self._retract("failed")
        self._end(error)

    def _end(self, last: Item) -> None:
        self._top = None  # it refers to its hooks, and the cycle would keep its inputs in memory
        self._put(last)

    def _is_by_tool(self, call: Call) -> bool:
        return self._top is not None and call.depth > self._depth and not CallId(call.id).is_by_model_code

    def _is_top(self, depth: int) -> bool:
        return depth == self._depth

    def _say(self, text: str) -> None:
        if text:
            self._told.append(text)
            self._put(events.Text(text, depth=self._depth))

    def _settle(self, answer: str) -> None:
        if not answer.startswith("".join(self._told)):
            self._retract("changed")
        self._say(answer[sum(map(len, self._told)) :])

    def _retract(self, reason: events.Reason) -> None:
        """Also start afresh, for the next reply."""
        if self._told:
            self._put(events.Retracted("".join(self._told), reason, depth=self._depth))
        self._told = []
        self._arriving = self._arriving and Arriving()
