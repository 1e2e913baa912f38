"""The questions about one use of a tool, and their answers, on record."""

import time
from collections.abc import Callable
from threading import get_ident
from typing import Any

from invocant.core.frame import Frame
from invocant.hooks import brief
from invocant.hooks.base import Call, ToolCall
from invocant.hooks.desk import Open
from invocant.journal.events import Answered, Asked, Decision
from invocant.journal.journal import Journal
from invocant.replay.effects import Claim
from invocant.sandbox.boundary.tools import is_repeatable
from invocant.stop import Stop


class ToolDesk:
    """See `hooks.desk.Desk`."""

    __slots__ = ("_claim", "_frame", "_function", "_has_changed", "_thread", "has_acted", "stored_questions")

    def __init__(self, frame: Frame, claim: Claim, function: Any) -> None:
        self._frame = frame
        self._claim = claim
        self._function = function
        self._thread = get_ident()
        self._has_changed = False
        self.has_acted = False  # the tool has begun, so a resumed call could not simply ask for it again
        self.stored_questions = 0

    @property
    def call(self) -> Call:
        return self._frame.call

    @property
    def journal(self) -> Journal:
        return self._frame.journal

    @property
    def stop(self) -> Stop:
        return self._frame.stop

    @property
    def only_asks(self) -> bool:
        return getattr(self._function, "__invocant_asks__", None) is True

    @property
    def on_record(self) -> dict[str, Answered | None]:
        cell = self._frame.record.cell(self._claim.step)
        return cell.questions if cell else {}

    def is_repeatable(self, op: str) -> bool:
        return is_repeatable(self._function, op)

    def note_question(
        self, tool_call: ToolCall, id: str = "", question: str = "", schema: str = "", expires: float | None = None
    ) -> None:
        claim, arguments = self._claim, brief.arguments(tool_call)
        # A hook may give other arguments each time. Resuming would then ask again and again, and never get on.
        self._has_changed |= self.stored_questions == 1 and self._was_asked_otherwise(id)
        self._frame.write(
            Asked(claim.step, claim.key, tool_call.name, claim.inline, id, arguments, question, schema, expires)
        )
        self.journal.commit()

    def _was_asked_otherwise(self, id: str) -> bool:
        """A fork has a question on record too, but it is the original's."""
        from invocant.hooks.questions import subject_of

        recorded, store = self._claim.recorded, self.journal.store
        if not (store and recorded and recorded.question):
            return False
        return subject_of(store, recorded.question) == subject_of(store, id)

    def note_answer(
        self, outcome: Decision, id: str = "", value: str = "", reason: str = "", at: float | None = None
    ) -> Answered:
        answered = Answered(self._claim.step, self._claim.key, id, outcome, value, reason, at or time.time())
        self._frame.write(answered)
        if id:  # it is about to leave the store
            self.journal.commit(sync=True)
        return answered

    def wait(self, question: Open, is_over: Callable[[], bool], may_suspend: bool) -> None:
        from invocant.core import suspension

        is_outside_tool = self.only_asks or not self.has_acted
        home = self._frame.shared.home

        def look() -> bool:
            while is_outside_tool and home.is_here and home.serve():  # the tools of other threads go on meanwhile
                pass
            return is_over()

        if may_suspend and is_outside_tool and not self._has_changed and self._thread == get_ident():
            suspension.wait_or_suspend(self._frame, self._claim.lane, question, look)
        else:
            suspension.wait_in_place(self.stop, look)
